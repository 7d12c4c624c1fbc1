"""How far to trust each candidate before any label is held out.

It turns on whether the classes are the images' natural groups, which the unlabelled images show:
groups that are the classes refine what the labels say, and other groups overrule it.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from twinlens.model.classify.ridge import Setting

SETTINGS = [Setting(0.05, True), Setting(0.05, False), Setting(0.5, True), Setting(0.5, False)]
_SETTING_PRIOR = np.array([0.55, 0.15, 0.22, 0.08])

GROUP_SHARES = np.array([0.0, 0.25, 0.5, 1.0])
_SHARES_IF_NATURAL = np.array([0.1, 0.35, 0.35, 0.2])
# Of two classes one is often "all the rest", whose edge the groups place badly.
_SHARES_IF_NATURAL_PAIR = np.array([0.5, 0.4, 0.08, 0.02])
_SHARES_OTHERWISE = np.array([0.9, 0.09, 0.009, 0.001])

# The values at which the groups are as likely to be the classes as not: with one label per class,
# and with many.
_EVEN_AGREEMENT = (0.5, 0.83)
_EVEN_RIVALRY = (0.28, 0.16)
_SPREAD = 0.04

_BASELINE_LABELS = 12  # below about this many labels in all, the baseline is the safer guess
_BASELINE_PRIOR = (0.03, 0.97)  # with many labels and with few, unless the groups are the classes
_LEAST_BASELINE = 0.005


def candidate_prior(
    labels: int, classes: int, agreement: float, rivalry: Callable[[], float]
) -> np.ndarray:
    """For each of `GROUP_SHARES` and `SETTINGS`, then for the baseline. It adds up to 1.

    `agreement` is the groups' `kappa` with the ridge. `rivalry` gives how much further the
    baseline strays from the groups than its own scatter explains: then it has found another split.
    """
    sparseness = min(classes / labels, 1)

    def above_even(value: float, even: tuple[float, float]) -> float:
        with_one, with_many = even
        return special.expit((value - with_many - sparseness * (with_one - with_many)) / _SPREAD)

    natural, if_natural = above_even(agreement, _EVEN_AGREEMENT), _SHARES_IF_NATURAL
    few = np.clip(1 / (1 + (labels / _BASELINE_LABELS) ** 6), *_BASELINE_PRIOR)
    if classes == 2:  # most sets fall into two groups in several ways
        natural *= 1 - few * above_even(rivalry(), _EVEN_RIVALRY)
        if_natural = _SHARES_IF_NATURAL_PAIR
    baseline, other = (1 - natural) * few, (1 - natural) * (1 - few)
    shares = natural * if_natural + other * _SHARES_OTHERWISE
    prior = np.append(np.outer(shares, _SETTING_PRIOR), baseline + _LEAST_BASELINE)
    return prior / prior.sum()


def kappa(first: np.ndarray, second: np.ndarray) -> float:
    """Cohen's agreement of two answers: 0 by chance, 1 if they are the same."""
    count = max(first.max(), second.max()) + 1
    shares = [np.bincount(each, minlength=count) / len(each) for each in (first, second)]
    by_chance = shares[0] @ shares[1]
    return float(((first == second).mean() - by_chance) / max(1 - by_chance, 1e-6))
