"""Each class's share of some images, corrected for the model's mistakes.

For those that were audited from, this is prediction-powered inference with a tuned weight
(Angelopoulos, Duchi and Zrnic 2023), cross-fitted (Zrnic and Candès 2024): the model's mean over
all images, plus its mean error on the audit. A useless model gets no weight, which leaves the
audit's own shares.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from twinlens.model.decisions.audit import Audit, Judged
from twinlens.model.decisions.confidence import Z

FEWEST_A_CLASS = 5  # audited images
_LEAST_DISTINCT = 0.1  # a singular value; below it, the correction is mostly noise
_UNSEEN_CONFUSIONS = 2.0  # of each kind, that the audit may have missed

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

    guesses = comparable(audit.probabilities, audit.alone)[used]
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


@dataclass(frozen=True)
class Share:
    """One class among some images."""

    count: int
    """How many the model gave it, mistakes included."""
    share: float | None = None
    """Corrected for the mistakes. None if the model has no audit that allows it."""
    interval: tuple[float, float] | None = None
    """95%."""


@dataclass(frozen=True)
class Correction:
    """For new images, whose mix of classes may be another than the audit's.

    The audit shows how often each class is taken for each other one. Undoing that corrects the
    counts (the adjusted count of Gart and Buck 1966), as long as each class looks as it did. That
    rules out tags: how often one is missed or imagined depends on the mix of the others.
    """

    confusions: np.ndarray  # (classes, classes): true against said, in trials

    @classmethod
    def of(cls, judged: Judged, worth: float = 1) -> Self | None:
        """None if the audit does not show every class, or the model cannot tell them apart."""
        if judged.truth.sum(axis=0).min() < FEWEST_A_CLASS:
            return None
        found = cls(worth * (judged.truth.T.astype(float) @ judged.said))
        return found if np.linalg.svdvals(found._rates).min() >= _LEAST_DISTINCT else None

    @cached_property
    def _rates(self) -> np.ndarray:
        return self.confusions / self.confusions.sum(axis=1, keepdims=True)

    @cached_property
    def votes(self) -> np.ndarray:
        """The mean of `said @ votes` is the shares."""
        return np.linalg.inv(self._rates)

    def shares(self, said: np.ndarray) -> list[Share]:
        """`said` is (n, classes) bool. The intervals are by the delta method."""
        audited, middle = self.confusions.sum(axis=1), (said.mean(axis=0) @ self.votes).clip(0, 1)
        shares = middle / middle.sum()
        # Of one image's vote for each class, by its true class.
        scatter = (self._rates @ self.votes**2 - np.eye(len(shares))).clip(0)
        doubt, others = shares**2 / audited, audited.sum() - audited
        variance = (doubt + shares / len(said)) @ scatter
        unseen = doubt / audited + (doubt.sum() - doubt) / others
        unseen += (shares / audited + (1 - shares) / others) / len(said)
        reach = Z * np.sqrt(variance + _UNSEEN_CONFUSIONS * unseen * self.votes.diagonal() ** 2)
        rows = np.c_[shares, shares - reach, shares + reach].clip(0, 1).tolist()
        return [
            Share(count, share, (low, high))
            for count, (share, low, high) in zip(said.sum(axis=0).tolist(), rows, strict=True)
        ]
