"""The charts: training curves, trade-offs, a confusion matrix, and scores beside a threshold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from twinlens.model.decisions.audit import Judged
from twinlens.model.decisions.confidence import wilson
from twinlens.model.spaces.features import sample_positions
from twinlens.questions.shared.evidence import Evidence

_MOST_CURVES = 12
_FIRST = "knn_accuracy", "loss", "effective_rank", "output_std"  # of the curves
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 322, 10, 158  # of a plot, in a chart of 340 by 196 px
_MOST_POINTS = 200
_FEWEST_LEFT = 10  # images, below which an error rate is noise
_FEWEST_OF_CLASS, _MOST_PLOTS = 3, 48
_MOST_CLASSES, _SHADES = 20, 5  # of a confusion matrix
_MOST_DOTS = 600  # in a row of scores
_QUARTERS = {share: f"{share:.0%}" for share in (0, 0.25, 0.5, 0.75, 1)}


Point = tuple[float, float]


@dataclass(frozen=True)
class Plot:
    """`x` and `y` take its values to pixels."""

    x_title: str
    y_title: str
    x_ticks: Mapping[float, str]
    y_ticks: Mapping[float, str]  # from end to end
    line: Sequence[Point]
    mark: Point | None  # where the model stands
    limit: Sequence[Point] = ()  # what was asked
    band: Sequence[Point] = ()
    x_end: float = 1

    def x(self, value: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * float(value / self.x_end), 1)

    def y(self, value: float) -> float:
        ends = min(self.y_ticks), max(self.y_ticks)
        return round(float(np.interp(value, ends, (_BOTTOM, _TOP))), 1)


@dataclass(frozen=True)
class Curve:
    name: str  # in metrics.jsonl
    first: str
    last: str
    plot: Plot


def draw_curves(records: Sequence[Mapping[str, Any]]) -> list[Curve]:
    """One for each quantity in the lines of metrics.jsonl."""
    logged = dict.fromkeys([*_FIRST, *(name for record in records for name in record)])
    names = [name for name in logged if name not in ("step", "epoch")]
    curves = []
    for name in names:
        pairs = [(r["step"], r[name]) for r in records if isinstance(r.get(name), int | float)]
        if pairs := [pair for pair in pairs if math.isfinite(pair[1])]:
            curves.append(_curve(name, np.array(pairs, np.float64)))
    return curves[:_MOST_CURVES]


def draw_tuning_curves(records: Sequence[Mapping[str, Any]]) -> list[Curve]:
    """A classifier's outputs are meant to gather, so their spread says nothing."""
    return [each for each in draw_curves(records) if each.name in ("loss", "lr")]


def _curve(name: str, pairs: np.ndarray) -> Curve:
    spell = "{:.1%}".format if name == "knn_accuracy" else "{:.3g}".format
    first, last = spell(pairs[0, 1]), spell(pairs[-1, 1])
    if len(pairs) > _MOST_POINTS + 2:
        means = [part.mean(axis=0) for part in np.array_split(pairs[1:-1], _MOST_POINTS)]
        pairs = np.array([pairs[0], *means, pairs[-1]])
    steps, values = pairs.T
    # Collapse is a fall towards 0, which an axis that starts higher would fake.
    from_zero = name in ("effective_rank", "output_std", "me_max", "lr")
    levels = round_levels(min(values.min(), 0.0) if from_zero else values.min(), values.max())
    end = max(steps[-1], 1)
    x_ticks = {at: f"{at:,.0f}" for at in round_levels(0, end) if at <= end and at == round(at)}
    y_ticks = {at: f"{100 * at:.4g}%" if name == "knn_accuracy" else f"{at:.4g}" for at in levels}
    plot = Plot("step", "", x_ticks, y_ticks, pairs.tolist(), tuple(pairs[-1]), x_end=end)
    return Curve(name, first, last, plot)


def round_levels(low: float, high: float) -> list[float]:
    """A few multiples of 1, 2 or 5 times a power of ten that enclose the range."""
    if high - low <= 4e-3 * abs(high):
        slack = 2e-3 * abs(high) or 1.0
        low, high = low - slack * (low != 0), high + slack
    power = 10.0 ** math.floor(math.log10((high - low) / 4))
    stride = next(power * m for m in (1, 2, 5, 10) if (high - low) / (power * m) <= 4 + 1e-9)
    multiples = range(math.floor(low / stride + 1e-9), math.ceil(high / stride - 1e-9) + 1)
    return [multiple * stride for multiple in multiples]


def error_against_review(judged: Judged, below: float | None, asked: float | None) -> Plot:
    """The least sure images are reviewed first. `below` is the model's own cut."""
    order, count = np.argsort(-judged.confidence, kind="stable"), len(judged.confidence)
    left = np.arange(1, count + 1)
    errors = np.cumsum(~judged.right[order]) / left
    shown = _thinned(left[min(_FEWEST_LEFT, count) - 1 :]) - 1
    lows, highs = np.array([wilson(errors[at], at + 1) for at in shown]).T
    levels = round_levels(0, min(max(1.3 * errors[shown].max(), highs[-1], 1.3 * (asked or 0)), 1))
    reviewed, kept = 1 - left / count, int((judged.confidence >= (below or 0)).sum())
    upper, line, lower = (
        [*zip(reviewed[shown], e, strict=True)] for e in (highs, errors[shown], lows)
    )
    return Plot(
        "share reviewed, the least sure first",
        "wrong among the rest",
        _QUARTERS,
        {level: f"{100 * level:.3g}%" for level in levels},
        line,
        (1 - kept / count, errors[kept - 1] if kept else 0),
        [(0, asked), (1, asked)] if asked else [],
        upper + lower[::-1],
    )


def precision_against_recall(judged: Judged, kind: int, asked: float | None) -> Plot:
    """As the class is given to ever less likely images."""
    truth, said = judged.truth[:, kind], judged.said[:, kind]
    hits = np.cumsum(truth[np.argsort(-judged.leads[:, kind], kind="stable")])
    # Each image of the class, and the one before it, where the precision has sunk furthest.
    steps = np.flatnonzero(np.diff(hits, prepend=0))
    shown = _thinned(np.union1d(steps, (steps - 1).clip(0)))
    line = [(0, hits[0]), *((hits[at] / hits[-1], hits[at] / (at + 1)) for at in shown)]
    mark = (said[truth].mean(), truth[said].mean()) if said.any() else None
    limit = [(asked, 1.0), (asked, 0.0)] if asked else []
    titles = "recall: share of it that is found", "precision"
    return Plot(*titles, _QUARTERS, _QUARTERS, line, mark, limit)


def class_plots(evidence: Evidence, asked: dict[str, float]) -> list[tuple[str, int, Plot]]:
    """With each class's name and size. Those with a promise come first, and then the weakest."""
    judged, names = evidence.judged, evidence.classes
    sizes = judged.truth.sum(axis=0)
    overlaps = (judged.truth & judged.said).sum(axis=0) / (sizes + judged.said.sum(axis=0)).clip(1)
    kinds = np.flatnonzero(sizes >= _FEWEST_OF_CLASS).tolist()
    kinds.sort(key=lambda kind: (names[kind] not in asked, overlaps[kind]))
    return [
        (names[k], int(sizes[k]), precision_against_recall(judged, k, asked.get(names[k])))
        for k in kinds[:_MOST_PLOTS]
    ]


def _thinned(values: np.ndarray) -> np.ndarray:
    return np.union1d(values[sample_positions(len(values), _MOST_POINTS)], values[[0, -1]])


@dataclass(frozen=True)
class ConfusionRow:
    name: str
    cells: list[tuple[int, int]]  # the count, and its shade from 0 to 5 by its share of the row
    recall: float | None


def draw_confusion(counts: np.ndarray, classes: Sequence[str]) -> list[ConfusionRow]:
    """`counts` is true against predicted. Of many classes, those in the most mistakes are shown,
    and each row's last cell counts the others together."""
    totals, wrong = counts.sum(axis=1), counts - np.diag(np.diag(counts))
    involved = wrong.sum(axis=0) + wrong.sum(axis=1)
    shown = np.sort(np.argsort(-involved, kind="stable")[:_MOST_CLASSES])
    rows = []
    for kind in shown:
        total, own = int(totals[kind]), counts[kind, shown].tolist()
        own += [total - sum(own)] if len(shown) < len(classes) else []
        cells = [(count, math.ceil(_SHADES * count / max(total, 1))) for count in own]
        recall = counts[kind, kind] / total if total else None
        rows.append(ConfusionRow(classes[kind], cells, recall))
    return rows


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
