"""The report's sections on mistakes and decisions."""

from dataclasses import dataclass

import numpy as np

from twinlens.data.datasets.sources import ImageRef
from twinlens.model.head import Head
from twinlens.pages.report.page import Sections
from twinlens.questions.shared.audits.evidence import IMAGES_OF, Evidence
from twinlens.questions.shared.audits.plots import (
    Plot,
    error_against_review,
    precision_against_recall,
)
from twinlens.questions.shared.audits.words import decision_sentences
from twinlens.runs.summary import Summary

_SHOWN_MISTAKES = 24
_FEWEST_IMAGES, _FEWEST_OF_CLASS = 20, 3  # for a plot
_MOST_PLOTS, _MOST_SHARES = 48, 200


@dataclass(frozen=True)
class Mistake:
    position: int
    given: str
    said: str


@dataclass(frozen=True)
class ClassPlot:
    name: str
    images: int
    recall: float
    precision: float | None
    plot: Plot


def mistakes_section(evidence: Evidence | None, first: int) -> tuple[Sections, list[ImageRef]]:
    """With the images that it shows, the surest mistakes, whose positions begin at `first`."""
    if evidence is None or evidence.judged.right.all():
        return Sections({}, {}), []
    judged, names = evidence.judged, np.array(evidence.classes, object)
    wrong = np.flatnonzero(~judged.right)
    wrong = wrong[np.argsort(-judged.confidence[wrong], kind="stable")][:_SHOWN_MISTAKES]

    def spelled(marks: np.ndarray) -> str:
        return ", ".join(names[marks]) or "no tag"

    shown = [
        Mistake(position, spelled(judged.truth[at]), spelled(judged.said[at]))
        for position, at in enumerate(wrong.tolist(), first)
    ]
    values = {"shown_mistakes": shown, "evidence_images": IMAGES_OF[evidence.source]}
    return (
        Sections({"mistakes": "Mistakes"}, values, [__package__]),
        [evidence.images[at] for at in wrong.tolist()],
    )


def decisions_section(evidence: Evidence | None, head: Head, summary: Summary) -> Sections:
    asked, classes, review, plots = summary.get("decisions", {}), summary["classes"], None, []
    if evidence and len(evidence.judged.right) >= _FEWEST_IMAGES:
        # Held-out labels have another scale of confidence, but then nothing was promised.
        below, most = head.decisions.rule.review_below, asked.get("max_error", {}).get("asked")
        review = error_against_review(evidence.judged, below, most)
        plots = _class_plots(evidence, {n: r["asked"] for n, r in asked.get("recall", {}).items()})
    largest = sorted(classes, key=lambda n: (-(classes[n]["share"] or 0), -classes[n]["predicted"]))
    values = {
        "promises": decision_sentences(summary),
        "evidence_images": evidence and IMAGES_OF[evidence.source],
        "review_plot": review,
        "class_plots": plots,
        "share_rows": {name: classes[name] for name in largest[:_MOST_SHARES]},
    }
    return Sections({"decisions": "Decisions"}, values, [__package__])


def _class_plots(evidence: Evidence, asked: dict[str, float]) -> list[ClassPlot]:
    """Those with a promise first, and then the weakest."""
    judged, names = evidence.judged, evidence.classes
    truth, said, hits = (
        e.sum(axis=0) for e in (judged.truth, judged.said, judged.truth & judged.said)
    )
    kinds = sorted(
        np.flatnonzero(truth >= _FEWEST_OF_CLASS).tolist(),
        key=lambda kind: (names[kind] not in asked, hits[kind] / (truth[kind] + said[kind])),
    )
    return [
        ClassPlot(
            names[kind],
            int(truth[kind]),
            hits[kind] / truth[kind],
            hits[kind] / said[kind] if said[kind] else None,
            precision_against_recall(judged, kind, asked.get(names[kind])),
        )
        for kind in kinds[:_MOST_PLOTS]
    ]
