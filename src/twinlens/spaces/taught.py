"""The images whose labels trained an encoder, which must never score it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from twinlens.spaces.neighbours import nearest
from twinlens.spaces.space import Space

# A near-copy, such as another exposure of a tile, is much nearer than both images' ordinary
# neighbours. Among very many copies no neighbour is ordinary, so a small distance counts too.
NEARER, SAME_PICTURE = 0.75, 0.1
ORDINARY_NEIGHBOUR = 20


@dataclass(frozen=True)
class Taught:
    start: Space  # of the starting encoder, in which training has not drawn a class together
    rows: np.ndarray
    """The points whose label trained it, or that of another image of their group."""
    former: np.ndarray
    """(k, d): the start's embeddings of those that are no labels now. A file that was copied or
    moved comes back as another image, and only these tell."""

    def includes(self, rows: np.ndarray) -> np.ndarray:
        found = np.isin(rows, self.rows)
        if len(self.former) and len(rows):
            distances, which = self._nearest_former(self.start.points[rows])
            pairs = rows, self._stand_ins[which]
            reach = np.minimum(*(self.start.reach(each, ORDINARY_NEIGHBOUR) for each in pairs))
            found |= distances <= np.maximum(NEARER * reach, SAME_PICTURE)
        return found

    def has_picture(self, embeddings: np.ndarray) -> np.ndarray:
        """For the start's embeddings of images that have no label."""
        if not len(self.former):
            return np.zeros(len(embeddings), bool)
        return self._nearest_former(self.start.place(embeddings))[0] <= SAME_PICTURE

    def _nearest_former(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        placed = self.start.place(self.former)
        which = nearest(points, placed, 1)[1][:, 0]
        return np.linalg.norm(points - placed[which], axis=1), which

    @cached_property
    def _stand_ins(self) -> np.ndarray:
        return nearest(self.start.place(self.former), self.start.points, 1)[1][:, 0]
