"""Keeping a rare class rare.

Labels are seldom a random sample, so their counts say nothing of a class's size. Their standing
does: if a class had 200 images, its held-out labels would not all be among its 12 likeliest.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import scipy

from twinlens.model.classify.estimate import margins
from twinlens.model.classify.label_index import LabelIndex

_FEWEST_LABELS = 3
_COUNTED = (0.75, 1)  # of a class's labels, the best placed; the others may be odd or wrong
_RARE = 0.5  # of an even share; to cut a larger class by mistake would cost too much
_RISK = 0.02  # that a class is larger than its bound
# People label clear examples, which stand high in a large class too. So the bound also takes in
# every image whose margin is at least this share of theirs.
_NEARLY_AS_CLEAR = 0.5


def standings(sample: np.ndarray, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For held-out labels with `scores`, the share of a `sample` of the images' scores that belong
    to the label's class as clearly as it does, and nearly as clearly: (labels, 2)."""
    own, found = margins(scores, targets), np.empty((len(targets), 2))
    leads = _leads(sample)
    for target in np.unique(targets):
        ranked = np.sort(leads[:, target])
        mine = own[targets == target]
        limits = np.c_[mine, np.minimum(mine, _NEARLY_AS_CLEAR * mine)]
        found[targets == target] = len(ranked) + 1 - np.searchsorted(ranked, limits)
    return found / len(sample)


def largest_shares(held_out: LabelIndex, stood: np.ndarray) -> dict[str, float]:
    """An upper bound on the share of each class whose labels show it to be rare."""
    bounds = {}
    for target, name in enumerate(held_out.classes):
        own = held_out.targets == target
        if (count := len(np.unique(held_out.groups[own]))) >= _FEWEST_LABELS:
            places = {math.ceil(share * count) for share in _COUNTED}
            bound = min(_bound(stood[own], place, count) for place in places)
            if bound < _RARE / len(held_out.classes):
                bounds[name] = bound
    return bounds


def _bound(stood: np.ndarray, place: int, count: int) -> float:
    as_clear, nearly = np.quantile(stood, place / count, axis=0, method="inverted_cdf")
    # The place-th best of so many members stands at least this deep in its class.
    depth = scipy.stats.beta.ppf(_RISK, place, count - place + 1)
    return float(max(as_clear / depth, nearly))


def offsets_within(
    scores: np.ndarray, classes: Sequence[str], bounds: Mapping[str, float]
) -> np.ndarray:
    """What to add to each class's scores so that none wins more of the rows than its bound."""
    offsets = np.zeros(len(classes), np.float32)
    for target, (name, leads) in enumerate(zip(classes, _leads(scores).T, strict=True)):
        if name in bounds:
            offsets[target] = -max(np.quantile(leads, 1 - bounds[name]), 0)
    return offsets


def _leads(scores: np.ndarray) -> np.ndarray:
    """Every class's margin in every row."""
    second, best = np.partition(scores, -2, axis=1)[:, -2:].T[..., None]
    return scores - np.where(scores == best, second, best)
