"""The exhibits that are charts: trade-offs, a confusion matrix, and scores beside a threshold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from twinlens.model.decisions.audit import Judged
from twinlens.model.decisions.confidence import wilson
from twinlens.model.spaces.features import sample_positions
from twinlens.pages.report.curves import round_levels
from twinlens.questions.shared.evidence import Evidence

_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 322, 10, 158  # of a plot, in a chart of 340 by 196 px
_MOST_POINTS = 150
_FEWEST_LEFT = 10  # images, below which an error rate is noise
_FEWEST_OF_CLASS, _MOST_PLOTS = 3, 48
_MOST_CLASSES, _SHADES = 20, 5  # of a confusion matrix
_MOST_DOTS = 600  # in a row of scores

Point = tuple[float, float]


@dataclass(frozen=True)
class Plot:
    x_title: str
    y_title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    line: list[Point]
    band: list[Point]
    mark: Point | None  # where the model stands
    limit: str | None  # the path of what was asked


def error_against_review(judged: Judged, below: float | None, asked: float | None) -> Plot:
    """The least sure images are reviewed first. `below` is the model's own cut."""
    order, count = np.argsort(-judged.confidence, kind="stable"), len(judged.confidence)
    left = np.arange(1, count + 1)
    errors = np.cumsum(~judged.right[order]) / left
    shown = _thinned(left[min(_FEWEST_LEFT, count) - 1 :]) - 1
    lows, highs = np.array([wilson(errors[at], at + 1) for at in shown]).T
    levels = round_levels(0, min(max(1.3 * errors[shown].max(), highs[-1], 1.3 * (asked or 0)), 1))
    reviewed, kept = 1 - left / count, int((judged.confidence >= (below or 0)).sum())
    band = np.r_[reviewed[shown], reviewed[shown][::-1]], np.r_[highs, lows[::-1]]
    limit = asked and f"M{_LEFT} {_placed([0], [asked], levels[-1])[0][1]}H{_RIGHT}"
    return Plot(
        "share reviewed, the least sure first",
        "wrong among the rest",
        *_ticks(levels),
        _placed(reviewed[shown], errors[shown], levels[-1]),
        _placed(*band, levels[-1]),
        _placed([1 - kept / count], [errors[kept - 1] if kept else 0], levels[-1])[0],
        limit or None,
    )


def precision_against_recall(judged: Judged, kind: int, asked: float | None) -> Plot:
    """As the class is given to ever less likely images."""
    truth, said = judged.truth[:, kind], judged.said[:, kind]
    hits = np.cumsum(truth[np.argsort(-judged.leads[:, kind], kind="stable")])
    # Each image of the class, and the one before it, where the precision has sunk furthest.
    steps = np.flatnonzero(np.diff(hits, prepend=0))
    shown = _thinned(np.union1d(steps, (steps - 1).clip(0)))
    found = (truth & said).sum()
    limit = asked and f"M{_placed([asked], [0])[0][0]} {_TOP}V{_BOTTOM}"
    return Plot(
        "recall: share of it that is found",
        "precision",
        *_ticks([0, 0.25, 0.5, 0.75, 1]),
        _placed(np.r_[0, hits[shown] / hits[-1]], np.r_[hits[0], hits[shown] / (shown + 1)]),
        [],
        _placed([found / hits[-1]], [found / said.sum()])[0] if said.any() else None,
        limit or None,
    )


@dataclass(frozen=True)
class ClassPlot:
    name: str
    images: int
    recall: float
    precision: float | None
    plot: Plot


def class_plots(evidence: Evidence, asked: dict[str, float]) -> list[ClassPlot]:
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


def _thinned(values: np.ndarray) -> np.ndarray:
    return np.union1d(values[sample_positions(len(values), _MOST_POINTS)], values[[0, -1]])


def _placed(
    across: np.ndarray | list[float], up: np.ndarray | list[float], top: float = 1
) -> list[Point]:
    x, y = np.interp(across, (0, 1), (_LEFT, _RIGHT)), np.interp(up, (0, top), (_BOTTOM, _TOP))
    return list(zip(*np.round([x, y], 1).tolist(), strict=True))


def _ticks(levels: list[float]) -> tuple[list[tuple[float, str]], list[tuple[float, str]]]:
    quarters = [0, 0.25, 0.5, 0.75, 1]
    return (
        [(_placed([share], [0])[0][0], f"{share:.0%}") for share in quarters],
        [(_placed([0], [level], levels[-1])[0][1], f"{100 * level:.3g}%") for level in levels],
    )


@dataclass(frozen=True)
class ConfusionRow:
    name: str
    cells: list[tuple[int, int]]  # the count, and its shade from 0 to 5 by its share of the row
    recall: float | None


@dataclass(frozen=True)
class ConfusionTable:
    rows: list[ConfusionRow]
    left_out: int
    """Classes without a row. If there are any, each row's last cell counts them together."""


def draw_confusion(counts: np.ndarray, classes: Sequence[str]) -> ConfusionTable:
    """`counts` is true against predicted. Of many classes, those in the most mistakes are shown."""
    totals, wrong = counts.sum(axis=1), counts - np.diag(np.diag(counts))
    involved = wrong.sum(axis=0) + wrong.sum(axis=1)
    shown = np.sort(np.argsort(-involved, kind="stable")[:_MOST_CLASSES])
    left_out, rows = len(classes) - len(shown), []
    for kind in shown:
        total, own = int(totals[kind]), counts[kind, shown].tolist()
        own += [total - sum(own)] if left_out else []
        cells = [(count, math.ceil(_SHADES * count / max(total, 1))) for count in own]
        rows.append(
            ConfusionRow(classes[kind], cells, counts[kind, kind] / total if total else None)
        )
    return ConfusionTable(rows, left_out)


@dataclass(frozen=True)
class ScoreChart:
    """Places are shares of the width, on a logarithmic scale."""

    rows: dict[str, list[tuple[float, float, bool]]]  # each dot's place, its jitter, and if beyond
    threshold: float
    ticks: list[tuple[float, str]]


def draw_scores(rows: Mapping[str, np.ndarray], threshold: float) -> ScoreChart:
    every = np.concatenate([*rows.values(), [threshold]])
    # A copy of a good image scores next to nothing, and would squeeze the rest.
    ends = np.log([max(every.min(), threshold / 20) / 1.1, every.max() * 1.1])

    def place(score: float) -> float:
        return round(float(np.interp(np.log(score), ends, [0, 1])), 4)

    jitter = np.random.default_rng(0).uniform(-1, 1, _MOST_DOTS).round(2).tolist()
    dots = {
        name: [
            (place(score), shift, bool(score > threshold))
            for score, shift in zip(
                scores[sample_positions(len(scores), _MOST_DOTS)], jitter, strict=False
            )
        ]
        for name, scores in rows.items()
    }
    ticks = [float(f"{tick:.2g}") for tick in np.exp(np.linspace(ends[0], ends[1], 8)[1:-1])]
    return ScoreChart(dots, place(threshold), [(place(tick), f"{tick:g}") for tick in ticks])
