"""How predictions compare with the truth, and how uncertain that is."""

import math
from dataclasses import dataclass

import numpy as np

from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.decisions.confidence import wilson

_NEW_IMAGES = 200  # the interval also allows for the luck of a test on so many
_MARGIN_SCALE = 0.3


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
        return wilson(self.accuracy, self.count)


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
        """The accuracy if the classes had these relative sizes, and how many independent labels
        that figure is worth. Labels of one group count for less as far as they fail together."""
        targets, groups = self.held_out.targets, self.held_out.groups
        weights = np.maximum(shares, 1e-9)[targets] / np.bincount(targets)[targets]
        weights /= weights.sum()
        accuracy = float(weights @ self.right)
        by_labels, by_groups = (1 / (w**2).sum() for w in (weights, np.bincount(groups, weights)))
        variance = (np.bincount(groups, weights * (self.right - accuracy)) ** 2).sum()
        if variance < 1e-12 or by_groups < 2:
            return accuracy, float(by_groups)
        count = accuracy * (1 - accuracy) / variance * (1 - 1 / by_groups)
        return accuracy, float(np.clip(count, by_groups, by_labels))

    def interval(self, shares: np.ndarray | None = None) -> tuple[float, float]:
        """Where the accuracy on new images should lie, 95 times in 100.

        Their classes may be mixed as the labels are, evenly, or in the predicted `shares`.
        """
        labelled = np.bincount(self.held_out.targets, minlength=len(self.held_out.classes))
        mixes = [labelled, np.ones(len(labelled)), *([] if shares is None else [shares])]
        lows, highs = zip(
            *(wilson(p, 1 / (1 / n + 1 / _NEW_IMAGES)) for p, n in map(self.weighted, mixes)),
            strict=True,
        )
        # A fold learns from only some of its class's labels, and errors fall about as their root.
        alike = self.folds * len(labelled) + self.held_out.targets
        learnt_from = 1 - np.mean(np.bincount(alike)[alike] / labelled[self.held_out.targets])
        return min(lows), 1 - (1 - max(highs)) * math.sqrt(learnt_from)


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
