"""From a few labels to a linear rule that follows the images' natural groups.

1. Spread the labels over the neighbour graph.
2. Self-train: fit a linear discriminant to the guesses, guess again with it, and repeat.
3. Link the neighbours again in the metric that this found, in which the variation within a
   class counts for little.
4. Spread and self-train once more, now with the embeddings' weak axes too.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.spaces.features import chunks, sample_positions
from twinlens.model.spaces.neighbours import neighbour_graph, spread_labels
from twinlens.model.spaces.space import Space, WeakAxes, unit

_SELF_TRAINING_ROUNDS = 5
_SHRINKAGE = 0.25  # of the mean variance, added to every axis of the shared covariance
_LABEL_WEIGHT = 3.0  # a label against a guess
_SELF_TRAINED_ON = 50_000
_DETAILED_A_CLASS, _FEWEST_DETAILED = 200, 10_000  # images, which are held whole in memory


@dataclass(frozen=True)
class LinearHead:
    weight: np.ndarray  # (classes, d)
    bias: np.ndarray  # (classes,)

    def scores(self, values: np.ndarray) -> np.ndarray:
        return values @ self.weight.T + self.bias


def fit_linear(space: Space, known: LabelIndex) -> LinearHead:
    """A rule for what `space.scaled` gives."""
    count, graph = len(known.classes), _relinked(space, _within_class_metric(space, known))
    detail = space.detail(min(max(_DETAILED_A_CLASS * count, _FEWEST_DETAILED), _SELF_TRAINED_ON))
    scores = spread_labels(graph, known.rows, known.targets, count)[detail.rows]
    guesses, is_unreached = scores.argmax(axis=1), scores.max(axis=1) <= 0
    inside = np.isin(known.rows, detail.rows)  # these already count once, as the sample's
    labelled = np.searchsorted(detail.rows, known.rows[inside])
    extra = _members(known.targets, (_LABEL_WEIGHT - inside).astype(np.float32), count)
    label_sums = np.zeros((count, len(space.centre)), np.float32)
    for some in chunks(len(known.rows)):
        label_sums += extra[:, some] @ space.scaled_at(known.rows[some])

    def fitted(guesses: np.ndarray) -> LinearHead:
        guesses[is_unreached], guesses[labelled] = count, known.targets[inside]
        return detailed_discriminant(detail, guesses, label_sums, extra.sum(axis=1))

    # One more round is enough: with so many axes, the rule soon repeats the guesses.
    return fitted(fitted(guesses).scores(detail.values).argmax(axis=1))


def _relinked(space: Space, metric: np.ndarray) -> sparse.csr_array:
    whitened = np.empty_like(space.points)
    for positions in chunks(len(whitened)):
        whitened[positions] = unit(space.points[positions] @ metric)
    return neighbour_graph(whitened, space.neighbours)


def detailed_discriminant(
    detail: WeakAxes, guesses: np.ndarray, label_sums: np.ndarray, label_weights: np.ndarray
) -> LinearHead:
    """Gaussian classes with one covariance. The labels' sums (classes, d) join the classes' means.

    A guess after the last class is of none. The covariance is the whitened identity less that
    between the groups, so Woodbury's identity inverts it by a system the size of the classes.
    """
    count = len(label_weights)
    members = _members(guesses, np.ones(len(guesses), np.float32), count + 1)
    sums, sizes = members @ detail.values, members.sum(axis=1)[:, None]
    between, means = (
        (each @ detail.whitener).astype(np.float64)
        for each in (
            sums / np.sqrt(np.maximum(sizes, 1) * len(guesses)),
            (sums[:count] + label_sums) / np.maximum(sizes[:count] + label_weights[:, None], 1),
        )
    )
    inner = np.eye(count + 1) - between @ between.T
    weight = means + np.linalg.solve(inner, between @ means.T).T @ between
    bias = -0.5 * np.einsum("ck,ck->c", weight, means)
    return LinearHead(weight.astype(np.float32) @ detail.whitener.T, bias.astype(np.float32))


def _within_class_metric(space: Space, known: LabelIndex) -> np.ndarray:
    """(r, r): whitens the variation within the classes that self-training finds."""
    points, graph = space.points, space.graph
    class_count = len(known.classes)
    scores = spread_labels(graph, known.rows, known.targets, class_count)
    used = np.union1d(sample_positions(len(points), _SELF_TRAINED_ON), known.rows)
    points, scores, labelled = points[used], scores[used], np.searchsorted(used, known.rows)
    guesses = scores.argmax(axis=1)
    weights = (scores.max(axis=1) > 0).astype(np.float32)  # no path may lead from a label
    weights[labelled] = _LABEL_WEIGHT
    weighted = points * np.sqrt(weights)[:, None]
    scatter = (weighted.T @ weighted).astype(np.float64)  # no guess changes it
    for _ in range(_SELF_TRAINING_ROUNDS):
        guesses[labelled] = known.targets
        rule, metric = _discriminant(points, scatter, guesses, weights, class_count)
        guesses = rule.scores(points).argmax(axis=1)
    return metric


def _discriminant(
    points: np.ndarray,
    scatter: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    class_count: int,
) -> tuple[LinearHead, np.ndarray]:
    """Gaussian classes with one shrunken covariance. Nothing is assumed about their sizes."""
    members = _members(targets, weights, class_count)
    sizes, width = members.sum(axis=1)[:, None], points.shape[1]
    means = members @ points / np.maximum(sizes, 1e-12)
    covariance = (scatter - means.T.astype(np.float64) @ (sizes * means)) / weights.sum()
    # With few images the covariance is mostly noise, so it is shrunk further.
    shrinkage = _SHRINKAGE + width / np.count_nonzero(weights)
    floor = shrinkage * max(np.trace(covariance), 1e-3) / width
    root = linalg.cholesky(covariance + floor * np.eye(width), check_finite=False)
    metric = linalg.solve_triangular(root, np.eye(width), check_finite=False).astype(np.float32)
    weight = means @ metric @ metric.T
    return LinearHead(weight, -0.5 * np.einsum("cr,cr->c", weight, means)), metric


def _members(targets: np.ndarray, weights: np.ndarray, class_count: int) -> sparse.csr_array:
    """(classes, n), whose product with rows adds them up by class."""
    places = targets, np.arange(len(targets))
    return sparse.csr_array((weights, places), shape=(class_count, len(targets)))
