"""A rough head that follows each stroke: of unchanged views, and in few steps."""

import itertools
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from twinlens.data.datasets.sources import ImageRef
from twinlens.data.marks.marks import UNMARKED, Marks, joined_legend
from twinlens.model.patches.layout import Canvas
from twinlens.questions.regions.head import RegionFinder
from twinlens.questions.regions.learning import (
    Marked,
    Part,
    PixelSample,
    fit_regions,
    in_views,
    marks_in,
    parts_of,
)
from twinlens.questions.regions.strokes import numbers_of
from twinlens.questions.shared.changes import Turn
from twinlens.questions.shared.patches import PatchWork
from twinlens.runs.examples import Example

_PIXELS_A_WINDOW, _MOST_WINDOWS = 1000, 48


@dataclass
class _Window:
    part: Part
    digest: int  # of its marks
    changed: int  # the round in which it got them
    sample: PixelSample | None = None  # with the marks' own numbers for its kinds


class QuickLearner:
    """It samples only the windows whose marks have changed."""

    def __init__(self, work: PatchWork, canvas_of: Callable[[ImageRef], Canvas]) -> None:
        self._reader, self._arrays, self._canvas_of = work.reader, work.reading_arrays, canvas_of
        self._known: dict[str, tuple[Marks, list[_Window]]] = {}  # by the image's key
        self._round = 0

    def head(self, examples: Sequence[Example[Marks]]) -> RegionFinder:
        self._round += 1
        self._known = {e.image.key: (e.answer, self._windows_of(e)) for e in examples}
        legend, tables = joined_legend([each.answer for each in examples])
        kind_of = np.full(256, UNMARKED)
        kind_of[[each.number for each in legend]] = np.arange(len(legend))
        windows = [
            (example, window, kind_of[table])
            for example, table in zip(examples, tables, strict=True)
            for window in self._known[example.image.key][1]
        ]
        latest = sorted(enumerate(windows), key=lambda e: (-e[1][1].changed, e[1][1].digest))
        # The latest of each class in turn, so that none is crowded out.
        by_kind = (
            [at for at, (_, own, kinds) in latest if own.part.areas[kinds == kind].any()]
            for kind in range(len(legend))
        )
        in_turn = dict.fromkeys(itertools.chain(*itertools.zip_longest(*by_kind)))
        chosen, found = [at for at in in_turn if at is not None][:_MOST_WINDOWS], []
        for at, (example, window, kinds) in enumerate(windows):
            window.sample = window.sample or self._sample(example, window) if at in chosen else None
            if own := window.sample:
                found.append(vars(replace(own, kinds=torch.from_numpy(kinds)[own.kinds])).values())
        sample = PixelSample(*map(torch.cat, zip(*found, strict=True)))
        return fit_regions(sample.of(sample.kinds != UNMARKED), legend, self._arrays, quickly=True)

    def _windows_of(self, example: Example[Marks]) -> list[_Window]:
        marks, earlier = self._known.get(example.image.key, (None, []))
        if marks == example.answer:
            return earlier
        numbers, layout, found = numbers_of(example.answer), self._reader.layout, []
        grid = layout.grid(*numbers.shape[::-1])
        for part in parts_of([Marked(example.image, lambda: numbers)], layout):
            digest = zlib.crc32(marks_in(numbers, part.window, grid).data)
            same = (e for e in earlier if (e.part.window, e.digest) == (part.window, digest))
            found.append(next(same, _Window(part, digest, self._round)))
        return found

    def _sample(self, example: Example[Marks], window: _Window) -> PixelSample:
        canvas, part = self._canvas_of(example.image), window.part
        roots = np.sqrt(part.areas)
        quotas = np.ceil(_PIXELS_A_WINDOW * roots / roots.sum()).astype(int)
        own = marks_in(numbers_of(example.answer), part.window, canvas.grid)
        (found,) = in_views(
            self._reader, canvas, part, own, quotas, lambda pixels, rng: [(Turn(False, ()), pixels)]
        )
        return PixelSample(*found)
