"""The trade-offs that the decisions choose from, as points on a chart of 340 by 196 px."""

from dataclasses import dataclass

import numpy as np

from twinlens.model.decisions.audit import Judged
from twinlens.model.decisions.confidence import wilson
from twinlens.model.spaces.features import sample_positions
from twinlens.pages.report.curves import round_levels

_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 322, 10, 158
_MOST_POINTS = 150
_FEWEST_LEFT = 10  # images, below which an error rate is noise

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
