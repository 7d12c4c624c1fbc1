"""The images whose labels trained an encoder, which must never score it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from twinlens.model.spaces.neighbours import nearest
from twinlens.model.spaces.space import Space
from twinlens.model.splitting import ORDINARY_NEIGHBOUR, are_near

_COPY = 0.03  # a distance that rounding explains


@dataclass(frozen=True)
class Seen:
    rows: np.ndarray
    """The points whose label trained it, or that of another image of their group."""
    embeddings: np.ndarray
    """(k, d): the start's embeddings of the images that did. A file that was copied or moved comes
    back as another image, and only these tell."""
    is_former: np.ndarray
    """(k,): those that have no label now, and so join no label's near-copies."""


@dataclass(frozen=True)
class Taught:
    start: Space  # of the starting encoder, in which training has not drawn a class together
    seen: Seen

    def includes(self, rows: np.ndarray) -> np.ndarray:
        points = self.start.points[rows]
        found = np.isin(rows, self.seen.rows) | (_nearest(points, self._placed)[0] <= _COPY)
        if self.seen.is_former.any():
            distances, which = _nearest(points, self._placed[self.seen.is_former])
            pairs = rows, self._stand_ins[which]
            reach = np.minimum(*(self.start.reach(each, ORDINARY_NEIGHBOUR) for each in pairs))
            found |= are_near(distances, reach)
        return found

    def has_picture(self, embeddings: np.ndarray) -> np.ndarray:
        """For the start's embeddings of any images."""
        return _nearest(self.start.place(embeddings), self._placed)[0] <= _COPY

    @cached_property
    def _placed(self) -> np.ndarray:
        return self.start.place(self.seen.embeddings)

    @cached_property
    def _stand_ins(self) -> np.ndarray:
        return _nearest(self._placed[self.seen.is_former], self.start.points)[1]


def _nearest(points: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    which = nearest(points, among, 1)[1][:, 0]
    return np.linalg.norm(points - among[which], axis=1), which
