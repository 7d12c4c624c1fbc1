"""What a run of regions shows."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from pydantic import JsonValue

from twinlens.core.system.console import counted, percent
from twinlens.data.marks.marks import Legend, hex_colour
from twinlens.model.patches.gallery import Gallery, random_sample
from twinlens.model.prediction import Prediction, RegionPrediction
from twinlens.questions.regions.scoring import Comparing, Rivals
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
from twinlens.questions.shared.patches import PatchWork

_IOU = Metric(
    "mean_iou",
    "Overlap",
    "A class's predicted and marked areas overlap by {} on average",
    interval_key="interval",
    class_key="iou",
)
_PIXELS, _GUESSING = Metric("pixel_accuracy"), Metric("guessing_mean_iou")
_ABOVE_GUESSING = 0.05
_LEAST_SURE, _NAMED = 12, 3
_SCORED = {Basis.HELD_OUT: "Examples", Basis.TEST: "Test images"}
_REGIONS = Caption(
    "Regions",
    "Regions",
    "Each pixel has the colour of its class. Beside each name is its mean share of an image.",
)
_OVERLAP = Caption(
    "Overlap",
    "Overlap with your marks",
    "A class's overlap, or IoU, is the area that is both marked and predicted, over the area that "
    "is either. No image here was seen by the model that predicted it.",
)


@dataclass(frozen=True)
class RegionOutcome:
    work: PatchWork
    rivals: Rivals
    legend: Legend
    marked: np.ndarray  # (images, 256): the share of each image by kind, with UNMARKED
    compared: dict[Basis, Comparing]


def galleries_for(palette: np.ndarray) -> dict[str, Gallery]:
    def note(prediction: Prediction) -> str:
        assert isinstance(prediction, RegionPrediction)
        largest = Counter(prediction.areas).most_common(_NAMED)
        return ", ".join(f"{percent(area)} {name}" for name, area in largest if area)

    return {
        "The least sure first": Gallery(_LEAST_SURE, palette, lambda p: -p.confidence, note),
        **random_sample(palette, note),
    }


def results_of(fitted: RegionOutcome) -> Results:
    work, head = fitted.work, fitted.rivals.head
    found = [each for each in work.predictions.values() if isinstance(each, RegionPrediction)]
    areas = {name: float(np.mean([each.areas[name] for each in found])) for name in head.classes}
    colours = dict(zip(head.classes, map(hex_colour, head.colours.tolist()), strict=True))
    card = _scorecard(fitted, areas)
    shown = {title: gallery.overlays for title, gallery in work.galleries.items()}
    worst = {
        f"{_SCORED[basis]}, the worst first": each.gallery.overlays
        for basis, each in fitted.compared.items()
    }
    exhibits = [Overlays(_REGIONS, shown, colours, areas)]
    exhibits += [Overlays(_OVERLAP, worst, colours, table=_IOU)] * bool(card.measures)
    # The largest class is much the same in every image, and so would not tell them apart.
    return replace(work.results(card, head, exhibits), colouring=None)


def _scorecard(outcome: RegionOutcome, areas: dict[str, float]) -> Scorecard:
    work, legend, compared = outcome.work, outcome.legend, outcome.compared
    largest = Counter(each.label for each in work.predictions.values())
    classes = {
        each.name: ClassCount(int(np.count_nonzero(outcome.marked[:, at])), largest[each.name])
        for at, each in enumerate(legend)
    }
    images = counted(len(work.run.manifest.own), "image")
    headline = f"{images} divided into {counted(len(classes), 'class')}."
    measures = [each for basis in compared for each in _measures(basis, compared[basis])]
    card = work.scorecard(headline, measures, _IOU)
    findings = {Finding(Remark.TOO_FEW_MASKS): True}
    if (overlap := card.stated(_IOU)) and (guessing := card.stated(_GUESSING)):
        is_chance = (overlap.value or 0) < (guessing.value or 0) + _ABOVE_GUESSING
        card = replace(card, signal="absent" if is_chance else "found")
        unscored = (name for name in classes if overlap.by_class[name] is None)
        once = tuple(name for name in unscored if classes[name].labelled)
        scored = compared[overlap.basis]
        needed = scored.overlaps()[0].interval()[1]
        findings = {
            Finding(Remark.PATCH_BASELINE): True,
            Finding(Remark.SEEN_ONCE, names=once): bool(once),
            Finding(Remark.STROKES): scored.is_sparse,
            Finding(Remark.FEW_MASKS, needed): not overlap.interval and not scored.is_sparse,
        }
    never = tuple(name for name, each in classes.items() if not each.labelled)
    findings[Finding(Remark.NEVER_MARKED, names=never)] = bool(never)
    steps = {
        NextStep.CHECK_MASKS: card.signal == "absent",
        NextStep.TILE: card.lost_detail,
        NextStep.MARK: True,
        NextStep.TEST: Basis.TEST not in compared,
        NextStep.PREDICT_MAPS: True,
    }
    known: JsonValue = {e.name: {"number": e.number, "area": areas[e.name]} for e in legend}
    return replace(
        card,
        example_name="marked images",
        leading=[_IOU],
        classes=classes,
        findings=[finding for finding, applies in findings.items() if applies],
        steps=[step for step, applies in steps.items() if applies],
        further={"classes": known},
    )


def _measures(basis: Basis, found: Comparing) -> list[Measure]:
    overlap, baseline = found.overlaps()
    if overlap.mean_iou is None:
        return []
    count, ious = len(found.unmarked), dict(zip(found.classes, overlap.ious, strict=True))
    interval = None if found.is_sparse or found.is_chosen else overlap.interval()[0]
    return [
        Measure(_IOU, basis, count, overlap.mean_iou, interval, baseline.mean_iou, by_class=ious),
        Measure(_PIXELS, basis, count, overlap.pixel_accuracy),
        Measure(_GUESSING, basis, count, overlap.by_guessing),
    ]
