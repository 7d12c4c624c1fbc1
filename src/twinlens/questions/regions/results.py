"""What a run of regions shows."""

import zlib
from collections import Counter
from dataclasses import replace

import numpy as np

from twinlens.data.marks.marks import UNMARKED, hex_colour
from twinlens.model.patches.gallery import Gallery
from twinlens.model.prediction import Prediction, RegionPrediction
from twinlens.questions.exhibits import Caption, Overlays
from twinlens.questions.regions.outcome import RegionLesson, RegionOutcome, RegionTest
from twinlens.questions.results import Results
from twinlens.questions.scorecard import (
    Basis,
    ClassCount,
    Finding,
    Measure,
    Metric,
    Remark,
    Scorecard,
    Step,
)
from twinlens.questions.shared.patches.results import detail_of, of_encoder, patch_results

_IOU = Metric(
    "mean_iou",
    "Overlap",
    "A class's predicted and marked areas overlap by {} on average",
    interval_key="interval",
    class_key="iou",
)
_PIXELS, _GUESSING = Metric("pixel_accuracy"), Metric("guessing_mean_iou")
_SPARSE = 0.5  # of the pixels unmarked
_MANY_MASKS = 10
_ABOVE_GUESSING = 0.05
_LEAST_SURE, _SAMPLED = 12, 8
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


def galleries_for(lesson: RegionLesson) -> dict[str, Gallery]:
    def note(prediction: Prediction) -> str:
        return f"{prediction.confidence:.0%} sure, mostly {prediction.label}"

    palette = lesson.head.palette()
    return {
        "The least sure first": Gallery(_LEAST_SURE, palette, lambda p: -p.confidence, note),
        "A random sample": Gallery(
            _SAMPLED, palette, lambda p: zlib.crc32(ascii(p.path).encode()), note
        ),
    }


def results_of(fitted: RegionOutcome) -> Results:
    lesson, head, test = fitted.lesson, fitted.lesson.head, fitted.test
    found = [each for each in fitted.predictions.values() if isinstance(each, RegionPrediction)]
    areas = {name: float(np.mean([each.areas[name] for each in found])) for name in head.classes}
    colours = dict(zip(head.classes, map(hex_colour, head.colours.tolist()), strict=True))
    card = _scorecard(fitted, areas)
    shown = {title: gallery.overlays for title, gallery in fitted.galleries.items()}
    worst = {
        "Examples, the worst first: marked, then predicted": lesson.held_out.worst.overlays,
        "Test images, the worst first: marked, then predicted": test.worst.overlays if test else [],
    }
    exhibits = [Overlays(_REGIONS, shown, colours, areas)]
    exhibits += [Overlays(_OVERLAP, worst, colours, table=_IOU)] * bool(card.measures)
    return patch_results(fitted, card, exhibits)


def _scorecard(outcome: RegionOutcome, areas: dict[str, float]) -> Scorecard:
    lesson, test, images = outcome.lesson, outcome.test, len(outcome.run.manifest.own)
    largest = Counter(each.label for each in outcome.predictions.values())
    classes = {
        each.name: ClassCount(int(np.count_nonzero(lesson.marked[:, at])), largest[each.name])
        for at, each in enumerate(lesson.legend)
    }
    held_out = _measures(outcome, Basis.HELD_OUT, lesson.held_out)
    card = Scorecard(
        headline=f"{images:,} images divided into {len(classes):,} classes.",
        kept=outcome.kept,
        images=images,
        examples=len(outcome.examples),
        example_name="marked images",
        leading=[_IOU],
        measures=[*held_out, *(_measures(outcome, Basis.TEST, test) if test else [])],
        classes=classes,
        detail=detail_of(outcome),
        further={
            "classes": {e.name: {"number": e.number, "area": areas[e.name]} for e in lesson.legend}
        },
    )
    overlap, guessing = (
        each.value if each else None for each in map(card.stated, (_IOU, _GUESSING))
    )
    if overlap is not None and guessing is not None:
        card = replace(card, signal="absent" if overlap < guessing + _ABOVE_GUESSING else "found")
    ious = held_out[0].by_class if held_out else {}
    once = tuple(name for name, iou in ious.items() if iou is None and classes[name].labelled)
    never = tuple(name for name, each in classes.items() if not each.labelled)
    is_sparse = lesson.marked[:, UNMARKED].mean() > _SPARSE
    findings = {
        Finding(Remark.PATCH_BASELINE if card.measures else Remark.TOO_FEW_MASKS): True,
        Finding(Remark.SEEN_ONCE, names=once): once,
        Finding(Remark.STROKES): is_sparse,
        Finding(Remark.FEW_MASKS): held_out and held_out[0].images < _MANY_MASKS and not is_sparse,
        Finding(Remark.NEVER_MARKED, names=never): never,
    }
    steps = {
        Step.CHECK_MASKS: card.signal == "absent",
        Step.TILE: card.detail.loss,
        Step.MARK: True,
        Step.TEST: not test,
        Step.PREDICT_MAPS: True,
    }
    return replace(
        card,
        findings=[finding for finding, applies in findings.items() if applies],
        steps=[step for step, applies in steps.items() if applies],
    )


def _measures(outcome: RegionOutcome, basis: Basis, found: RegionTest) -> list[Measure]:
    quality, baseline, overlap = found.quality, found.baseline.quality, found.overlap
    if quality is None or baseline is None:
        return []
    count, (low, high) = len(overlap.confusions), quality.interval
    ious = dict(zip(found.classes, overlap.ious, strict=True))
    mean = Measure(_IOU, basis, count, quality.value, (low, high), baseline.value, by_class=ious)
    return [
        of_encoder(outcome.kept, mean),
        Measure(_PIXELS, basis, count, overlap.pixel_accuracy),
        Measure(_GUESSING, basis, count, overlap.by_guessing),
    ]
