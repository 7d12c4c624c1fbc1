"""The top of the report: how good it is, what it gets wrong, and what to do next."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from twinlens.runs.summary import Summary


@dataclass(frozen=True)
class Figure:
    name: str
    value: str
    note: str


@dataclass(frozen=True)
class Step:
    text: str
    command: str | None = None
    section: str | None = None  # of the page


@dataclass(frozen=True)
class Overview:
    headline: str
    alarming: bool
    figures: list[Figure]
    quality: list[str]
    mistakes: list[Step]
    steps: list[Step]


def unlabelled_overview(summary: Summary, run: Path) -> Overview:
    quoted = shlex.quote(str(run))
    steps = [
        Step("Label a few images of each class in the browser.", f"twinlens label {quoted}"),
        Step(
            "Or bring labels in a table with the columns path and label.",
            f"twinlens refit {quoted} --labels LABELS",
        ),
    ]
    headline = f"{summary['images']:,} images are ready to be labelled."
    quality = ["Unknown. Without labels there are no answers to judge, and no baseline."]
    mistakes = [Step("Nothing yet. See whether similar images are grouped well.", section="groups")]
    return Overview(headline, False, [_images(summary)], quality, mistakes, steps)


def pretrain_overview(summary: Summary, run: Path) -> Overview:
    quoted, figures = shlex.quote(str(run)), []
    headline = f"An encoder trained on {summary['images']:,} images."
    steps = [
        Step(
            "Measure it on labelled images.",
            f"twinlens evaluate {quoted} --train LABELS --test LABELS",
        ),
        Step(
            "Build a classifier on it from a few labels.",
            f"twinlens fit IMAGES --encoder {quoted} --labels LABELS --out NEW",
        ),
    ]
    if not summary["steps"]:
        headline = "The encoder is saved as it started."
    if summary["collapse"]:
        headline = "Training collapsed, so this encoder is unlikely to be of use."
        steps.insert(0, Step("See when the outputs collapsed.", section="curves"))
    if knn := summary.get("knn"):
        note = f"{knn['start_accuracy']:.1%} before training"
        figures.append(Figure("Nearest-neighbour accuracy", f"{knn['accuracy']:.1%}", note))
    figures.append(_images(summary))
    quality = [summary["verdict"]["text"]]
    return Overview(headline, bool(summary["collapse"]), figures, quality, [], steps)


def _images(summary: Summary) -> Figure:
    skipped = f"{summary['skipped']:,} skipped" if summary["skipped"] else "none skipped"
    return Figure("Images", f"{summary['images']:,}", skipped)
