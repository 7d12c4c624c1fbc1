"""How marked images come out: the figures, and the finds beside the marks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw

from twinlens.data.marks.marks import USUAL_COLOURS
from twinlens.model.patches.gallery import Gallery, shrunk
from twinlens.model.patches.layout import Canvas
from twinlens.model.patches.objects import Find, Finds
from twinlens.model.prediction import for_path
from twinlens.questions.objects.head import ObjectFinder
from twinlens.questions.objects.learning import shown
from twinlens.questions.objects.scoring import BlobFinder, Peaks, overlaps_of, peaks_of
from twinlens.questions.objects.views import Marked
from twinlens.questions.scorecard import (
    Basis,
    Measure,
    Metric,
)
from twinlens.questions.shared.patches import PatchWork, example_fields, over_images

RECALL = Metric("recall", "Share found", "It finds {} of the objects", class_key="recalls")
PRECISION = Metric("precision", "Share right", "Of its finds, {} are right", class_key="precisions")
COUNT_ERROR = Metric("count_error", "Count error", "An image's count is off by {} on average")
F1, _OVERLAP = Metric("f1", "F1"), Metric("outline_iou", "Overlap of the outlines")
_ABOVE_GUESSING = 1.5  # times the hits of finds in random places
_COMPARED = 6


def _share(part: np.ndarray, whole: np.ndarray) -> float:
    return float(part.sum() / whole.sum()) if whole.any() else math.nan


# Each from (images, kinds) counts of the marked, the found, and both.
_FORMULAS: dict[Metric, Callable[..., float]] = {
    RECALL: lambda marked, found, both: _share(both, marked),
    PRECISION: lambda marked, found, both: _share(both, found),
    COUNT_ERROR: lambda marked, found, both: _share(abs(found - marked), marked),
    F1: lambda marked, found, both: _share(2 * both, marked + found),
}


def palette() -> np.ndarray:
    """By a kind's place, counted from 1. Yellow, which comes first, shows on most images."""
    colours = [USUAL_COLOURS[1], USUAL_COLOURS[5], *USUAL_COLOURS[2:5], *USUAL_COLOURS[6:]]
    return np.array([(0, 0, 0, 0), *((*each, 255) for each in colours[:255])], np.uint8)


def layer_of(finds: Finds, kinds: Sequence[str], canvas: Canvas) -> np.ndarray:
    """As small as a gallery shows it: each object's outline, or else a ring around it."""
    size, numbers = shrunk(canvas).size, {kind: at % 255 + 1 for at, kind in enumerate(kinds)}
    if finds.outlines is not None:
        small = np.array(Image.fromarray(finds.outlines).resize(size, Image.Resampling.NEAREST))
        small[1:, 1:] *= (small[1:, 1:] == small[:-1, 1:]) & (small[1:, 1:] == small[1:, :-1])
        return np.array([0, *(numbers[each.label] for each in finds.objects)], np.uint8)[small]
    pen, scale = ImageDraw.Draw(layer := Image.new("L", size)), size[0] / finds.size[0]
    for each in finds.objects:
        radius = max(scale * min(each.width, each.height) / 2, 2.5)
        pen.circle((scale * each.x, scale * each.y), radius, None, numbers[each.label], 3)
    return np.asarray(layer)


class Tally:
    """Collects how marked images come out, and shows the worst beside their marks."""

    def __init__(self, kinds: Sequence[str], is_chosen: bool = False) -> None:
        """Images that `suggest` has chosen are the hard ones, and give no interval."""
        self.kinds, self._is_chosen = kinds, is_chosen
        self.peaks: list[Peaks] = []
        self._counts: list[np.ndarray] = []  # each (2, 3, kinds): the head's and the baseline's
        self._units, self._overlaps, self.by_chance = list[int](), list[float](), 0.0
        self.gallery = Gallery(_COMPARED, palette(), self._wrong, self._note)

    def add(
        self,
        work: PatchWork,
        head: ObjectFinder,
        baseline: BlobFinder,
        marked: Sequence[Marked],
        units: np.ndarray,
    ) -> None:
        reads, radius = (
            example_fields(work.reader, [e.image for e in marked], head),
            float(head.radius),
        )
        for each, unit, read in zip(marked, units.tolist(), reads, strict=True):
            outputs = head.mapped(read.field, read.canvas)
            self.peaks.append(peaks_of(head, outputs, each))
            own = self.peaks[-1].counts(self.kinds)
            plain = baseline.peaks(each, shown(work.reader, each.image)).counts(self.kinds)
            self._counts.append(np.stack([own, plain]))
            self._units.append(unit)
            covered = math.pi * np.square(each.radii.clip(radius)).sum() / each.area
            self.by_chance += min(own[1].sum() * min(covered, 1), own[0].sum())
            said, _, finds = head.answer_from(outputs, each.size, False, True)
            self._overlaps += overlaps_of(each, finds, radius)
            spots = zip(each.objects.spots, each.sides, strict=True)
            given = Finds(each.size, [Find(s.kind, 1, s.x, s.y, *sides) for s, sides in spots])
            layers = (layer_of(one, self.kinds, read.canvas) for one in (given, finds))
            self.gallery.offer(for_path(said, each.image.name), read.canvas, *layers)

    def _wrong(self, _: object) -> float:
        marked, found, both = self._counts[-1][0].sum(axis=1)
        return marked + found - 2 * both

    def _note(self, _: object) -> str:
        marked, found, both = self._counts[-1][0].sum(axis=1)
        return f"{marked:,} marked, {marked - both:,} missed, {found - both:,} false"

    @property
    def totals(self) -> list[int]:
        """Marked, found, and both."""
        return np.sum(self._counts, axis=0)[0].sum(axis=1).tolist()

    @property
    def beats_guessing(self) -> bool:
        return bool(self.totals[2] > _ABOVE_GUESSING * self.by_chance)

    def measures(self, basis: Basis) -> tuple[list[Measure], int]:
        """And how many images the intervals take. Near-copies and groups count as one image."""
        if not self._counts:
            return [], 0
        own, plain = np.array(self._counts).transpose(1, 2, 0, 3)  # each (3, images, kinds)
        units, found, needs = np.array(self._units), [], [0]
        for metric, formula in _FORMULAS.items():
            if math.isnan(value := formula(*own)):
                continue
            without = [formula(*own[:, units != unit]) for unit in np.unique(units)]
            most = math.inf if metric is COUNT_ERROR else 1
            interval, needed = over_images(value, np.nan_to_num(without, nan=value).tolist(), most)
            needs += [needed] * (metric is not F1)
            by_kind = {kind: _known(formula(*own[..., at])) for at, kind in enumerate(self.kinds)}
            interval = None if self._is_chosen or len(without) < 2 else interval
            measure = Measure(metric, basis, len(units), value, interval, _known(formula(*plain)))
            found.append(replace(measure, by_class=by_kind) if metric.class_key else measure)
        if self._overlaps:
            found.append(Measure(_OVERLAP, basis, len(units), float(np.mean(self._overlaps))))
        return found, max(needs)


def _known(value: float) -> float | None:
    return None if math.isnan(value) else value
