"""MSN's low-shot protocol (arXiv 2204.07141): logistic regression on a few labels per class."""

from collections.abc import Sequence

import numpy as np
from sklearn.preprocessing import normalize

from twinlens.errors import InputError
from twinlens.training.evaluate.logistic import fit_logistic

SPLITS = 3
# The authors' script has 0.00025, but they report that ViT-S needs this for the paper's figure.
PENALTY = 0.075


def low_shot_scores(
    train: np.ndarray, labels: np.ndarray, test: np.ndarray, penalty: float = PENALTY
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
