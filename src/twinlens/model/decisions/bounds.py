"""What a count of mistakes in a random sample proves about their rate."""

import math
from functools import cache

import numpy as np
import scipy

from twinlens.model.decisions.confidence import CONFIDENCE, REVIEW_CONFIDENCE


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
def allowed_along(count: int, rate: float) -> np.ndarray:
    """`allowed_mistakes` for the first 1, 2, … `count` trials, if any of these tests may be used.

    Each is stricter, so that together they take the risk of one (Pocock's boundary).
    """
    counts, risk = np.arange(1, count + 1), 1 - REVIEW_CONFIDENCE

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
