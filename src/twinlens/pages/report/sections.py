"""The report's sections: a question's exhibits, each by its type, and groups of like images."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from twinlens.data.datasets.sources import ImageRef
from twinlens.model.spaces.space import k_means, unit
from twinlens.pages.promises import promises_of
from twinlens.pages.report import plots
from twinlens.pages.report.maps import Mark
from twinlens.questions.results import (
    ClassGalleries,
    Confusion,
    Exhibit,
    Overlays,
    ScoreRows,
    TradeOffs,
    WorthALook,
    most_typical,
)
from twinlens.questions.scorecard import RECALL, Basis, Scorecard
from twinlens.questions.shared.evidence import Evidence

_MOST_GROUPS, _GROUP_EXAMPLES = 10, 12
_MOST_PROTOTYPES, _PROTOTYPE_EXAMPLES = 64, 4
_SHOWN_MISTAKES = 24
_FEWEST_TO_PLOT = 20  # images
_MOST_SHARES = 200


@dataclass(frozen=True)
class Group:
    name: str
    share: float  # of the images
    examples: list[int]


@dataclass(frozen=True)
class Prototypes:
    count: int
    used: int
    sampled: int  # images
    largest: list[Group]  # named after their commonest class, if there are classes


def collected_by_prototypes(
    scores: np.ndarray, positions: np.ndarray, labels: Sequence[str] | None = None
) -> Prototypes:
    """`scores` (n, prototypes) and `labels` belong to the images at `positions`."""
    scores = unit(np.nan_to_num(scores.astype(np.float64), posinf=0, neginf=0))
    chosen = scores.argmax(axis=1)
    sizes = np.bincount(chosen)
    used, largest = int(np.count_nonzero(sizes)), []
    for prototype in np.argsort(-sizes, kind="stable")[: min(used, _MOST_PROTOTYPES)]:
        own, name = np.flatnonzero(chosen == prototype), ""
        if labels is not None:
            label, count = Counter(labels[int(at)] for at in own).most_common(1)[0]
            name = f"{count / len(own):.0%} {label}"
        best = own[np.argsort(-scores[own, prototype])[:_PROTOTYPE_EXAMPLES]]
        largest.append(Group(name, len(own) / len(chosen), positions[best].tolist()))
    return Prototypes(scores.shape[1], used, len(chosen), largest)


@dataclass(frozen=True)
class Section:
    title: str  # in the menu
    template: str
    values: Mapping[str, object]  # which the template has as `own`

    @property
    def id(self) -> str:
        return self.template if " " in self.title else self.title.lower()


def sections_of(
    exhibits: Sequence[Exhibit], card: Scorecard, images: list[ImageRef]
) -> Iterator[Section]:
    """`images` are the points'. Those that a section shows beside them are appended."""
    for exhibit in exhibits:
        values = vars(exhibit)
        match exhibit:
            case TradeOffs(evidence, review_below):
                if evidence and evidence.images and not evidence.judged.right.all():
                    yield Section("Mistakes", "mistakes", _mistakes(evidence, images))
                yield Section("Decisions", "decisions", _decisions(card, evidence, review_below))
            case WorthALook():
                yield Section("Worth a look", "findings", values)
            case Confusion(classes, counts):
                measures = [each for each in card.measured(Basis.TEST) if each.metric.name]
                rows = plots.draw_confusion(counts, classes)
                yield Section("Test", "test", values | {"rows": rows, "measures": measures})
            case ClassGalleries(title):
                yield Section(title, "classes", values | {"recall": card.stated(RECALL)})
            case Overlays(caption, table=metric):
                values = values | {"measure": metric and card.stated(metric)}
                yield Section(caption.name, "overlays", values)
            case ScoreRows(caption, scores, threshold):
                chart = plots.draw_scores({k: v for k, v in scores.items() if len(v)}, threshold)
                yield Section(caption.name, "scores", values | {"chart": chart})


def grouped(points: np.ndarray, positions: np.ndarray) -> tuple[Section, list[str], list[Mark]]:
    """Where no question has been asked, clusters stand in for classes, the largest first."""
    found = k_means(points, min(_MOST_GROUPS, max(len(points) // 8, 1)))[1]
    sizes = np.bincount(found)
    order, groups = np.argsort(-sizes, kind="stable"), []
    for number, cluster in enumerate(order[: np.count_nonzero(sizes)], 1):
        typical = most_typical(points, np.flatnonzero(found == cluster))[:_GROUP_EXAMPLES]
        share = sizes[cluster] / len(points)
        groups.append(Group(f"Group {number}", share, positions[typical].tolist()))
    kinds = np.argsort(order)[found].tolist()
    marks = [Mark(at, kind, "") for at, kind in zip(positions.tolist(), kinds, strict=True)]
    return Section("Groups", "groups", {"groups": groups}), [each.name for each in groups], marks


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
        "promises": [" ".join(each) for each in promises_of(card)],
        "review_plot": review,
        "class_plots": by_class,
        "shares": dict(largest[:_MOST_SHARES]),
    }
