"""How sure every promise and interval is, and what a count of mistakes proves."""

import math
from functools import cache
from statistics import NormalDist

import numpy as np
import scipy

CONFIDENCE = 0.95  # of intervals, and of a recall
# Its test allows for a model whose confidence means nothing, so it fails far more seldom than this
# says, and 0.95 would send many more images to review.
REVIEW_CONFIDENCE = 0.9
# People audit on until a promise appears, so each try after the first gets only so much risk.
RETRY_CONFIDENCE = 0.98
Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


def wilson(share: float, count: float, z: float = Z) -> tuple[float, float]:
    middle = share + z**2 / (2 * count)
    half = z * math.sqrt(max(share * (1 - share), 0) / count + z**2 / (4 * count**2))
    scale = 1 + z**2 / count
    low, high = (middle - half) / scale, (middle + half) / scale
    return max(min(low, share), 0.0), min(max(high, share), 1.0)  # exact at none and at all


def fewest_to_prove(rate: float, confidence: float = CONFIDENCE) -> int:
    """So many trials without a mistake show that mistakes are no commoner than `rate`."""
    return math.ceil(math.log(1 - confidence) / math.log1p(-rate))


def lowest_provable(count: int, confidence: float = CONFIDENCE) -> float:
    """The reverse."""
    return 1 - (1 - confidence) ** (1 / count) if count else 1.0


def allowed_mistakes(
    counts: np.ndarray | int, rate: float, risk: float = 1 - CONFIDENCE
) -> np.ndarray:
    """The most with which the exact binomial test still shows the rate; −1 if not even none do."""
    most = scipy.stats.binom.ppf(risk, counts, rate)
    return (most - (scipy.stats.binom.cdf(most, counts, rate) > risk)).astype(np.int64)


@cache
def allowed_along(count: int, rate: float, confidence: float = REVIEW_CONFIDENCE) -> np.ndarray:
    """`allowed_mistakes` for the first 1, 2, … `count` trials, if any of these tests may be used.

    Each is stricter, so that together they take the risk of one (Pocock's boundary).
    """
    counts, risk = np.arange(1, count + 1), 1 - confidence

    def excess(each: float) -> float:
        return _chance_of_passing(allowed_mistakes(counts, rate, each), rate) - risk

    if excess(risk) > 0:
        step = 1e-4
        risk = scipy.optimize.bisect(excess, risk / count, risk, xtol=step / 2) - step
    return allowed_mistakes(counts, rate, risk)


def _chance_of_passing(allowed: np.ndarray, rate: float) -> float:
    """Some test, when mistakes are as common as `rate`. The first with each allowance decides."""
    firsts = np.flatnonzero(np.diff(allowed, prepend=-1))
    passed, failing = 0.0, np.ones(1)  # by the mistakes beyond the allowance
    for trials in np.diff(firsts, prepend=-1):
        more = scipy.stats.binom.pmf(np.arange(min(trials, 100) + 1), trials, rate)
        failing = np.convolve(failing, more)[:1000]
        passed, failing = passed + failing[0], failing[1:]
    return float(passed)
