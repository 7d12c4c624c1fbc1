"""Kernel ridge regression on the labels, which obeys them however they cut across the groups.

The kernel has two parts. One is Gaussian in the points, so a class may have many looks. The other
is linear in their surroundings in the graph, so a label also speaks for the images around it.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.spaces.features import chunks, sample_positions
from twinlens.model.spaces.space import Space

# The Gaussians sit on a quarter of the labels, within these limits. Every label is still fitted
# (Nyström's approximation).
_CENTRES = (500, 2000)
_JITTER = 1e-4
_GAUSSIAN_SHARE = 2 / 3  # of the kernel
_UNUSED = 1e6  # a penalty that switches the surroundings off


@dataclass(frozen=True)
class Setting:
    penalty: float
    surroundings: bool


class Ridge:
    """What all folds of one set of labels share. Its coefficients apply to `describe`'s columns."""

    def __init__(self, space: Space, known: LabelIndex) -> None:
        self._space, self._rows = space, known.rows
        most = int(np.clip(len(known.rows) // 4, *_CENTRES))
        self.centres = sample_positions(len(known.rows), most)  # among the labels
        self._centre_points = points = space.points[known.rows[self.centres]]
        cosines = points.astype(np.float64) @ points.T
        self._between_centres = np.exp(cosines - 1) + _JITTER * np.eye(len(points))
        # Each class weighs the same, however many labels it has.
        sizes = np.bincount(known.targets)
        self._weights = len(known.rows) / np.count_nonzero(sizes) / sizes[known.targets]
        self._gram = self._gram_of(np.arange(len(known.rows)))

    def describe(self, rows: np.ndarray) -> np.ndarray:
        """(n, centres + r + 1): the Gaussian of each centre, the surroundings, and a 1."""
        gaussians = np.exp(self._space.points[rows] @ self._centre_points.T - 1)
        ones = np.ones((len(rows), 1), np.float32)
        return np.hstack([gaussians, self._space.surroundings(rows), ones])

    def fit(self, used: np.ndarray, wanted: np.ndarray, settings: list[Setting]) -> np.ndarray:
        """Coefficients (settings, columns, k) for `wanted` (k values for each `used` label)."""
        gram, labels = self._gram - self._gram_of(np.flatnonzero(~used)), np.flatnonzero(used)
        weighted = wanted * self._weights[labels, None]
        moments = sum(
            self.describe(self._rows[labels[at]]).T @ weighted[at] for at in chunks(len(labels))
        )
        count, found = len(self.centres), []
        for setting in settings:
            share = _GAUSSIAN_SHARE if setting.surroundings else 1
            linear = setting.penalty / (1 - share) if setting.surroundings else _UNUSED
            system = gram.copy()
            system[:count, :count] += setting.penalty / share * self._between_centres
            rest = np.arange(count, len(system))
            system[rest, rest] += np.append(np.full(len(rest) - 1, linear), setting.penalty)
            factor = linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)
            found.append(linalg.cho_solve(factor, moments, check_finite=False))
        return np.array(found, np.float32)

    def arrays(self, coefficients: np.ndarray) -> dict[str, np.ndarray]:
        """Those of the `RidgeClassifier` with these coefficients (columns, k)."""
        space, count = self._space, len(self.centres)
        (anchors, smoothed), links = space.anchors, space.anchor_links.shape[1]
        return {
            "centre": space.centre,
            "projection": space.projection,
            "landmarks": space.familiarity[0],
            "familiar_range": space.familiarity[1],
            "examples": self._centre_points,
            "example_scores": coefficients[:count],
            "anchors": anchors,
            "anchor_scores": smoothed @ coefficients[count:-1],
            "anchor_shares": np.full(links, 1 / links),
            "offset": coefficients[-1],
        }

    def _gram_of(self, labels: np.ndarray) -> np.ndarray:
        width = len(self.centres) + self._space.points.shape[1] + 1
        gram = np.zeros((width, width))
        for some in (labels[at] for at in chunks(len(labels))):
            columns = self.describe(self._rows[some]) * np.sqrt(self._weights[some, None])
            gram += columns.T @ columns
        return gram
