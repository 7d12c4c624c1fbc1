"""From a question's exhibits to the report's sections, each by its type."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from twinlens.data.datasets.sources import ImageRef
from twinlens.pages import wording
from twinlens.pages.report import plots
from twinlens.questions.results import (
    ClassGalleries,
    Confusion,
    Exhibit,
    Overlays,
    ScoreRows,
    TradeOffs,
    WorthALook,
)
from twinlens.questions.scorecard import RECALL, Basis, Scorecard
from twinlens.questions.shared.evidence import Evidence

_SHOWN_MISTAKES = 24
_FEWEST_TO_PLOT = 20  # images
_MOST_SHARES = 200


@dataclass(frozen=True)
class Section:
    id: str
    title: str  # in the menu
    template: str
    values: Mapping[str, object]  # which the template has as `own`


def sections_of(
    exhibits: Sequence[Exhibit], card: Scorecard, images: list[ImageRef]
) -> Iterator[Section]:
    """`images` are the points'. Those that a section shows beside them are appended."""
    for exhibit in exhibits:
        values = vars(exhibit)
        match exhibit:
            case TradeOffs(evidence, review_below):
                if evidence and evidence.images and not evidence.judged.right.all():
                    yield Section("mistakes", "Mistakes", "mistakes", _mistakes(evidence, images))
                yield Section(
                    "decisions", "Decisions", "decisions", _decisions(card, evidence, review_below)
                )
            case WorthALook():
                yield Section("findings", "Worth a look", "findings", values)
            case Confusion(classes, counts):
                measures = [each for each in card.measured(Basis.TEST) if each.metric.name]
                table = plots.draw_confusion(counts, classes)
                yield Section("test", "Test", "test", {"confusion": table, "measures": measures})
            case ClassGalleries(title):
                yield Section(
                    title.lower(), title, "classes", values | {"recall": card.stated(RECALL)}
                )
            case Overlays(caption, table=metric):
                values = values | {"measure": metric and card.stated(metric)}
                yield Section(caption.name.lower(), caption.name, "overlays", values)
            case ScoreRows(caption, rows, threshold):
                chart = plots.draw_scores({k: v for k, v in rows.items() if len(v)}, threshold)
                yield Section(
                    caption.name.lower(), caption.name, "scores", values | {"chart": chart}
                )


def _mistakes(evidence: Evidence, images: list[ImageRef]) -> dict[str, object]:
    """The surest, each with its position, its label and the answer."""
    judged, names = evidence.judged, np.array(evidence.classes, object)
    wrong = np.flatnonzero(~judged.right)
    shown = []
    for at in wrong[np.argsort(-judged.confidence[wrong], kind="stable")][:_SHOWN_MISTAKES]:
        given, said = (", ".join(names[e[at]]) or "no tag" for e in (judged.truth, judged.said))
        shown.append((len(images), given, said))
        images.append(evidence.images[at])
    return {"shown": shown}


def _decisions(
    card: Scorecard, evidence: Evidence | None, below: float | None
) -> dict[str, object]:
    review, by_class = None, []
    if evidence and len(evidence.judged.right) >= _FEWEST_TO_PLOT:
        # Held-out labels have another scale of confidence, but then nothing was promised.
        most = card.max_error.asked if card.max_error else None
        review = plots.error_against_review(evidence.judged, below, most)
        by_class = plots.class_plots(evidence, {n: each.asked for n, each in card.recall.items()})
    largest = sorted(card.classes.items(), key=lambda e: (-(e[1].share or 0), -e[1].predicted))
    return {
        "promises": [" ".join(each) for each in wording.promises_of(card)],
        "review_plot": review,
        "class_plots": by_class,
        "shares": dict(largest[:_MOST_SHARES]),
    }
