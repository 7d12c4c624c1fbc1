"""From images to a model's embeddings, answers and maps, whole or in tiles, in bounded memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from PIL import Image

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.core.system.hardware import Hardware, to_device
from twinlens.data.datasets.sources import Skipped
from twinlens.data.images.parallel import in_tasks, map_in_threads
from twinlens.data.images.preprocessing import PixelBatch, Preprocessing, load_shown, skipping
from twinlens.data.images.reading import Source
from twinlens.encoders.embedding import FromFiles, InMemory, Network, embed, outputs_of, through
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.frozen import as_images, images_a_pass
from twinlens.model.head import ClassHead, Head
from twinlens.model.measures import MEASURES, measures_of, measures_of_bytes
from twinlens.model.patches import saliency
from twinlens.model.patches.head import PatchHead
from twinlens.model.patches.layout import spans
from twinlens.model.patches.objects import Finds
from twinlens.model.patches.reading import PatchReader, TokenFiles
from twinlens.model.patches.saliency import Box
from twinlens.model.population import Population
from twinlens.model.prediction import BasePrediction

_SQUARES_AT_ONCE = 32
_OTHER_SCALE, _OTHER_SCALE_IN_TILES = 2.0, 1.25  # factors between new images and the examples
Result = TypeVar("Result")


class Predicted(NamedTuple):
    position: int  # among the sources
    prediction: BasePrediction  # without a path, and with any probabilities
    drawn: np.ndarray | None
    deviations: np.ndarray  # from the model's population; empty if it has none
    finds: Finds | None = None


Answers = Iterator[Predicted | Skipped]


@dataclass(frozen=True)
class ImageReader:
    """A model's encoders, ready to run. With a caption, it shows its progress."""

    frozen: Sequence[Encoder]
    ways: Sequence[Preprocessing]  # one for each encoder
    reading: ReadingSettings
    hardware: Hardware
    caption: str | None = None
    population: Population | None = None

    @property
    def width(self) -> int:
        return sum(each.width for each in self.frozen)

    def embed(self, sources: Sequence[Source], head: Head | None = None) -> InMemory:
        """The readable images' embeddings or, with `head`, its values. Each is read whole."""
        into = InMemory(self.width)
        if head:
            into = InMemory(self._width_of(head), lambda found: head.values(np.hstack(found)))
        files = FromFiles(sources, self.ways, self.reading)
        return embed(through(self.frozen, self.hardware), files, into, self.hardware, self.caption)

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

    def answers(
        self, head: Head, sources: Sequence[Source], tile: int, with_maps: bool, with_objects: bool
    ) -> Answers:
        """The readable images' answers come in their order. A `tile` of 0 is none."""
        if isinstance(head, PatchHead):
            return self._from_patches(head, sources, tile, with_maps, with_objects)
        if with_maps:
            assert isinstance(head, ClassHead)
            _ = [encoder.patch_step for encoder in self.frozen]  # refuses what has none
            if not tile:
                return self._with_evidence(head, sources)
        if tile:
            return self._from_tiles(head, sources, tile, with_maps)
        return self._from_whole_images(head, sources)

    def looks(
        self, head: Head | None, sources: Sequence[Source], files: TokenFiles | None = None
    ) -> dict[int, np.ndarray]:
        """Of the readable images, by position. Only a patch head's come with their embeddings;
        the others' are the measures alone, for which no encoder runs."""
        if isinstance(head, PatchHead):
            reader = replace(self._patch_reader(head, head.layout.tile), files=files)
            found = reader.with_looks(sources, lambda tokens: tokens[..., :0])
            return {e[0].position: e[1] for e in found if not isinstance(e, Skipped)}
        if tile := self.ways[0].tile:
            tiled = self._one_by_one(sources, lambda image: self._measures_in_tiles(image, tile))
            return {at: each for at, each in tiled if not isinstance(each, Skipped)}
        pixels, into = FromFiles(sources, self.ways[:1], self.reading), InMemory(len(MEASURES))
        embed(lambda read: [_measures(read)], pixels, into, self.hardware)
        return dict(zip(into.positions, into.embeddings, strict=True))

    def _deviations(self, *parts: np.ndarray) -> np.ndarray:
        """From the parts of some looks."""
        looks = np.hstack(parts)
        return self.population.deviations(looks) if self.population else looks[:, :0]

    def _from_whole_images(self, head: Head, sources: Sequence[Source]) -> Answers:
        encoders, width = through(self.frozen, self.hardware), self._width_of(head)

        def join(outputs: Sequence[np.ndarray]) -> np.ndarray:
            measures, embeddings = outputs[0], np.hstack(outputs[1:])
            return np.c_[head.values(embeddings), self._deviations(measures, embeddings)]

        def network(read: PixelBatch) -> Sequence[torch.Tensor | np.ndarray]:
            return _measures(read), *encoders(read)

        into = InMemory(width + (2 * len(self.population.limit) if self.population else 0), join)
        files = FromFiles(sources, self.ways, self.reading)
        found = embed(network, files, into, self.hardware, self.caption)
        yield from found.skipped
        for at, row in zip(found.positions, found.embeddings, strict=True):
            yield Predicted(at, head.prediction(row[:width]), None, row[width:])

    def _width_of(self, head: Head) -> int:
        return head.values(np.ones((1, self.width), np.float32)).shape[1]

    def _patch_reader(self, head: PatchHead, tile: int) -> PatchReader:
        layout, levels = head.layout_for(tile), tuple(head.levels.tolist())
        way = replace(self.ways[0], scores_values=head.value_limits() is not None)
        return PatchReader(self.frozen[0], levels, layout, way, self.reading, self.hardware)

    def _from_patches(
        self,
        head: PatchHead,
        sources: Sequence[Source],
        tile: int,
        with_maps: bool,
        with_objects: bool,
    ) -> Answers:
        reader, limits, beyond, factors = self._patch_reader(head, tile), head.value_limits(), 0, []
        for each in reader.with_looks(sources, head, self.caption):
            if isinstance(each, Skipped):
                yield each
                continue
            read, look = each
            factors.append(reader.layout.scale(*read.canvas.size) / float(head.learnt_scale))
            if (
                limits and not self.ways[0].scores_values
            ):  # an older model, whose limits are assumed
                beyond += read.canvas.reaches_beyond(*limits)
            given, deviations = (read.field, read.canvas, with_maps), self._deviations(look[None])
            said, drawn, finds = (
                head.find(*given) if with_objects else (*head.answer_to(*given), None)
            )
            yield Predicted(read.position, said, drawn, deviations[0], finds)
            del each, read, given, drawn, finds  # before the next large image is decoded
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
                    pixels = [*map(np.stack, zip(*squares, strict=True))]
                    encoded = self._encoded(pixels)
                    embeddings = np.hstack([each.embeddings for each in encoded])
                    found = head.probabilities(embeddings)
                    measures = measures_of_bytes(pixels[0], [*map(math.prod, sizes)])
                    kinds = head.leading(found)
                    fields = saliency.evidence(head, encoded, kinds, sizes, saliency.CELLS_AN_IMAGE)
                    maps = map(saliency.as_map, fields, sizes)
                    deviations = self._deviations(measures, embeddings)
                    yield from map(Predicted, read, map(head.prediction, found), maps, deviations)
                bar.advance(len(some))

    def _from_tiles(
        self, head: Head, sources: Sequence[Source], tile: int, with_maps: bool
    ) -> Answers:
        def answer(image: Image.Image) -> tuple[BasePrediction, np.ndarray | None, np.ndarray]:
            # If it learnt from whole images, each tile is one, and they vote.
            voter, drawn = None if self.ways[0].tile else head, None
            embedding, votes = np.split(self._mean_of_tiles(image, tile, voter), [self.width])
            found = votes if voter else head.values(embedding[None])[0]
            if with_maps and isinstance(head, ClassHead):
                tiles = self._evidence_in_tiles(head, image, tile, head.leading(found[None])[0])
                drawn = saliency.as_map(saliency.stitched(tiles, image.size, tile), image.size)
            look = self._measures_in_tiles(image, tile)[None], embedding[None]
            return head.prediction(found), drawn, self._deviations(*look)[0]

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
        """Of their embeddings and then, with `head`, of its values."""
        network, totals, count = through(self.frozen, self.hardware), [], 0
        batches = (PixelBatch(np.arange(len(b)), each, []) for b, each in self._tiles(image, tile))
        with self.hardware.in_use():
            for _, outputs in outputs_of(network, batches, self.hardware):
                found = np.hstack(outputs)
                totals.append((np.c_[found, head.values(found)] if head else found).sum(axis=0))
                count += len(found)
        return np.sum(totals, axis=0) / count

    def _measures_in_tiles(self, image: Image.Image, tile: int) -> np.ndarray:
        batches = (measures_of_bytes(pixels[0]) for _, pixels in self._tiles(image, tile))
        return np.vstack([*batches]).mean(axis=0)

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
    """It reads the files for itself."""
    return lambda read: [
        reader.embed_in_tiles([sources[at] for at in read.positions], tile).embeddings
    ]


def _measures(read: PixelBatch) -> torch.Tensor:
    """On the device: the host would take longer over them than over decoding the images."""
    pixels, areas = read.pixels[0], np.array(read.areas, np.float32)
    images = pixels.permute(0, 3, 1, 2).contiguous() / 255
    return measures_of(images, to_device(areas, pixels.device))


def _warn_of_scale(factors: np.ndarray, learnt_scale: float, is_tiled: bool) -> None:
    is_larger = bool((factors > _OTHER_SCALE_IN_TILES).any())
    if is_tiled and is_larger and learnt_scale * _OTHER_SCALE_IN_TILES < 1:
        console.warn(
            f"The model learnt from shrunken images, and in tiles things look "
            f"{1 / learnt_scale:.1f} times as large. Give the same --tile to twinlens refit."
        )
    if (shrunk := factors[factors < 1 / _OTHER_SCALE]).size and not is_tiled:
        console.warn(
            f"{shrunk.size:,} images were shrunk {1 / np.median(shrunk):.1f} times more than the "
            "examples. If they show a wider view at the same magnification, add --tile 448."
        )
