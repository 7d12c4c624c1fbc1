"""Reading a large image for a head that takes embeddings: each tile as an image of its own."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
from PIL import Image

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.core.system.hardware import Hardware
from twinlens.data.datasets.sources import Skipped
from twinlens.data.images.parallel import in_tasks, map_in_threads
from twinlens.data.images.preprocessing import PixelBatch, Preprocessing, load_shown, skipping
from twinlens.data.images.reading import Source
from twinlens.encoders.embedding import InMemory, Network, through
from twinlens.encoders.encoder import Encoder
from twinlens.model.patches.layout import spans

Box = tuple[int, int, int, int]  # left, top, right and bottom
_TILES_AT_ONCE = 32


@dataclass(frozen=True)
class ImageReader:
    """A model's encoders, ready to run."""

    frozen: Sequence[Encoder]
    ways: Sequence[Preprocessing]  # one for each encoder
    reading: ReadingSettings
    hardware: Hardware

    def images(self, sources: Sequence[Source]) -> Iterator[Image.Image | Skipped]:
        """At full size, and so one at a time."""
        load = skipping(lambda s: load_shown(s, self.ways[0], self.reading, None)[0], self.reading)
        return map(load, sources)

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


def embed_in_tiles(
    reader: ImageReader, sources: Sequence[Source], tile: int, into: InMemory, caption: str | None
) -> InMemory:
    into.begin(len(sources), 1)
    images = reader.images(sources)
    with console.progress(caption, len(sources)) if caption else nullcontext() as bar:
        for at in range(len(sources)):
            if isinstance(image := next(images), Skipped):
                into.skipped.append(image)
            else:
                embedding = mean_of(reader.tile_embeddings(image, tile))
                into.write(PixelBatch(np.array([at]), [], []), [embedding[None]])
            del image  # before the next is decoded
            if bar is not None:
                bar.advance()
    into.end()
    return into


def in_tiles(reader: ImageReader, sources: Sequence[Source], tile: int) -> Network:
    """It reads the files again, and ignores the shrunken pixels that it is given."""

    def network(read: PixelBatch) -> list[np.ndarray]:
        some, into = [sources[at] for at in read.positions], InMemory(reader.frozen[0].width)
        return [embed_in_tiles(reader, some, tile, into, None).embeddings]

    return network
