"""The ways to answer from a few labels.

- The natural groups (`linear.py`), which the labels only name. Best where they are the classes.
- Ridge regression, in a few settings. It starts from some share of the groups' answer and fits
  what the labels say otherwise, so the groups count for less as labels grow denser.
- The baseline, which has the least to get wrong.

Every candidate is a sum of the same few parts, and so is any blend of them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special
from threadpoolctl import threadpool_limits

from twinlens.model.classify.classifier import BlendedClassifier
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.classify.linear import LinearHead, fit_linear
from twinlens.model.spaces.features import Features, chunks, sample_positions
from twinlens.model.spaces.space import Space, unit
from twinlens.model.splitting import HeldFold

# The Gaussians sit on a quarter of the labels, within these limits. Every label is still fitted
# (Nyström's approximation).
_CENTRES = (500, 2000)
_JITTER = 1e-4
_GAUSSIAN_SHARE = 2 / 3  # of the kernel
_UNUSED = 1e6  # a penalty that switches the surroundings off

_INVERSE_PENALTY = 30  # the baseline's

_GROUP_SOFTENING = 0.2  # the discriminant's own probabilities are nearly all 0 or 1
_NEIGHBOUR = 5  # the one that shows how scattered an answer is
_REACHED = 10  # the neighbour at whose distance a label no longer pulls
_LEAST_REACH = 0.5  # so that another number format still finds a labelled image among its copies
_SAMPLE = 2500
BASELINE = -1  # its position among the candidates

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


@dataclass(frozen=True)
class Setting:
    penalty: float
    surroundings: bool


SETTINGS = [Setting(0.05, True), Setting(0.05, False), Setting(0.5, True), Setting(0.5, False)]
_SETTING_PRIOR = np.array([0.55, 0.15, 0.22, 0.08])


class Ridge:
    """Kernel ridge regression, which obeys the labels however they cut across the groups.

    One part of the kernel is Gaussian in the points, so a class may have many looks. The other is
    linear in their surroundings in the graph, so a label also speaks for the images around it.
    All folds of a set of labels share it. Its coefficients apply to `describe`'s columns.
    """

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


class Baseline(LinearHead):
    """What a capable person does with a frozen encoder: logistic regression on its class token."""

    @classmethod
    def fit(cls, tokens: np.ndarray, targets: np.ndarray, class_count: int) -> "Baseline":
        """Scaled so that a labelled image's class leads by 1 on average, as in the ridge."""
        from sklearn.linear_model import LogisticRegression

        weight = np.zeros((class_count, tokens.shape[1]), np.float32)
        bias = np.full(class_count, -1, np.float32)  # stays for a class without labels
        present, places = np.unique(targets, return_inverse=True)
        if len(present) > 1:
            # scikit-learn warns of classes with one label. Each twice is the same fit, in silence.
            copies = 2 if 2 * len(present) > len(targets) else 1
            model = LogisticRegression(
                C=_INVERSE_PENALTY / copies, max_iter=500, class_weight="balanced"
            ).fit(np.tile(tokens, (copies, 1)), np.tile(targets, copies))
            slopes, offsets = model.coef_, model.intercept_
            if len(present) == 2:
                slopes, offsets = np.vstack([-slopes, slopes]), np.append(-offsets, offsets)
            logits = tokens @ slopes.T + offsets
            own = logits[np.arange(len(places)), places].mean()
            lead = max((own - logits.mean()) * len(present) / (len(present) - 1), 1e-3)
            weight[present], bias[present] = slopes / lead, offsets / lead
        else:
            bias[present] = 0
        return cls(weight, bias)


def baseline_scores(
    start: Features, rows: np.ndarray, answers: np.ndarray, count: int, embeddings: np.ndarray
) -> np.ndarray:
    """(n, count) for `embeddings`, from the `answers` at `rows`: positions among `count` classes
    (l,), or tags (l, count), each of which then applies from 0. There -1 is unknown."""
    labelled, tokens = (class_tokens(start, each) for each in (start.read(rows), embeddings))
    if answers.ndim == 1:
        return Baseline.fit(labelled, answers, count).scores(tokens)
    fitted = (Baseline.fit(labelled[own >= 0], own[own >= 0].astype(int), 2) for own in answers.T)
    return np.hstack([np.diff(each.scores(tokens)) for each in fitted])


def held_out_baseline(
    start: Features,
    rows: np.ndarray,
    answers: np.ndarray,
    count: int,
    asked: np.ndarray,
    folds: Sequence[HeldFold],
) -> np.ndarray:
    """The same for the points `asked`, each fold without the answers that it withholds."""
    scores = np.zeros((len(asked), count), np.float32)
    for members, withheld in folds:
        used, embeddings = ~np.isin(rows, withheld), start.read(asked[members])
        scores[members] = baseline_scores(start, rows[used], answers[used], count, embeddings)
    return scores


def class_tokens(features: Features, embeddings: np.ndarray) -> np.ndarray:
    """Of unit length, from embeddings of the kind that `features` holds."""
    return unit(embeddings[:, : features.token_width])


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

    def prior(self) -> np.ndarray:
        groups = self._groups(self._problem.sample_scaled).argmax(axis=1)
        by_labels = self._problem.sample_columns @ self._of_labels[0]
        agreement = kappa(groups, by_labels.argmax(axis=1))
        labels, classes = len(self._known.rows), len(self._known.classes)
        return candidate_prior(labels, classes, agreement, lambda: self._rivalry(groups))

    def blend(self, weights: np.ndarray) -> BlendedClassifier:
        """Its scores are the weighted sum of the candidates'. Its confidence is not yet scaled."""
        of_ridges = weights[:BASELINE].reshape(len(GROUP_SHARES), len(SETTINGS))
        groups = GROUP_SHARES @ of_ridges  # (settings,)
        ridge = np.tensordot(of_ridges.sum(axis=0), self._of_labels, 1)
        ridge -= np.tensordot(groups, self._of_groups, 1)
        problem, space, known = self._problem, self._problem.space, self._problem.known
        centres = problem.ridge.centres
        examples = known.only(np.r_[centres, np.setdiff1d(np.arange(len(known.rows)), centres)])
        last, token = space.parts[-1].width, problem.tokens.shape[1]
        around_token = len(space.centre) - last, last - token
        own = weights[BASELINE]
        arrays = problem.ridge.arrays(ridge) | {
            "group_weight": _GROUP_SOFTENING * self._rule.weight,
            "bias": _GROUP_SOFTENING * self._rule.bias,
            "group_share": groups.sum(keepdims=True),
            "examples": space.points[examples.rows],
            "example_targets": examples.targets,
            "example_reach": np.maximum(space.reach(examples.rows, _REACHED), _LEAST_REACH),
            "token_mask": np.pad(np.ones(token), around_token),
            "token_weight": np.pad(own * self._baseline.weight, [(0, 0), around_token]),
            "offset": ridge[-1] + own * self._baseline.bias,
            "gain": np.ones(1),
        }
        return BlendedClassifier(known.classes, arrays)

    def _groups(self, scaled: np.ndarray) -> np.ndarray:
        return special.softmax(_GROUP_SOFTENING * self._rule.scores(scaled), axis=1)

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


def candidate_prior(
    labels: int, classes: int, agreement: float, rivalry: Callable[[], float]
) -> np.ndarray:
    """How far to trust each candidate before any label is held out: for each of `GROUP_SHARES` and
    `SETTINGS`, then for the baseline. It adds up to 1.

    It turns on whether the classes are the images' natural groups, which the unlabelled images
    show: groups that are the classes refine what the labels say, and other groups overrule it.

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
