"""Multinomial logistic regression, and the quick linear probe that is built on it."""

import warnings
from collections.abc import Callable

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from twinlens import console

_PENALTIES = (1.0, 0.1, 0.01, 1e-3, 1e-4)  # for standardised features of about unit length
_UNTUNED_PENALTY = 0.01
_HELD_OUT = 5  # one row in this many
_LEAST_HELD_OUT = 50  # fewer would choose the penalty by chance


def fit_logistic(
    features: np.ndarray, labels: np.ndarray, penalty: float, *, intercept: bool
) -> Callable[[np.ndarray], np.ndarray]:
    """From features to logits. Minimises Σ cross-entropy + penalty · ½‖W‖²."""
    # For two classes scikit-learn fits only w₁ − w₀, whose squared norm is twice ‖W‖².
    is_binary = labels.max() == 1
    model = LogisticRegression(
        C=(2 if is_binary else 1) / penalty, fit_intercept=intercept, tol=1e-6, max_iter=300
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # MSN, too, stops at 300 passes
        warnings.filterwarnings("ignore", "The number of unique classes")  # one label a class
        model.fit(features, labels)
    if is_binary:
        return lambda rows: np.outer(model.decision_function(rows), (-0.5, 0.5))
    return model.decision_function


def quick_probe_scores(
    train: np.ndarray, labels: np.ndarray, test: np.ndarray, seed: int = 0
) -> tuple[np.ndarray, float]:
    """Logits (test rows, classes), and the penalty that did best on a fifth of `train`.

    The features are standardised, so their scale and offset do not matter.
    """
    centre, spread = train.mean(axis=0), train.std(axis=0, dtype=np.float64)
    # A channel that is all but dead in training must not drown the others in testing.
    scale = np.maximum(spread, 0.05 * spread.mean() or 1) * len(spread) ** 0.5
    train, test = ((rows - centre) / scale.astype(rows.dtype) for rows in (train, test))
    penalty = _best_penalty(train, labels, seed)
    return fit_logistic(train, labels, penalty, intercept=True)(test), penalty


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
