"""From images to a model's embeddings, answers and maps, whole or in tiles, in bounded memory."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np
import torch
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
from twinlens.encoders.frozen import as_images, images_a_pass
from twinlens.model.head import ClassHead, Head
from twinlens.model.patches import saliency
from twinlens.model.patches.head import PatchHead
from twinlens.model.patches.layout import spans
from twinlens.model.patches.reading import PatchReader
from twinlens.model.patches.saliency import Box
from twinlens.model.prediction import BasePrediction

_SQUARES_AT_ONCE = 32
_OTHER_SCALE, _OTHER_SCALE_IN_TILES = 2.0, 1.25  # factors between new images and the examples
Result = TypeVar("Result")


class Predicted(NamedTuple):
    position: int  # among the sources
    prediction: BasePrediction  # without a path, and with any probabilities
    drawn: np.ndarray | None = None


Answers = Iterator[Predicted | Skipped]


@dataclass(frozen=True)
class ImageReader:
    """A model's encoders, ready to run. With a caption, it shows its progress."""

    frozen: Sequence[Encoder]
    ways: Sequence[Preprocessing]  # one for each encoder
    reading: ReadingSettings
    hardware: Hardware
    caption: str | None = None

    @property
    def width(self) -> int:
        return sum(each.width for each in self.frozen)

    def embed(self, sources: Sequence[Source], head: Head | None = None) -> InMemory:
        """The readable images' embeddings or, with `head`, its values. Each is read whole."""
        encoders = through(self.frozen, self.hardware)

        def network(read: PixelBatch) -> Sequence[np.ndarray]:
            return [head.values(np.hstack(encoders(read)))] if head else encoders(read)

        width = head.values(np.ones((1, self.width), np.float32)).shape[1] if head else self.width
        files = FromFiles(sources, self.ways, self.reading)
        return embed(network, files, InMemory(width), self.hardware, self.caption)

    def embed_in_tiles(self, sources: Sequence[Source], tile: int) -> InMemory:
        """An image's embedding is the mean of its tiles'."""
        into = InMemory(self.width)
        into.begin(len(sources), 1)
        for at, each in self._one_by_one(sources, lambda image: self._mean_of_tiles(image, tile)):
            if isinstance(each, Skipped):
                into.skipped.append(each)
            else:
                into.write(PixelBatch(np.array([at]), [], []), [each[None]])
        into.end()
        return into

    def answers(self, head: Head, sources: Sequence[Source], tile: int, with_maps: bool) -> Answers:
        """The readable images' answers come in their order. A `tile` of 0 is none."""
        if isinstance(head, PatchHead):
            return self._from_patches(head, sources, tile, with_maps)
        if with_maps:
            assert isinstance(head, ClassHead)
            _ = [encoder.patch_step for encoder in self.frozen]  # refuses what has none
            if not tile:
                return self._with_evidence(head, sources)
        if tile:
            return self._from_tiles(head, sources, tile, with_maps)
        found = self.embed(sources, head)
        predictions = map(head.prediction, found.embeddings)
        return itertools.chain(found.skipped, map(Predicted, found.positions, predictions))

    def _from_patches(
        self, head: PatchHead, sources: Sequence[Source], tile: int, with_maps: bool
    ) -> Answers:
        layout, levels = head.layout_for(tile), tuple(head.levels.tolist())
        limits, beyond = head.value_limits(), 0
        way = replace(self.ways[0], scores_values=limits is not None)
        encoder, factors = self.frozen[0], []
        reader = PatchReader(encoder, levels, layout, way, self.reading, self.hardware)
        for read in reader.fields(sources, head, self.caption):
            if isinstance(read, Skipped):
                yield read
                continue
            factors.append(layout.scale(*read.canvas.size) / float(head.learnt_scale))
            if (
                limits and not self.ways[0].scores_values
            ):  # an older model, whose limits are assumed
                beyond += read.canvas.reaches_beyond(*limits)
            yield Predicted(read.position, *head.answer_to(read.field, read.canvas, with_maps))
            del read  # before the next large image is decoded
        if beyond:
            console.warn(
                f"{beyond:,} images have values far beyond the range, which count as defects. "
                "If good images have such values too, refit the run, which then notes them."
            )
        _warn_of_scale(np.array(factors), float(head.learnt_scale), bool(tile))

    def _with_evidence(self, head: ClassHead, sources: Sequence[Source]) -> Answers:
        def load(source: Source) -> tuple[list[np.ndarray], tuple[int, int]]:
            squares = []
            for way in self.ways:
                image, full_size = load_shown(source, way, self.reading, way.shrink)
                squares.append(way.apply(image))
            return squares, full_size

        loaded = map_in_threads(skipping(load, self.reading), sources, _SQUARES_AT_ONCE)
        with console.progress(self.caption, len(sources)) as bar:
            for some in in_tasks(enumerate(loaded), _SQUARES_AT_ONCE):
                yield from (each for _, each in some if isinstance(each, Skipped))
                if read := {at: each for at, each in some if not isinstance(each, Skipped)}:
                    squares, sizes = zip(*read.values(), strict=True)
                    encoded = self._encoded([*map(np.stack, zip(*squares, strict=True))])
                    found = head.probabilities(np.hstack([each.embeddings for each in encoded]))
                    kinds = head.leading(found)
                    fields = saliency.evidence(head, encoded, kinds, sizes, saliency.CELLS_AN_IMAGE)
                    maps = map(saliency.as_map, fields, sizes)
                    yield from map(Predicted, read, map(head.prediction, found), maps)
                bar.advance(len(some))

    def _from_tiles(
        self, head: Head, sources: Sequence[Source], tile: int, with_maps: bool
    ) -> Answers:
        def answer(image: Image.Image) -> tuple[BasePrediction, np.ndarray | None]:
            if self.ways[0].tile:
                found = head.values(self._mean_of_tiles(image, tile)[None])[0]
            else:  # it learnt from whole images, so each tile is one, and they vote
                found = self._mean_of_tiles(image, tile, head)
            if not (with_maps and isinstance(head, ClassHead)):
                return head.prediction(found), None
            tiles = self._evidence_in_tiles(head, image, tile, head.leading(found[None])[0])
            field = saliency.stitched(tiles, image.size, tile)
            return head.prediction(found), saliency.as_map(field, image.size)

        for at, each in self._one_by_one(sources, answer):
            yield each if isinstance(each, Skipped) else Predicted(at, *each)
            del each  # before the next large map is made

    def _one_by_one(
        self, sources: Sequence[Source], work: Callable[[Image.Image], Result]
    ) -> Iterator[tuple[int, Result | Skipped]]:
        """What `work` makes of each image at its full size. Only one is held at a time."""
        way, reading = self.ways[0], self.reading
        attempt = skipping(lambda source: work(load_shown(source, way, reading, None)[0]), reading)
        with console.progress(self.caption, len(sources)) as bar:
            for at, source in enumerate(sources):
                yield at, attempt(source)
                bar.advance()

    def _tiles(self, image: Image.Image, tile: int) -> Iterator[tuple[list[Box], list[np.ndarray]]]:
        """Some tiles at a time: where they lie, and a batch of them for each encoder."""
        across, down = (spans(side, tile) for side in image.size)
        boxes = ((x.start, y.start, x.stop, y.stop) for y in down for x in across)
        for some in in_tasks(boxes, _SQUARES_AT_ONCE):
            batches = [np.stack([way.apply(image.crop(box)) for box in some]) for way in self.ways]
            yield some, batches

    def _mean_of_tiles(self, image: Image.Image, tile: int, head: Head | None = None) -> np.ndarray:
        """Of their embeddings or, with `head`, of its values."""
        network, totals, count = through(self.frozen, self.hardware), [], 0
        for boxes, pixels in self._tiles(image, tile):
            with self.hardware.in_use():
                found = np.hstack(network(PixelBatch(np.arange(len(boxes)), pixels, [])))
            totals.append((head.values(found) if head else found).sum(axis=0))
            count += len(boxes)
        return np.sum(totals, axis=0) / count

    def _evidence_in_tiles(
        self, head: ClassHead, image: Image.Image, tile: int, kind: int
    ) -> Iterator[tuple[Box, torch.Tensor]]:
        for boxes, pixels in self._tiles(image, tile):
            sizes = [(right - left, bottom - top) for left, top, right, bottom in boxes]
            encoded, kinds = self._encoded(pixels), [kind] * len(boxes)
            fields = saliency.evidence(head, encoded, kinds, sizes, saliency.CELLS_A_TILE)
            yield from zip(boxes, fields, strict=True)

    def _encoded(self, pixels: Sequence[np.ndarray]) -> list[saliency.Encoded]:
        hardware, found = self.hardware, []
        with hardware.in_use(), torch.no_grad(), hardware.autocast():
            for encoder, way, squares in zip(self.frozen, self.ways, pixels, strict=True):
                batches = as_images(squares, hardware).split(images_a_pass(way.size**2, hardware))
                passes = zip(*map(encoder.with_patches, batches), strict=True)
                found.append(saliency.Encoded(way, *(torch.cat(p).float().cpu() for p in passes)))
        return found


def in_tiles(reader: ImageReader, sources: Sequence[Source], tile: int) -> Network:
    """It reads the files again, and ignores the shrunken pixels that it is given."""
    return lambda read: [
        reader.embed_in_tiles([sources[at] for at in read.positions], tile).embeddings
    ]


def _warn_of_scale(factors: np.ndarray, learnt_scale: float, is_tiled: bool) -> None:
    if is_tiled and learnt_scale * _OTHER_SCALE_IN_TILES < 1:
        console.warn(
            f"The model learnt from shrunken images, and in tiles things look "
            f"{1 / learnt_scale:.1f} times as large. Give the same --tile to twinlens refit."
        )
    if (shrunk := factors[factors < 1 / _OTHER_SCALE]).size and not is_tiled:
        console.warn(
            f"{shrunk.size:,} images were shrunk {1 / np.median(shrunk):.1f} times more than the "
            "examples. If they show a wider view at the same magnification, add --tile 448."
        )
