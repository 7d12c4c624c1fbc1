"""Each class's share of new images, whose mix of classes may be another than the audit's.

The audit shows how often each class is taken for each other one. Undoing that corrects the counts
(the adjusted count of Gart and Buck 1966), as long as each class looks as it did.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from twinlens.model.decisions.audit import Judged
from twinlens.model.decisions.confidence import Z

FEWEST_A_CLASS = 5  # audited images
_LEAST_DISTINCT = 0.1  # a singular value; below it, the correction is mostly noise
_UNSEEN = 2.0  # mistakes of each kind, that the audit may have missed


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
    confusions: np.ndarray
    """True against said. (1, classes, classes), or for tags (tags, 2, 2) with absence first."""
    exclusive: bool

    @classmethod
    def of(cls, judged: Judged, exclusive: bool) -> Self | None:
        """None if the audit does not show every class, or the model cannot tell them apart."""
        truth, said = (_grouped(each, exclusive) for each in (judged.truth, judged.said))
        if truth.sum(axis=0).min() < FEWEST_A_CLASS:
            return None
        found = cls(np.einsum("ngt,ngs->gts", truth, said), exclusive)
        return found if np.linalg.svdvals(found._rates).min() >= _LEAST_DISTINCT else None

    @cached_property
    def _rates(self) -> np.ndarray:
        return self.confusions / self.confusions.sum(axis=2, keepdims=True)

    @cached_property
    def votes(self) -> tuple[np.ndarray, np.ndarray]:
        """A weight and an offset. The mean of `said @ weight + offset` is the shares."""
        undone = np.linalg.inv(self._rates)
        if self.exclusive:
            return undone[0], np.zeros(len(undone[0]))
        return np.diag(undone[:, 1, 1] - undone[:, 0, 1]), undone[:, 0, 1]

    def shares(self, said: np.ndarray) -> list[Share]:
        """`said` is (n, classes) bool. The intervals are by the delta method."""
        rates, audited = self._rates, self.confusions.sum(axis=2)
        undone, counts = np.linalg.inv(rates), _grouped(said, self.exclusive).mean(axis=0)
        middle = np.einsum("gs,gst->gt", counts, undone)
        shares = middle.clip(0, 1) / middle.clip(0, 1).sum(axis=1, keepdims=True)
        # Of one image's vote for each class, by its true class.
        scatter = (rates @ undone**2 - np.eye(rates.shape[1])).clip(0)
        doubt = shares**2 / audited
        variance = np.einsum("gt,gtc->gc", doubt + shares / len(said), scatter)
        others = audited.sum(axis=1, keepdims=True) - audited
        unseen = doubt / audited + (doubt.sum(axis=1, keepdims=True) - doubt) / others
        unseen += (shares / audited + (1 - shares) / others) / len(said)
        variance += _UNSEEN * unseen * np.einsum("gcc->gc", undone) ** 2
        found = np.stack([shares, *(shares + side * Z * np.sqrt(variance) for side in (-1, 1))], 2)
        rows = (found[0] if self.exclusive else found[:, 1]).clip(0, 1).tolist()
        return [
            Share(count, share, (low, high))
            for count, (share, low, high) in zip(said.sum(axis=0).tolist(), rows, strict=True)
        ]


def _grouped(marks: np.ndarray, exclusive: bool) -> np.ndarray:
    return (marks[:, None] if exclusive else np.stack([~marks, marks], axis=2)).astype(np.int64)
