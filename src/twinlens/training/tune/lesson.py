"""What the training is to learn: the labels, and guesses on which an image's neighbours agree."""

from dataclasses import dataclass

import numpy as np

from twinlens.data.augment.sampling import batch_indices, derived_seed
from twinlens.model.spaces.space import Space

_NEIGHBOURS = 10
_AGREEING = 0.8  # of the neighbours, for a guess to be learnt
_OUTVOTING = 0.8  # of them, for one other answer, for a label to be set aside
_ROUNDING = 1e-6
_EVEN_AT = 200  # labels, that fill half of a batch. A few would soon be known by heart
_MOST_LABELLED = 0.75
UNKNOWN = -1


@dataclass(frozen=True)
class Lesson:
    """Rows are positions among the points."""

    labelled: np.ndarray
    guessed: np.ndarray
    marks: np.ndarray  # (points, classes) int8: 1, 0, or for a tag UNKNOWN
    exclusive: bool
    set_aside: int

    def batch(self, seed: int, size: int, step: int) -> np.ndarray:
        """The rows of one step."""
        labelled, guessed = self.labelled, self.guessed
        share = min(len(labelled) / (len(labelled) + _EVEN_AT), _MOST_LABELLED)
        share = max(share, len(labelled) / (len(labelled) + len(guessed)))
        first = max(round(share * size), 1)
        parts = [(labelled, first), (guessed, size - first)]
        return np.concatenate(
            [
                among[batch_indices(derived_seed(seed, number), step, count, len(among))]
                for number, (among, count) in enumerate(parts)
                if count
            ]
        )


def make_lesson(
    space: Space,
    guesses: np.ndarray,
    rows: np.ndarray,
    labels: np.ndarray,
    unlabelled: np.ndarray,
    exclusive: bool,
) -> Lesson:
    """`guesses` (points, classes) and the `labels` of `rows` are bool.

    A label that its neighbours outvote is left out, so that a wrong one is not learnt by heart.
    """
    said = guesses.copy()
    said[rows] = labels
    neighbours = space.neighbours[:, : space.within_class(_NEIGHBOURS)]
    votes = np.zeros(said.shape, np.float32)
    for column in neighbours.T:
        votes += said[column]
    votes /= neighbours.shape[1]
    # The share of the neighbours that give the same answer, for each tag or for the one class.
    backing, against = np.where(said, votes, 1 - votes), np.where(said, 1 - votes, votes)[rows]
    if exclusive:
        backing, against = (votes * said).sum(1)[:, None], (votes[rows] * ~labels).max(1)[:, None]
    is_sure = backing >= _AGREEING - _ROUNDING
    is_sure[rows] = against < _OUTVOTING - _ROUNDING
    # Where that goes for most of a class's labels, it is the neighbours that cannot see the class.
    restored = labels & ((labels & ~is_sure[rows]).sum(axis=0) * 2 > labels.sum(axis=0))
    is_sure[rows] |= restored.any(axis=1, keepdims=True) if exclusive else restored
    usable, marks = is_sure.sum(axis=1) > 0, np.where(is_sure, said, UNKNOWN).astype(np.int8)
    set_aside = int((~is_sure[rows]).any(axis=1).sum())
    return Lesson(rows[usable[rows]], unlabelled[usable[unlabelled]], marks, exclusive, set_aside)
