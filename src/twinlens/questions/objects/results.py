"""What a run of objects shows, and the figures behind that."""

import math
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageDraw

from twinlens.core.settings.values import parse_pixel_size
from twinlens.core.system import console
from twinlens.core.system.console import counted
from twinlens.data.marks.marks import USUAL_COLOURS, hex_colour
from twinlens.model.patches.gallery import Gallery, shrunk
from twinlens.model.patches.layout import Canvas
from twinlens.model.patches.objects import Find, Finds, measured, object_table
from twinlens.model.prediction import CountPrediction, FoundObject, for_path, prediction_table
from twinlens.questions.objects.head import ObjectFinder
from twinlens.questions.objects.learning import shown
from twinlens.questions.objects.scoring import BlobFinder, Peaks, overlaps_of, peaks_of
from twinlens.questions.objects.views import Marked
from twinlens.questions.results import Caption, Overlays, Results
from twinlens.questions.scorecard import (
    Basis,
    ClassCount,
    Finding,
    Measure,
    Metric,
    NextStep,
    Remark,
    Scorecard,
)
from twinlens.questions.shared.patches import PatchWork, example_fields, over_images

_RECALL = Metric("recall", "Share found", "It finds {} of the objects", class_key="recalls")
_PRECISION = Metric(
    "precision", "Share right", "Of its finds, {} are right", class_key="precisions"
)
_COUNT_ERROR = Metric("count_error", "Count error", "An image's count is off by {} on average")
_F1, _OVERLAP = Metric("f1", "F1"), Metric("outline_iou", "Overlap of the outlines")
_FEWEST, _ABOVE_GUESSING = 10, 1.5  # objects of a kind; times the F1 of finds in random places
_SHOWN, _COMPARED = 8, 6
_SCORED = {Basis.HELD_OUT: "Examples", Basis.TEST: "Test images"}
_OBJECTS = Caption("Objects", "Objects", "Each object that it found has the colour of its kind.")
_FOUND = Caption(
    "Share found",
    "Beside your marks",
    "No image here was seen by the model that answered for it.",
)


def _share(part: np.ndarray, whole: np.ndarray) -> float:
    return float(part.sum() / whole.sum()) if whole.any() else math.nan


# Each from (images, kinds) counts of the marked, the found, and both.
_FORMULAS: dict[Metric, Callable[..., float]] = {
    _RECALL: lambda marked, found, both: _share(both, marked),
    _PRECISION: lambda marked, found, both: _share(both, found),
    _COUNT_ERROR: lambda marked, found, both: _share(abs(found - marked), marked),
    _F1: lambda marked, found, both: _share(2 * both, marked + found),
}


def _palette() -> np.ndarray:
    """By a kind's place, counted from 1. Yellow, which comes first, shows on most images."""
    colours = [USUAL_COLOURS[1], USUAL_COLOURS[5], *USUAL_COLOURS[2:5], *USUAL_COLOURS[6:]]
    return np.array([(0, 0, 0, 0), *((*each, 255) for each in colours[:255])], np.uint8)


def _layer(finds: Finds, kinds: Sequence[str], canvas: Canvas) -> np.ndarray:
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
        self.gallery = Gallery(_COMPARED, _palette(), self._wrong, self._note)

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
            layers = (_layer(one, self.kinds, read.canvas) for one in (given, finds))
            self.gallery.offer(for_path(said, each.image.name), read.canvas, *layers)

    def _wrong(self, _: object) -> float:
        marked, found, both = self._counts[-1][0].sum(axis=1)
        return marked + found - 2 * both

    def _note(self, _: object) -> str:
        marked, found, both = self._counts[-1][0].sum(axis=1)
        return f"{marked:,} marked, {marked - both:,} missed, {found - both:,} false"

    @property
    def beats_guessing(self) -> bool:
        return bool(np.sum(self._counts, axis=0)[0, 2].sum() > _ABOVE_GUESSING * self.by_chance)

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
            most = math.inf if metric is _COUNT_ERROR else 1
            interval, needed = over_images(value, np.nan_to_num(without, nan=value).tolist(), most)
            needs += [needed] * (metric is not _F1)
            by_kind = {kind: _known(formula(*own[..., at])) for at, kind in enumerate(self.kinds)}
            interval = None if self._is_chosen or len(without) < 2 else interval
            measure = Measure(metric, basis, len(units), value, interval, _known(formula(*plain)))
            found.append(replace(measure, by_class=by_kind) if metric.class_key else measure)
        if self._overlaps:
            found.append(Measure(_OVERLAP, basis, len(units), float(np.mean(self._overlaps))))
        return found, max(needs)


def _known(value: float) -> float | None:
    return None if math.isnan(value) else value


@dataclass(frozen=True)
class ObjectOutcome:
    work: PatchWork
    head: ObjectFinder
    baseline: BlobFinder
    tallies: dict[Basis, Tally]
    pixel_size: str | None


def results_of(fitted: ObjectOutcome) -> Results:
    """It answers for every image of the run."""
    work, head, pixel = fitted.work, fitted.head, parse_pixel_size(fitted.pixel_size)
    predictions, rows, sure = dict[int, CountPrediction](), list[FoundObject](), dict[int, float]()
    galleries = {
        "The least sure first": Gallery(_SHOWN, _palette(), lambda _: -sure[number], _counted),
        "A random sample": Gallery(
            _SHOWN, _palette(), lambda p: zlib.crc32(ascii(p.path).encode()), _counted
        ),
    }
    for number, image, is_first, read in work.reads(head):
        said, _, finds = head.find(read.field, read.canvas, False)
        predictions[number] = said = for_path(said, image.name)
        rows += measured(finds, image.name, image, work.reader.shown, work.reader.reading, pixel)
        # By the doubt in all, since a crowded image teaches more. One without finds has none.
        sure[number] = 1 / (1 + sum(1 - each.confidence for each in finds.objects))
        layer = _layer(finds, head.classes, read.canvas)
        for gallery in galleries.values() if is_first else ():
            gallery.offer(said, read.canvas, layer)
        del read, finds
    if pixel and not head.has_outlines:
        console.warn("--pixel-size gives areas, which take outlines. Add --masks, or draw some.")
    work.keep(sure)
    card = _scorecard(fitted, Counter(each.label for each in rows))
    colours = {
        kind: hex_colour(_palette()[at % 255 + 1, :3].tolist())
        for at, kind in enumerate(head.classes)
    }
    worst = {
        f"{_SCORED[basis]}, the worst first": each.gallery.overlays
        for basis, each in fitted.tallies.items()
    }
    exhibits = [
        Overlays(_OBJECTS, {name: each.overlays for name, each in galleries.items()}, colours)
    ]
    exhibits += [Overlays(_FOUND, worst, colours, table=_RECALL)] * bool(card.measures)
    table = prediction_table([*predictions.values()])
    return Results(card, head, table, exhibits, objects=object_table(rows))


def _counted(prediction: CountPrediction) -> str:
    kinds = Counter(prediction.counts).most_common()
    return ", ".join(f"{n:,} {kind}" for kind, n in kinds if n) or counted(
        prediction.count, "object"
    )


def _scorecard(fitted: ObjectOutcome, found: Counter[str]) -> Scorecard:
    work, head, tallies = fitted.work, fitted.head, fitted.tallies
    marks = [[spot.kind for spot in each.answer.spots] for each in work.examples]
    classes = {k: ClassCount(sum(k in own for own in marks), found[k]) for k in head.classes}
    measures = {basis: each.measures(basis) for basis, each in tallies.items()}
    images = counted(len(work.run.manifest.own), "image")
    headline = f"{counted(found.total(), 'object')} found in {images}."
    card = work.scorecard(headline, [e for own, _ in measures.values() for e in own], _F1)
    few = tuple(kind for kind in classes if sum(own.count(kind) for own in marks) < _FEWEST)
    findings = {
        Finding(Remark.OBJECT_SIZE, 2 * float(head.radius)): True,
        Finding(Remark.LESSER_NETWORKS): True,
        Finding(Remark.FEW_OBJECTS, _FEWEST, few): bool(few),
        Finding(Remark.ONE_SCENE): not card.measures,
    }
    if recall := card.stated(_RECALL):
        card = replace(card, signal="found" if tallies[recall.basis].beats_guessing else "absent")
        stated = filter(None, map(card.stated, (_RECALL, _PRECISION, _COUNT_ERROR)))
        is_open = not all(each.interval for each in stated)
        findings[Finding(Remark.FEW_MASKS, measures[recall.basis][1])] = is_open
    steps = {
        NextStep.CHECK_MASKS: card.signal == "absent",
        NextStep.MARK: True,
        NextStep.TEST: Basis.TEST not in tallies,
        NextStep.PREDICT_OBJECTS: True,
    }
    return replace(
        card,
        example_name="marked images",
        baseline="a detector of blobs that have the marked objects' colour and size",
        leading=[_RECALL, _PRECISION, _COUNT_ERROR],
        classes=classes,
        lost_detail=None,
        findings=[finding for finding, applies in findings.items() if applies],
        steps=[step for step, applies in steps.items() if applies],
        further={"objects": found.total(), "radius": float(head.radius)},
    )
