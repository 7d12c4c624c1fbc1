"""A head's answers one image at a time, with maps and from tiles, in bounded memory."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from twinlens.core.system import console
from twinlens.data.datasets.sources import Skipped
from twinlens.data.images.parallel import in_tasks
from twinlens.data.images.reading import Source
from twinlens.model.head import ClassHead, Head
from twinlens.model.patches.head import PatchHead
from twinlens.model.patches.reading import PatchReader
from twinlens.model.patches.saliency import Saliency, tiled_map
from twinlens.model.patches.tiles import ImageReader, is_flat, mean_of
from twinlens.model.prediction import BasePrediction

_IMAGES_AT_ONCE = 32
_OTHER_SCALE, _OTHER_SCALE_IN_TILES = 2.0, 1.25  # factors between new images and the examples


class Predicted(NamedTuple):
    position: int  # among the sources
    prediction: BasePrediction  # without a path, and with any probabilities
    drawn: np.ndarray | None = None


@dataclass(frozen=True)
class Answering:
    head: Head
    reader: ImageReader
    tile: int | None  # None for the model's own
    mapping: ClassHead | None  # the same head, if maps are wanted
    caption: str | None = None

    def each(self, sources: Sequence[Source]) -> Iterator[Predicted | Skipped]:
        """The readable images' answers come in their order."""
        if isinstance(self.head, PatchHead):
            return self._from_patches(self.head, sources)
        if self.mapping:
            _ = [encoder.patch_step for encoder in self.reader.frozen]  # refuses what has none
        if tile := self.reader.ways[0].tile if self.tile is None else self.tile:
            return self._from_tiles(sources, tile)
        if self.mapping:
            return self._from_wholes(self.mapping, sources)
        found = self.reader.embed(sources, self.caption, self.head)
        predictions = map(self.head.prediction, found.embeddings)
        return itertools.chain(found.skipped, map(Predicted, found.positions, predictions))

    def _from_patches(
        self, head: PatchHead, sources: Sequence[Source]
    ) -> Iterator[Predicted | Skipped]:
        own, layout, with_maps = self.reader, head.layout_for(self.tile), self.mapping is not None
        levels, factors, flat = tuple(head.levels.tolist()), [], 0
        reader = PatchReader(own.frozen[0], levels, layout, own.ways[0], own.reading, own.hardware)
        for read in reader.fields(sources, head, self.caption):
            if isinstance(read, Skipped):
                yield read
                continue
            factors.append(layout.scale(*read.canvas.size) / float(head.learnt_scale))
            flat += set(np.ravel(read.canvas.image.getextrema())) in ({0}, {255})
            yield Predicted(read.position, *head.answer_to(read.field, read.canvas, with_maps))
            del read  # before the next large image is decoded
        own.warn_of_flat(flat)
        _warn_of_scale(np.array(factors), float(head.learnt_scale), bool(layout.tile))

    def _from_wholes(
        self, head: ClassHead, sources: Sequence[Source]
    ) -> Iterator[Predicted | Skipped]:
        flat = 0
        with console.progress(self.caption, len(sources)) as bar:
            for some in in_tasks(enumerate(self.reader.squares(sources)), _IMAGES_AT_ONCE):
                yield from (each for _, each in some if isinstance(each, Skipped))
                if read := {at: each for at, each in some if not isinstance(each, Skipped)}:
                    squares, sizes = zip(*read.values(), strict=True)
                    flat += sum(is_flat(each[0]) for each in squares)
                    pixels = [*map(np.stack, zip(*squares, strict=True))]
                    saliency = Saliency.of(head, self.reader, pixels)
                    found = head.probabilities(saliency.embeddings.numpy())
                    maps = saliency.maps(head.leading(found), sizes)
                    yield from map(Predicted, read, map(head.prediction, found), maps)
                bar.advance(len(some))
        self.reader.warn_of_flat(flat)

    def _from_tiles(self, sources: Sequence[Source], tile: int) -> Iterator[Predicted | Skipped]:
        head, reader, mapping = self.head, self.reader, self.mapping

        def answer(image: Image.Image) -> tuple[BasePrediction, np.ndarray | None]:
            embeddings = reader.tile_embeddings(image, tile)
            if reader.ways[0].tile:
                found = head.values(mean_of(embeddings)[None])[0]
            else:  # it learnt from whole images, so each tile is one, and they vote
                found = mean_of(map(head.values, embeddings))
            drawn = tiled_map(mapping, reader, image, tile, found) if mapping else None
            return head.prediction(found), drawn

        for at, each in reader.one_by_one(sources, answer, self.caption):
            yield each if isinstance(each, Skipped) else Predicted(at, *each)
            del each  # before the next large map is made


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
