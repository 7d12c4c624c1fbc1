"""The training curves as small charts, each with a line on how to read it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 322, 10, 130  # of the plot, in a chart of 340 by 168
_MOST_POINTS = 240
_MOST_CURVES = 12
_READINGS = {
    "knn_accuracy": (
        "kNN accuracy",
        "How often a test image's nearest labelled images have its class. This is the curve "
        "that says whether training helps: it should rise.",
    ),
    "loss": (
        "Loss",
        "How much the views of one image disagree. It should fall and level off, but a fall "
        "alone does not prove that the encoder got better.",
    ),
    "effective_rank": (
        "Effective rank",
        "In how many independent ways the outputs differ. It may sink as images gather into "
        "groups. Near 1 or 2, the encoder has collapsed and no longer tells them apart.",
    ),
    "output_std": (
        "Output spread",
        "How far apart different images stay. A slide towards 0 means that every image gets "
        "the same answer.",
    ),
    "cross_entropy": (
        "Cross-entropy",
        "The part of the loss that asks a partial view to pick the same prototype as the whole "
        "one. Lower is better.",
    ),
    "me_max": (
        "Prototype imbalance",
        "The ME-MAX part of the loss. It is 0 when all prototypes are used alike, and climbs "
        "if a few take all the images.",
    ),
    "prior_divergence": (
        "Gap to the prior",
        "How far the use of the prototypes is from the long-tailed shares that were asked for. "
        "Lower is better.",
    ),
    "lr": (
        "Learning rate",
        "How large each update is. It follows a plan made in advance, and often explains a bend "
        "in the other curves.",
    ),
}
_LOSS_WITH_LABELS = (
    "How far the answers for one batch are from its labels and guesses. It jumps about, since "
    "a batch is small. Only the verdict says whether the encoder got better."
)


@dataclass(frozen=True)
class Curve:
    title: str
    reading: str
    first: str
    last: str
    points: list[tuple[float, float]]  # in pixels
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def draw_curves(records: Sequence[Mapping[str, Any]]) -> list[Curve]:
    """One for each quantity in the lines of metrics.jsonl."""
    logged = dict.fromkeys(name for record in records for name in record)
    names = [name for name in _READINGS | logged if name not in ("step", "epoch")]
    curves = []
    for name in names:
        pairs = [(r["step"], r[name]) for r in records if isinstance(r.get(name), int | float)]
        if pairs := [pair for pair in pairs if math.isfinite(pair[1])]:
            curves.append(_curve(name, np.array(pairs, np.float64)))
    return curves[:_MOST_CURVES]


def draw_tuning_curves(records: Sequence[Mapping[str, Any]]) -> list[Curve]:
    """A classifier's outputs are meant to gather, so their spread says nothing."""
    shown = [{name: each.get(name) for name in ("step", "loss", "lr")} for each in records]
    return [
        replace(each, reading=_LOSS_WITH_LABELS) if each.title == _READINGS["loss"][0] else each
        for each in draw_curves(shown)
    ]


def _curve(name: str, pairs: np.ndarray) -> Curve:
    title, reading = _READINGS.get(name, (name, "Logged by the method."))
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
    marks = [step for step in round_levels(0, end) if step <= end and step == round(step)]

    def across(step: float) -> float:
        return round(float(_LEFT + (_RIGHT - _LEFT) * step / end), 1)

    def up(value: float) -> float:
        return round(float(np.interp(value, (levels[0], levels[-1]), (_BOTTOM, _TOP))), 1)

    def level(value: float) -> str:
        return f"{100 * value:.4g}%" if name == "knn_accuracy" else f"{value:.4g}"

    return Curve(
        *(title, reading, first, last),
        [(across(step), up(value)) for step, value in pairs],
        [(across(step), f"{step:,.0f}") for step in marks],
        [(up(value), level(value)) for value in levels],
    )


def round_levels(low: float, high: float) -> list[float]:
    """A few multiples of 1, 2 or 5 times a power of ten that enclose the range."""
    if high - low <= 4e-3 * abs(high):
        slack = 2e-3 * abs(high) or 1.0
        low, high = low - slack * (low != 0), high + slack
    power = 10.0 ** math.floor(math.log10((high - low) / 4))
    stride = next(power * m for m in (1, 2, 5, 10) if (high - low) / (power * m) <= 4 + 1e-9)
    multiples = range(math.floor(low / stride + 1e-9), math.ceil(high / stride - 1e-9) + 1)
    return [multiple * stride for multiple in multiples]
