"""A score of several images together, and its interval."""

from dataclasses import dataclass

import numpy as np
import scipy


@dataclass(frozen=True)
class Quality:
    """A score from 0 to 1, and what it is without each of the images that it was measured on."""

    value: float
    without_each: np.ndarray

    @property
    def interval(self) -> tuple[float, float]:
        """Of 95%, by the jackknife."""
        if (freedom := len(self.without_each) - 1) < 1:
            return 0.0, 1.0
        reach = float(scipy.stats.t.ppf(0.975, freedom) * self.without_each.std() * freedom**0.5)
        return max(self.value - reach, 0.0), min(self.value + reach, 1.0)
