"""Logistic regression: the quick linear probe, and MSN's low-shot protocol (arXiv 2204.07141)."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from twinlens.core.system import console
from twinlens.errors import InputError

_PENALTIES = (1.0, 0.1, 0.01, 1e-3, 1e-4)  # for standardised features of about unit length
_UNTUNED_PENALTY = 0.01
_HELD_OUT = 5  # one row in this many
_LEAST_HELD_OUT = 50  # fewer would choose the penalty by chance
SPLITS = 3
# The authors' script has 0.00025, but they report that ViT-S needs this for the paper's figure.
LOW_SHOT_PENALTY = 0.075


@dataclass(frozen=True)
class Logistic:
    weight: np.ndarray  # (classes, d)
    bias: np.ndarray  # (classes,)
    penalty: float

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Logits, (rows, classes)."""
        return features @ self.weight.T + self.bias


def fit_logistic(
    features: np.ndarray, labels: np.ndarray, penalty: float, *, intercept: bool
) -> Logistic:
    """Minimises Σ cross-entropy + penalty · ½‖W‖²."""
    # For two classes scikit-learn fits only w₁ − w₀, whose squared norm is twice ‖W‖².
    is_binary = labels.max() == 1
    model = LogisticRegression(
        C=(2 if is_binary else 1) / penalty, fit_intercept=intercept, tol=1e-6, max_iter=300
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # MSN, too, stops at 300 passes
        warnings.filterwarnings("ignore", "The number of unique classes")  # one label per class
        model.fit(features, labels)
    shares = np.array([-0.5, 0.5] if is_binary else [1], features.dtype)
    return Logistic(shares[:, None] * model.coef_, shares * model.intercept_, penalty)


def quick_probe(features: np.ndarray, labels: np.ndarray, seed: int = 0) -> Logistic:
    """With the penalty that does best on a held-out fifth.

    It is fitted to standardised features, so their scale and offset do not matter.
    """
    centre, spread = features.mean(axis=0), features.std(axis=0, dtype=np.float64)
    # A channel that is all but dead in training must not drown the others in testing.
    scale = np.maximum(spread, 0.05 * spread.mean() or 1) * len(spread) ** 0.5
    standard = (features - centre) / scale.astype(features.dtype)
    fitted = fit_logistic(standard, labels, _best_penalty(standard, labels, seed), intercept=True)
    weight = fitted.weight / scale
    return Logistic(weight, fitted.bias - weight @ centre, fitted.penalty)


def _best_penalty(features: np.ndarray, labels: np.ndarray, seed: int) -> float:
    random, held = np.random.default_rng(seed), np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = random.permutation(np.flatnonzero(labels == label))
        held[members[: len(members) // _HELD_OUT]] = True
    if held.sum() < _LEAST_HELD_OUT:
        return _UNTUNED_PENALTY
    correct = []
    with console.progress("Choosing the penalty", len(_PENALTIES)) as bar:
        for penalty in _PENALTIES:
            logits = fit_logistic(features[~held], labels[~held], penalty, intercept=True)
            correct.append((logits(features[held]).argmax(axis=1) == labels[held]).sum())
            bar.advance()
    return _PENALTIES[int(np.argmax(correct))]


def low_shot_scores(
    train: np.ndarray, labels: np.ndarray, test: np.ndarray, penalty: float = LOW_SHOT_PENALTY
) -> np.ndarray:
    """Logits (test rows, classes), from minimising Σ cross-entropy + penalty · ½‖W‖²."""
    return fit_logistic(_unit(train), labels, penalty, intercept=False)(_unit(test))


def draw_split(
    labels: np.ndarray, classes: Sequence[str], shots: int | float, seed: int, split: int
) -> np.ndarray:
    """Sorted rows: `shots` of each class, or that share of it and at least one."""
    random, rows = np.random.default_rng([seed, split]), []
    for number, name in enumerate(classes):
        members = np.flatnonzero(labels == number)
        count = shots if isinstance(shots, int) else max(1, round(shots * len(members)))
        if count > len(members):
            raise InputError(
                f"--shots is {shots}, but --train has only {len(members)} of the class {name}. "
                "Ask for fewer, or for a percentage."
            )
        rows.append(random.permutation(members)[:count])
    return np.sort(np.concatenate(rows))


def _unit(features: np.ndarray) -> np.ndarray:
    """As in the authors' code, each vector loses its own mean, not the set's."""
    return normalize(features - features.mean(axis=1, keepdims=True))
