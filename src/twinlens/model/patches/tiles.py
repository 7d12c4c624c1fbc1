"""Reading images for a head that takes embeddings: whole, or each tile as an image of its own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from PIL import Image

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.core.system.hardware import Hardware
from twinlens.data.datasets.sources import Skipped
from twinlens.data.images.parallel import in_tasks, map_in_threads
from twinlens.data.images.preprocessing import PixelBatch, Preprocessing, load_shown, skipping
from twinlens.data.images.reading import Source
from twinlens.encoders.embedding import FromFiles, InMemory, Network, embed, through
from twinlens.encoders.encoder import Encoder
from twinlens.model.head import Head
from twinlens.model.patches.layout import spans

Box = tuple[int, int, int, int]  # left, top, right and bottom
Result = TypeVar("Result")
_TILES_AT_ONCE = 32


@dataclass(frozen=True)
class ImageReader:
    """A model's encoders, ready to run."""

    frozen: Sequence[Encoder]
    ways: Sequence[Preprocessing]  # one for each encoder
    reading: ReadingSettings
    hardware: Hardware

    @property
    def width(self) -> int:
        return sum(each.width for each in self.frozen)

    def embed(
        self, sources: Sequence[Source], caption: str | None = None, head: Head | None = None
    ) -> InMemory:
        """The readable images' embeddings or, with `head`, its values. Each is read whole."""
        encoders, flat = through(self.frozen, self.hardware), 0
        has_range = self.ways[0].as_asked(self.reading).value_range is not None

        def network(read: PixelBatch) -> Sequence[np.ndarray]:
            nonlocal flat
            flat += sum(map(is_flat, read.pixels[0])) if has_range else 0
            return [head.values(np.hstack(encoders(read)))] if head else encoders(read)

        width = head.values(np.ones((1, self.width), np.float32)).shape[1] if head else self.width
        files = FromFiles(sources, self.ways, self.reading)
        found = embed(network, files, InMemory(width), self.hardware, caption)
        self.warn_of_flat(flat)
        return found

    def embed_in_tiles(
        self, sources: Sequence[Source], tile: int, caption: str | None = None
    ) -> InMemory:
        """An image's embedding is the mean of its tiles'."""
        into = InMemory(self.width)
        into.begin(len(sources), 1)
        for at, each in self.one_by_one(
            sources, lambda image: mean_of(self.tile_embeddings(image, tile)), caption
        ):
            if isinstance(each, Skipped):
                into.skipped.append(each)
            else:
                into.write(PixelBatch(np.array([at]), [], []), [each[None]])
        into.end()
        return into

    def one_by_one(
        self, sources: Sequence[Source], work: Callable[[Image.Image], Result], caption: str | None
    ) -> Iterator[tuple[int, Result | Skipped]]:
        """What `work` makes of each image at its full size. Only one is held at a time."""
        attempt = skipping(
            lambda source: work(load_shown(source, self.ways[0], self.reading, None)[0]),
            self.reading,
        )
        with console.progress(caption, len(sources)) as bar:
            for at, source in enumerate(sources):
                yield at, attempt(source)
                bar.advance()

    def squares(
        self, sources: Sequence[Source]
    ) -> Iterator[tuple[list[np.ndarray], tuple[int, int]] | Skipped]:
        """What each encoder takes of the whole image, and the image's full size."""

        def load(source: Source) -> tuple[list[np.ndarray], tuple[int, int]]:
            shown = [load_shown(source, way, self.reading, way.shrink) for way in self.ways]
            return [
                way.apply(image) for way, (image, _) in zip(self.ways, shown, strict=True)
            ], shown[0][1]

        return map_in_threads(skipping(load, self.reading), sources, _TILES_AT_ONCE)

    def tiles(self, image: Image.Image, tile: int) -> Iterator[tuple[list[Box], list[np.ndarray]]]:
        """Some tiles at a time: where they lie, and a batch of them for each encoder."""
        across, down = (spans(side, tile) for side in image.size)
        boxes = ((x.start, y.start, x.stop, y.stop) for y in down for x in across)
        for some in in_tasks(boxes, _TILES_AT_ONCE):
            yield (
                some,
                [np.stack([way.apply(image.crop(box)) for box in some]) for way in self.ways],
            )

    def tile_embeddings(self, image: Image.Image, tile: int) -> Iterator[np.ndarray]:
        network = through(self.frozen, self.hardware)
        for boxes, pixels in self.tiles(image, tile):
            with self.hardware.in_use():
                found = np.hstack(network(PixelBatch(np.arange(len(boxes)), pixels, [])))
            yield found

    def warn_of_flat(self, count: int) -> None:
        if count and (shown := self.ways[0].as_asked(self.reading).value_range):
            console.warn(
                f"{count:,} images are all black or all white: their values lie outside the range "
                f"{shown[0]:g} to {shown[1]:g}. Check that they are on the same scale."
            )


def mean_of(batches: Iterator[np.ndarray]) -> np.ndarray:
    totals, counts = zip(*((each.sum(axis=0), len(each)) for each in batches), strict=True)
    return np.sum(totals, axis=0) / sum(counts)


def is_flat(pixels: np.ndarray) -> bool:
    return bool(pixels.max() == 0 or pixels.min() == 255)


def in_tiles(reader: ImageReader, sources: Sequence[Source], tile: int) -> Network:
    """It reads the files again, and ignores the shrunken pixels that it is given."""
    return lambda read: [
        reader.embed_in_tiles([sources[at] for at in read.positions], tile).embeddings
    ]
