"""The ways to answer from a few labels.

- The natural groups (`linear.py`), which the labels only name. Best where they are the classes.
- Ridge regression (`ridge.py`), in a few settings. It starts from some share of the groups' answer
  and fits what the labels say otherwise, so the groups count for less as labels grow denser.
- The baseline (`baseline.py`), which has the least to get wrong.

Every candidate is a sum of the same few parts, and so is any blend of them.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special
from threadpoolctl import threadpool_limits

from twinlens.model.classify.baseline import Baseline, class_tokens
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.classify.linear import LinearHead, fit_linear
from twinlens.model.classify.prior import GROUP_SHARES, SETTINGS, candidate_prior, kappa
from twinlens.model.classify.ridge import Ridge
from twinlens.model.spaces.features import chunks, sample_positions
from twinlens.model.spaces.space import Space

GROUP_SOFTENING = 0.2  # the discriminant's own probabilities are nearly all 0 or 1
_NEIGHBOUR = 5  # the one that shows how scattered an answer is
_SAMPLE = 2500
BASELINE = -1  # its position among the candidates


@dataclass(frozen=True)
class Blend:
    """Scores = groups × their probabilities + the ridge's columns × `ridge` + the baseline's."""

    rule: LinearHead
    groups: float
    ridge: np.ndarray  # (columns, classes)
    baseline: Baseline


def single_threaded_blas() -> threadpool_limits:
    """For fitting candidates. NumPy's and SciPy's threads would spin in each other's way between
    its many small products, which takes three times as long."""
    return threadpool_limits(1, "blas")


class Problem:
    """One space and one set of labels, with what all their folds share."""

    def __init__(self, space: Space, known: LabelIndex) -> None:
        self.space, self.known, self.ridge = space, known, Ridge(space, known)
        self.sample = sample_positions(len(space.points), _SAMPLE)
        self.sample_columns = self.ridge.describe(self.sample)
        self.tokens = self.tokens_of(known.rows)
        self.sample_scaled = space.scaled_at(self.sample)

    def tokens_of(self, rows: np.ndarray) -> np.ndarray:
        part = self.space.parts[-1]  # of two encoders, the starting one
        return class_tokens(part, part.read(rows))


class Candidates:
    """Fitted to the labels that `used` marks."""

    def __init__(self, problem: Problem, used: np.ndarray) -> None:
        self._problem, self._known = problem, problem.known.only(used)
        known, count = self._known, len(problem.known.classes)
        self._rule = fit_linear(problem.space, known)
        self._baseline = Baseline.fit(problem.tokens[used], known.targets, count)
        wanted = np.hstack([np.eye(count)[known.targets], self._groups_at(known.rows)])
        fitted = problem.ridge.fit(used, wanted, SETTINGS)
        self._of_labels, self._of_groups = fitted[..., :count], fitted[..., count:]

    def scores(self, chosen: np.ndarray) -> np.ndarray:
        """(candidates, chosen, classes), for the problem's labels that `chosen` marks."""
        rows = self._problem.known.rows[chosen]
        columns = self._problem.ridge.describe(rows)
        unexplained = self._groups_at(rows) - columns @ self._of_groups
        shares = GROUP_SHARES[:, None, None, None].astype(np.float32)
        ridges = columns @ self._of_labels + shares * unexplained
        baseline = self._baseline.scores(self._problem.tokens[chosen])
        return np.concatenate([ridges.reshape(-1, *baseline.shape), baseline[None]])

    def ridge_scores(self, rows: np.ndarray | None = None) -> np.ndarray:
        """The labels' own answer, for these rows or for the problem's sample."""
        problem = self._problem
        columns = problem.sample_columns if rows is None else problem.ridge.describe(rows)
        return columns @ self._of_labels[0]

    def prior(self) -> np.ndarray:
        groups = self._groups(self._problem.sample_scaled).argmax(axis=1)
        agreement = kappa(groups, self.ridge_scores().argmax(axis=1))
        labels, classes = len(self._known.rows), len(self._known.classes)
        return candidate_prior(labels, classes, agreement, lambda: self._rivalry(groups))

    def blend(self, weights: np.ndarray) -> Blend:
        of_ridges = weights[:BASELINE].reshape(len(GROUP_SHARES), len(SETTINGS))
        groups = GROUP_SHARES @ of_ridges  # (settings,)
        ridge = np.tensordot(of_ridges.sum(axis=0), self._of_labels, 1)
        ridge -= np.tensordot(groups, self._of_groups, 1)
        own, baseline = weights[BASELINE], self._baseline
        scaled = Baseline(own * baseline.weight, own * baseline.bias)
        return Blend(self._rule, float(groups.sum()), ridge, scaled)

    def _groups(self, scaled: np.ndarray) -> np.ndarray:
        return special.softmax(GROUP_SOFTENING * self._rule.logits(scaled), axis=1)

    def _groups_at(self, rows: np.ndarray) -> np.ndarray:
        scaled = (self._problem.space.scaled_at(rows[some]) for some in chunks(len(rows)))
        return np.vstack([*map(self._groups, scaled)])

    def _rivalry(self, groups: np.ndarray) -> float:
        """How much better the baseline agrees with itself, on neighbours, than with the groups."""
        space, sample = self._problem.space, self._problem.sample
        own, beside = (
            self._baseline.scores(self._problem.tokens_of(rows)).argmax(axis=1)
            for rows in (sample, space.neighbours[sample, space.within_class(_NEIGHBOUR) - 1])
        )
        return kappa(own, beside) - kappa(own, groups)
