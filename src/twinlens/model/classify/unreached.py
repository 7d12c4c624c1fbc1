"""Where a class may have no label: the places that one more label would serve best.

A place's images are those that are clearly nearer to it than to every label. Had their class been
labelled, some of its labels would have fallen among them, and they would be no such place. So the
number of labels that they were due tells a missing class from a chance gap.
"""

from dataclasses import dataclass, field

import numpy as np

from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.spaces.features import sample_positions
from twinlens.model.spaces.neighbours import nearest
from twinlens.model.spaces.space import Space

_PLACES, _COUNTED, _SHOWN = 1000, 3000, 12  # images
_CLEARLY = 0.1  # in cosine between smoothed points
_UNRELATED = 0.25  # below this cosine, one point is no nearer than another
# With every class labelled, the largest gap is seldom due more, whether the labels are 40 or 500.
# The next largest is smaller.
_DUE, _DUE_NEXT = 2.2, 1.4
_LEAST_SHARE, _FEWEST = 0.02, 5  # of the images, for a group


@dataclass(frozen=True)
class UnreachedGroup:
    size: int
    examples: list[int]  # rows, the most typical first


@dataclass(frozen=True)
class Unreached:
    groups: list[UnreachedGroup] = field(default_factory=list)
    farthest: list[int] = field(default_factory=list)
    """A row for each of the next places, which are worth a look and prove nothing."""

    @property
    def size(self) -> int:
        return sum(each.size for each in self.groups)


def find_unreached(space: Space, known: LabelIndex) -> Unreached:
    smoothed, count, found = space.smoothed, len(space.points), Unreached()
    reach, label = (each[:, 0] for each in nearest(smoothed, smoothed[known.rows], 1))
    reach = np.maximum(reach, _UNRELATED)
    places, counted = sample_positions(count, _PLACES, seed=1), sample_positions(count, _COUNTED)
    offers = smoothed[places] @ smoothed[counted].T - _CLEARLY
    spread = known.only(~np.isin(known.rows, known.searched))  # a search's finds lie in a heap
    grouped = np.zeros(count, bool)
    while len(found.farthest) < _SHOWN and (sizes := (offers > reach[counted]).sum(axis=1)).any():
        nearness = smoothed @ smoothed[places[sizes.argmax()]]
        rows = np.flatnonzero(nearness - reach > _CLEARLY - 1e-4)  # sums round unlike those above
        typical = rows[np.argsort(-(space.points[rows] @ space.points[rows].mean(axis=0)))]
        own = (nearness > reach) & ~grouped  # with the fringe, which is no evidence
        is_large = min(len(rows), own.sum()) >= max(_LEAST_SHARE * count, _FEWEST)
        due = _labels_due(rows, known.targets[label], spread)
        if is_large and due >= (_DUE_NEXT if found.groups else _DUE):
            found.groups.append(UnreachedGroup(int(own.sum()), typical[:_SHOWN].tolist()))
            grouped |= own
        else:
            found.farthest.append(int(typical[0]))
        reach = np.maximum(reach, nearness)
    return found


def _labels_due(rows: np.ndarray, classes: np.ndarray, known: LabelIndex) -> float:
    """At the rate of all images, or at that of their nearest class if it is lower, as for a common
    class with no more labels than the rare ones. Being in doubt, they count half in its size."""
    labels, sizes, own = (
        np.bincount(each, minlength=len(known.classes))
        for each in (known.targets, classes, classes[rows])
    )
    rates = labels / np.maximum(sizes - own / 2, 1)
    return float(own @ np.minimum(rates, labels.sum() / len(classes)))
