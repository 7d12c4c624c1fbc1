"""A head's answers one image at a time, with maps and from tiles, in bounded memory."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from twinlens.core.system import console
from twinlens.data.datasets.sources import Skipped
from twinlens.data.images.parallel import in_tasks
from twinlens.data.images.reading import Source
from twinlens.model.head import Head
from twinlens.model.patches.evidence import Evidence, tiled_map
from twinlens.model.patches.head import PatchHead
from twinlens.model.patches.reading import PatchReader
from twinlens.model.patches.tiles import ImageReader, mean_of
from twinlens.model.prediction import Prediction

_IMAGES_AT_ONCE = 32
_OTHER_SCALE, _OTHER_SCALE_IN_TILES = 2.0, 1.25  # factors between new images and the examples


class Answer(NamedTuple):
    position: int  # among the sources
    prediction: Prediction  # with its probabilities and no path
    drawn: np.ndarray | None


@dataclass(frozen=True)
class Answering:
    head: Head
    reader: ImageReader
    tile: int | None  # None for the model's own
    with_maps: bool
    caption: str | None = None

    def each(self, sources: Sequence[Source]) -> Iterator[Answer | Skipped]:
        if isinstance(self.head, PatchHead):
            yield from self._from_patches(self.head, sources)
            return
        if self.with_maps:
            _ = [encoder.patch_step for encoder in self.reader.frozen]  # refuses what has none
        tile = self.reader.ways[0].tile if self.tile is None else self.tile
        caption = self.caption
        with console.progress(caption, len(sources)) if caption else nullcontext() as bar:
            for answer in self._from_tiles(sources, tile) if tile else self._from_wholes(sources):
                yield answer
                if bar is not None:
                    bar.advance()

    def _from_patches(
        self, head: PatchHead, sources: Sequence[Source]
    ) -> Iterator[Answer | Skipped]:
        own, layout = self.reader, head.layout_for(self.tile)
        levels, factors, flat = tuple(head.levels.tolist()), [], 0
        reader = PatchReader(own.frozen[0], levels, layout, own.ways[0], own.reading, own.hardware)
        for read in reader.fields(sources, head, self.caption):
            if isinstance(read, Skipped):
                yield read
                continue
            factors.append(layout.scale(*read.canvas.size) / float(head.learnt_scale))
            flat += set(np.ravel(read.canvas.image.getextrema())) in ({0}, {255})
            yield Answer(read.position, *head.answer_to(read.field, read.canvas, self.with_maps))
            del read  # before the next large image is decoded
        own.warn_of_flat(flat)
        _warn_of_scale(np.array(factors), float(head.learnt_scale), bool(layout.tile))

    def _from_wholes(self, sources: Sequence[Source]) -> Iterator[Answer | Skipped]:
        flat = 0
        for some in in_tasks(enumerate(self.reader.squares(sources)), _IMAGES_AT_ONCE):
            yield from (each for _, each in some if isinstance(each, Skipped))
            if not (read := {at: each for at, each in some if not isinstance(each, Skipped)}):
                continue
            squares, sizes = zip(*read.values(), strict=True)
            flat += sum(each[0].max() == 0 or each[0].min() == 255 for each in squares)
            evidence = Evidence.of(
                self.head, self.reader, [*map(np.stack, zip(*squares, strict=True))]
            )
            found = self.head.probabilities(evidence.embeddings.numpy())
            maps = evidence.maps(self.head.leading(found), sizes)
            yield from map(Answer, read, map(self.head.prediction, found), maps)
        self.reader.warn_of_flat(flat)

    def _from_tiles(self, sources: Sequence[Source], tile: int) -> Iterator[Answer | Skipped]:
        images = self.reader.images(sources)
        for at in range(len(sources)):
            yield self._from_its_tiles(at, next(images), tile)

    def _from_its_tiles(self, at: int, image: Image.Image | Skipped, tile: int) -> Answer | Skipped:
        if isinstance(image, Skipped):
            return image
        head, embeddings = self.head, self.reader.tile_embeddings(image, tile)
        if self.reader.ways[0].tile:
            found = head.probabilities(mean_of(embeddings)[None])[0]
        else:  # it learnt from whole images, so each tile is one, and they vote
            found = mean_of(map(head.probabilities, embeddings))
        (kind,) = head.leading(found[None])
        drawn = tiled_map(head, self.reader, image, tile, kind) if self.with_maps else None
        return Answer(at, head.prediction(found), drawn)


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
