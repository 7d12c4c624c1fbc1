"""The regions' part of summary.json, and the words for it."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from twinlens.core.settings.refit import Kept
from twinlens.core.system.console import listed_briefly
from twinlens.data.marks.marks import UNMARKED
from twinlens.model.prediction import RegionPrediction
from twinlens.questions.regions.outcome import RegionOutcome, RegionTest
from twinlens.questions.shared.patches.outcome import Examined, by_encoder
from twinlens.runs.summary import Summary

_SPARSE = 0.5  # of the pixels unmarked
_ABOVE_GUESSING = 0.05


def own_summary(outcome: RegionOutcome) -> Summary:
    lesson = outcome.lesson
    predictions = [p for p in outcome.predictions.values() if isinstance(p, RegionPrediction)]
    largest = Counter(each.label for each in predictions)
    summary: Summary = {
        "classes": {
            each.name: {
                "number": each.number,
                "labelled": int(np.count_nonzero(lesson.marked[:, at])),
                "predicted": largest[each.name],
                "area": float(np.mean([p.areas[each.name] for p in predictions])),
            }
            for at, each in enumerate(lesson.legend)
        },
        "estimate": _scores(lesson.held_out, outcome.lessons),
    }
    if outcome.test and (test := _scores(outcome.test, outcome.tests)):
        summary["test"] = test
    return summary


def _scores(found: RegionTest, each_encoder: Mapping[Kept, Examined]) -> dict[str, Any] | None:
    if found.quality is None or found.baseline.quality is None:
        return None
    return {
        "images": len(found.overlap.confusions),
        "mean_iou": found.quality.value,
        "interval": found.quality.interval,
        "iou": dict(zip(found.classes, found.overlap.ious, strict=True)),
        "pixel_accuracy": found.overlap.pixel_accuracy,
        **by_encoder(each_encoder, "mean_iou"),
        "baseline_mean_iou": found.baseline.quality.value,
        "guessing_mean_iou": found.overlap.by_guessing,
    }


def cannot_tell(summary: Summary) -> bool:
    scores = summary.get("test") or summary["estimate"]
    return bool(scores and scores["mean_iou"] < scores["guessing_mean_iou"] + _ABOVE_GUESSING)


def verdict_text(outcome: RegionOutcome, summary: Summary) -> str:
    classes, estimate = summary["classes"], summary["estimate"]
    if estimate is None:
        said = ["How well it does is unknown: that takes two marked images with two classes each."]
    else:
        said = [f"On {estimate['images']:,} marked images, each held out whole, {_told(estimate)}"]
        if once := [
            n for n, iou in estimate["iou"].items() if iou is None and classes[n]["labelled"]
        ]:
            said.append(f"That leaves out {listed_briefly(once)}, which only one image shows.")
        if outcome.lesson.marked[:, UNMARKED].mean() > _SPARSE:
            said.append(
                "Only marked pixels count, and strokes avoid the edges, so whole images will score "
                "lower."
            )
        elif estimate["images"] < 10:
            said.append("Images unlike the marked ones will score lower.")
    if cannot_tell(summary):
        said.append("That is no better than guessing. Check that each mask belongs to its image.")
    if never := [name for name, each in classes.items() if not each["labelled"]]:
        said.append(f"Nothing is marked as {listed_briefly(never)}, so nothing will be called so.")
    return " ".join([*said, outcome.encoders_text("mean IoU")]).strip()


def _told(scores: dict[str, Any]) -> str:
    ious = sorted((iou, name) for name, iou in scores["iou"].items() if iou is not None)
    low, high = scores["interval"]
    return (
        f"the mean IoU is {scores['mean_iou']:.0%} (probably {low:.0%} to {high:.0%}): "
        f"{listed_briefly([f'{name} ({iou:.0%})' for iou, name in ious])}. Logistic regression on "
        f"the encoder's patches gets {scores['baseline_mean_iou']:.0%}."
    )


def test_lines(summary: Summary) -> list[str]:
    test = summary.get("test")
    return [f"On {test['images']:,} test images, {_told(test)}"] if test else []
