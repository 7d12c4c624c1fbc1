"""Where good ends and anomalous begins, and how often that will be wrong."""

import math
from dataclasses import dataclass

import numpy as np
import scipy

AIM = 0.05  # of good images called anomalous
_RANGE_WITH_DEFECTS = 0.15, 0.01  # of that share, within which known defects move the threshold
_ENOUGH_FOR_RANKS = 40  # good images; with fewer, the tail has to be guessed
_LEAST_SPREAD = 0.02  # of log scores


@dataclass(frozen=True)
class Threshold:
    value: float
    good_spread: float
    false_alarms: float  # expected
    false_alarm_interval: tuple[float, float]  # 95%
    caught: int | None  # known defects, each by a threshold that was placed without it


def place_threshold(good: np.ndarray, defective: np.ndarray, at: float | None = None) -> Threshold:
    """From held-out scores. The false alarms assume only that new good images are like these.

    `at` is a threshold that an audit has placed instead.
    """
    good, defective = np.log(good), np.log(defective)
    value, count = _placed(good, defective) if at is None else math.log(at), len(good)
    # The threshold lies between two of the good scores, and the share beyond each is a beta.
    above = int((good > value).sum())
    low = scipy.stats.beta.ppf(0.025, above, count - above + 1) if above else 0.0
    high = scipy.stats.beta.ppf(0.975, above + 1, count - above) if above < count else 1.0
    without_each = (_placed(good, np.delete(defective, each)) for each in range(len(defective)))
    caught = (defective > ([*without_each] if at is None else value)).sum()
    return Threshold(
        math.exp(value),
        _spread(good),
        (above + 1) / (count + 1),
        (float(low), float(high)),
        int(caught) if len(defective) else None,
    )


def _placed(good: np.ndarray, defective: np.ndarray) -> float:
    if not len(defective):
        return _passing(good, AIM)
    # The fewest errors of both kinds. Each score is blurred, or a single image would decide.
    lowest, highest = (_passing(good, share) for share in _RANGE_WITH_DEFECTS)
    candidates = np.linspace(lowest, highest, 64)[:, None]
    spread = _spread(good)
    alarms = scipy.stats.norm.sf(candidates, good, spread * len(good) ** -0.2).mean(axis=1)
    unseen = max(spread, _spread(defective) if len(defective) > 1 else 0) * len(defective) ** -0.2
    misses = scipy.stats.norm.cdf(candidates, defective, unseen).mean(axis=1)
    return float(candidates[(alarms + misses).argmin(), 0])


def _passing(good: np.ndarray, share: float) -> float:
    """What about this share of new good images would exceed."""
    count = len(good)
    rank = math.ceil((count + 1) * (1 - share))  # conformal
    ordered = np.sort(good) + 1e-6
    if count >= _ENOUGH_FOR_RANKS and rank <= count:
        return float(ordered[rank - 1])
    reach = scipy.stats.t.isf(share, count - 1) * math.sqrt(
        1 + 1 / count
    )  # of a normal distribution
    # Not the highest score itself, or one odd image would let most defects pass.
    return float(max(ordered[min(rank, count) - 2], good.mean() + reach * _spread(good)))


def _spread(scores: np.ndarray) -> float:
    return max(float(scores.std(ddof=1)), _LEAST_SPREAD)
