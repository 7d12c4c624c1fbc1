"""Each class's share of the images that were audited from, corrected for the model's mistakes.

This is prediction-powered inference with a tuned weight (Angelopoulos, Duchi and Zrnic 2023),
cross-fitted (Zrnic and Candès 2024): the model's mean over all images, plus its mean error on the
audit. A useless model gets no weight, which leaves the audit's own shares.
"""

from dataclasses import dataclass

import numpy as np

from twinlens.model.decisions.audit import Audit
from twinlens.model.decisions.confidence import Z

_MOST_WEIGHT = 1.5  # above 1 for a model that is less sure than it could be
# A rare kind of mistake is often not in the audit at all. So many of each kind are imagined.
_UNSEEN = 1.0


@dataclass(frozen=True)
class Pool:
    labelled: np.ndarray  # (k, classes) bool, for the images that have a label
    unlabelled: int
    mean: np.ndarray  # (classes,): the final model's mean probabilities for the others

    @property
    def size(self) -> int:
        return len(self.labelled) + self.unlabelled


def estimate_shares(
    audit: Audit, used: np.ndarray, pool: Pool, exclusive: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Shares (classes,) and intervals (classes, 2), from the audited images that `used` marks."""

    def comparable(guesses: np.ndarray, alone: np.ndarray | bool) -> np.ndarray:
        return np.where(np.reshape(alone, (-1, 1)), guesses, pool.mean)

    guesses = comparable(audit.joined([fold.own for fold in audit.folds]), audit.alone)[used]
    truth, count = audit.truth[used].astype(float), int(used.sum())
    # A fold's mean over all images is the final model's, plus their difference on the sample.
    gaps = []
    for fold in audit.folds:
        apart = comparable(fold.reference, audit.reference_alone) - audit.reference
        gaps.append(np.tile(apart.sum(axis=0) / max(len(apart), 1), (len(fold.own), 1)))
    centred = guesses - pool.mean - audit.joined(gaps)[used]
    varying = centred - centred.mean(axis=0)
    weight = np.clip((truth * varying).sum() / max((varying**2).sum(), 1e-9), 0, _MOST_WEIGHT)
    errors, guessed = truth - weight * centred, weight * pool.mean

    imagined = [np.ones_like(guessed) + guessed, guessed - min(weight, 1)]  # a miss; a false alarm
    weights = np.r_[np.ones(count), _UNSEEN, _UNSEEN]
    padded = np.vstack([errors, *imagined])
    middle = np.average(padded, axis=0, weights=weights)
    variance = np.average((padded - middle) ** 2, axis=0, weights=weights)
    reach = Z * np.sqrt(variance * (1 / count + 1 / max(pool.unlabelled, 1)))

    shares = errors.mean(axis=0).clip(0, 1)
    shares /= max(shares.sum(), 1e-9) if exclusive else 1
    ends = np.c_[np.minimum(middle - reach, shares), np.maximum(middle + reach, shares)].clip(0, 1)
    # Images that were passed over may be of any class.
    passed_over = 1 - audit.answered.mean()
    ends = (1 - passed_over) * ends + [0, passed_over]
    known = pool.labelled.sum(axis=0)
    return (
        (known + pool.unlabelled * shares) / pool.size,
        (known[:, None] + pool.unlabelled * ends) / pool.size,
    )
