"""How well a space classifies, judged from the labels alone by holding some of them out."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from twinlens.classify.features import sample_positions
from twinlens.classify.known import Known
from twinlens.classify.solving import solve
from twinlens.classify.space import Space

_Z_95 = 1.96
_SHUFFLES = 1999
_SHUFFLED_LABELS = 400
_SIGNAL_LEVEL = 0.004  # shuffled labels pass one test for real ones this often
_LEAST_ARRANGEMENTS = 30  # with fewer ways to shuffle them, no labels could stand out


@dataclass(frozen=True)
class Scores:
    """How predictions compare with the true labels."""

    confusion: np.ndarray  # (classes, classes): counts of the true class against the predicted

    @classmethod
    def of(cls, truth: np.ndarray, predicted: np.ndarray, class_count: int) -> "Scores":
        pairs = np.bincount(truth * class_count + predicted, minlength=class_count**2)
        return cls(pairs.reshape(class_count, class_count))

    @property
    def count(self) -> int:
        return int(self.confusion.sum())

    @property
    def accuracy(self) -> float:
        return float(np.trace(self.confusion) / self.count)

    @property
    def recall(self) -> list[float | None]:
        """None for a class with no image."""
        pairs = zip(np.diag(self.confusion), self.confusion.sum(axis=1), strict=True)
        return [float(right / total) if total else None for right, total in pairs]

    @property
    def balanced_accuracy(self) -> float:
        return float(np.mean([recall for recall in self.recall if recall is not None]))

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval of the accuracy."""
        n, p, z = self.count, self.accuracy, _Z_95
        middle, half = p + z**2 / (2 * n), z * math.sqrt(p * (1 - p) / n + z**2 / (4 * n**2))
        return max((middle - half) / (1 + z**2 / n), 0.0), min(
            (middle + half) / (1 + z**2 / n), 1.0
        )


@dataclass(frozen=True)
class Estimate:
    """Each held-out label beside what the other labels made of its image."""

    held_out: Known
    logits: np.ndarray  # (len(held_out.rows), classes)

    @property
    def predicted(self) -> np.ndarray:
        return self.logits.argmax(axis=1)

    @property
    def right(self) -> np.ndarray:
        return self.predicted == self.held_out.targets

    @property
    def scores(self) -> Scores:
        return Scores.of(self.held_out.targets, self.predicted, len(self.held_out.classes))


def beats_chance(estimate: Estimate) -> bool:
    """Whether so many right guesses are out of the reach of guessing that ignores the images."""
    scores = estimate.scores
    chance = scores.confusion.sum(axis=0) @ scores.confusion.sum(axis=1) / scores.count**2
    chance = max(chance, 1 / len(scores.confusion))
    # Folds share their labels, which widens the count's spread; hence the stricter level.
    return stats.binom.sf(estimate.right.sum() - 1, scores.count, chance) < _SIGNAL_LEVEL / 10


def cross_validate(space: Space, known: Known) -> Estimate | None:
    """None where too few classes have labels in two groups, as with one label a class."""
    folds = known.folds()
    testable = folds >= 0
    if 2 * len(np.unique(known.targets[testable])) <= len(known.classes):
        return None
    logits = np.zeros((len(folds), len(known.classes)), np.float32)
    for fold in np.unique(folds[testable]):
        held = folds == fold
        logits[held] = solve(space, known.only(~held)).logits(space.points[known.rows[held]])
    return Estimate(known.only(testable), logits[testable])


def likeness_within_classes(space: Space, known: Known) -> np.ndarray:
    """For each label, the share of other classes' labels that lie farther away than its own
    class's: 0.5 by chance, 1 at best, and NaN without a classmate in another group.

    This varies much less from one draw of labels to the next than the accuracy does.
    """
    known = known.only(sample_positions(len(known.rows), _SHUFFLED_LABELS))
    nearness, comparable = _nearness(space, known)
    same = comparable & (known.targets[:, None] == known.targets)
    mates, others = same.sum(axis=1), (comparable & ~same).sum(axis=1)
    beaten = (nearness * same).sum(axis=1) - mates * (mates + 1) / 2
    return np.divide(
        beaten, mates * others, out=np.full(len(mates), np.nan), where=mates * others > 0
    )


def labels_carry_signal(space: Space, known: Known) -> bool | None:
    """Whether images of one class lie nearer each other than they do with the labels shuffled.

    None if there are too few labels for any arrangement of them to stand out.
    """
    known = known.only(sample_positions(len(known.rows), _SHUFFLED_LABELS))
    sizes = np.bincount(known.targets)
    # Classes of equal size may swap names without changing which images belong together.
    swaps = special.gammaln(np.bincount(sizes[sizes > 0]) + 1).sum()
    ways = special.gammaln(len(known.rows) + 1) - special.gammaln(sizes + 1).sum() - swaps
    if ways < math.log(_LEAST_ARRANGEMENTS):
        return None
    nearness, comparable = _nearness(space, known)
    # Squared, so that the nearest few weigh most: a class may have several looks.
    weight = (nearness / np.maximum(comparable.sum(axis=1, keepdims=True), 1)) ** 2

    def togetherness(targets: np.ndarray) -> float:
        same = comparable & (targets[:, None] == targets)
        return float(weight[same].mean()) if same.any() else 0.0

    generator, observed = np.random.default_rng(0), togetherness(known.targets)
    as_high = sum(
        togetherness(generator.permutation(known.targets)) >= observed for _ in range(_SHUFFLES)
    )
    return (as_high + 1) / (_SHUFFLES + 1) <= max(_SIGNAL_LEVEL, 2.5 * math.exp(-ways))


def _nearness(space: Space, known: Known) -> tuple[np.ndarray, np.ndarray]:
    """For each label, the others ranked from 1, the farthest; 0 within its own group."""
    points = space.points[known.rows]
    comparable = known.groups[:, None] != known.groups
    ranks = stats.rankdata(np.where(comparable, points @ points.T, np.inf), axis=1)
    return np.where(comparable, ranks, 0.0), comparable
