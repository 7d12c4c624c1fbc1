"""How predictions compare with the truth, and how uncertain that is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from scipy.special import expit, logit, softmax

from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.decisions.confidence import wilson

_NEW_IMAGES = 200  # the interval also allows for the luck of a test on so many
_MARGIN_SCALE = 0.3
_FEWEST_OTHERS = 20  # unlabelled images, to tell how hard the labelled ones are
_TELLS = 0.025  # a confidence that means nothing passes for one that tells this often
_SLOPE_DOUBT = 4  # in logits, from the least sure image to the surest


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


@dataclass(frozen=True)
class Accuracy:
    """What the answers for held-out labels say of those for other images."""

    right: np.ndarray  # (l,)
    units: np.ndarray  # (l,)
    confidence: np.ndarray  # (l,)
    others: np.ndarray  # the confidence of each unlabelled image
    is_new: np.ndarray  # those of them that are no near-copy of a labelled one
    learnt_from: float  # the share of the labels that a fold had
    mixes: Sequence[np.ndarray] = ()  # the labels' weights in other mixes of the classes

    @cached_property
    def is_corrected(self) -> bool:
        """Whether the labelled images are harder or easier than new ones, by a standard error.
        Those that twinlens asks about are harder. Only a confidence that tells can show it."""
        sure = self.confidence[self.right], self.confidence[~self.right]
        if (
            not all(map(len, sure))
            or scipy.stats.mannwhitneyu(*sure, alternative="greater").pvalue > _TELLS
        ):
            return False
        low, high = wilson(*weighted(self.right, self.units), z=1)
        return not low <= self._among(self.others[self.is_new], self.right) <= high

    def share(self, right: np.ndarray) -> float:
        """The figure to state, for these or another model's answers for the same labels."""
        new = self.others[self.is_new]
        return self._among(new, right) if self.is_corrected else float(right.mean())

    @property
    def interval(self) -> tuple[float, float]:
        """Where the accuracy on further images should lie, 95 times in 100: be they new ones in any
        of the mixes, or as often near-copies of a label as the unlabelled ones are."""
        found = [weighted(self.right, self.units, weights) for weights in (None, *self.mixes)]
        shift = logit(self.share(self.right)) - logit(found[0][0]) if self.is_corrected else 0.0
        found = [(expit(logit(min(share, 1)) + shift), count) for share, count in found]
        found.append((self._among(self.others, self.right), found[0][1]))
        lows, highs = np.array([wilson(p, 1 / (1 / n + 1 / _NEW_IMAGES)) for p, n in found]).T
        # A fold lacks some labels, and errors fall about as their root.
        highs[:-1] = 1 - (1 - highs[:-1]) * math.sqrt(self.learnt_from)
        return float(lows.min()), float(highs.max())

    def _among(self, others: np.ndarray, right: np.ndarray) -> float:
        """Each image is right as often as the labels of which the model was as sure."""
        from sklearn.linear_model import LogisticRegression

        if len(others) < _FEWEST_OTHERS or right.all() or not right.any():
            return float(right.mean())
        # By rank, so that no image lies far beyond the labels.
        ranks = scipy.stats.rankdata(np.r_[self.confidence, others])[:, None]
        own, theirs = np.split(ranks / len(ranks), [len(right)])
        fitted = LogisticRegression(C=_SLOPE_DOUBT**2).fit(own, right)
        return float(fitted.predict_proba(theirs)[:, 1].mean())


def weighted(
    right: np.ndarray, units: np.ndarray, weights: np.ndarray | None = None
) -> tuple[float, float]:
    """The share that is right, and how many independent labels that figure is worth. Labels of one
    unit count for less as far as they fail together."""
    weights = np.full(len(right), 1 / len(right)) if weights is None else weights / weights.sum()
    accuracy = float(weights @ right)
    by_labels, by_units = (1 / (w**2).sum() for w in (weights, np.bincount(units, weights)))
    variance = (np.bincount(units, weights * (right - accuracy)) ** 2).sum()
    if variance < 1e-12 or by_units < 2:
        return accuracy, float(by_units)
    count = accuracy * (1 - accuracy) / variance * (1 - 1 / by_units)
    return accuracy, float(np.clip(count, by_units, by_labels))


@dataclass(frozen=True)
class Estimate:
    """Each held-out label beside what the other labels made of its image."""

    held_out: LabelIndex
    folds: np.ndarray  # (l,)
    logits: np.ndarray  # (l, classes), on the scale of the candidates' scores

    @property
    def predicted(self) -> np.ndarray:
        return self.logits.argmax(axis=1)

    @property
    def right(self) -> np.ndarray:
        return self.predicted == self.held_out.targets

    @property
    def scores(self) -> Scores:
        return Scores.of(self.held_out.targets, self.predicted, len(self.held_out.classes))

    @property
    def margins(self) -> np.ndarray:
        return margins(self.logits, self.held_out.targets)

    def weighted(self, shares: np.ndarray) -> tuple[float, float]:
        """The accuracy if the classes had these relative sizes, and its worth in labels."""
        return weighted(self.right, self.held_out.groups, self._weights(shares))

    def accuracy(
        self, gain: float, predicted: np.ndarray, others: np.ndarray, is_new: np.ndarray
    ) -> Accuracy:
        """Beside the classifier's answers for all points, and its confidence in the unlabelled."""
        targets, count = self.held_out.targets, len(self.held_out.classes)
        alike = self.folds * count + targets
        learnt_from = 1 - np.mean(np.bincount(alike)[alike] / np.bincount(targets)[targets])
        mixes = [*map(self._weights, (np.ones(count), np.bincount(predicted, minlength=count)))]
        own = softmax(gain * self.logits, axis=1).max(axis=1)
        return Accuracy(self.right, self.held_out.groups, own, others, is_new, learnt_from, mixes)

    def _weights(self, shares: np.ndarray) -> np.ndarray:
        targets = self.held_out.targets
        return np.maximum(shares, 1e-9)[targets] / np.bincount(targets)[targets]


def margins(scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each row's score for its target, less the best other class's."""
    is_target = targets[:, None] == np.arange(scores.shape[1])
    return scores[is_target] - np.where(is_target, -np.inf, scores).max(axis=1)


def lead(first: np.ndarray, second: np.ndarray) -> float:
    """How far the same labels' margins favour the first, in standard errors.

    Margins vary much less than right and wrong do. Large ones are capped, as they all mean right.
    """
    gains = (np.tanh(first / _MARGIN_SCALE) - np.tanh(second / _MARGIN_SCALE)).ravel()
    if len(gains) < 2:
        return 0.0
    return float(gains.mean() / max(gains.std(ddof=1) / math.sqrt(len(gains)), 0.005))
