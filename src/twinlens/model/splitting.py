"""What is scored was never taught: which images belong together, and how they are held out.

The user's groups and near-copies are joined into units, and a unit is only ever held out whole.
Every estimate, audit, tuning and student is split here.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from twinlens.model.spaces.neighbours import nearest
from twinlens.model.spaces.space import Space

FOLDS = 5
FEWEST_TO_JUDGE = 8  # labels that a tuned encoder was not trained on
# A near-copy, such as another exposure of a tile, is much nearer than both images' ordinary
# neighbours. Among very many copies no neighbour is ordinary, so a small distance counts too.
_NEARER, _SAME_PICTURE = 0.75, 0.1
ORDINARY_NEIGHBOUR = 20
_LARGEST_UNIT = 10  # without a limit, densely labelled images would chain into one
_HELD_BACK_SHARE, _MOST_HELD_BACK = 0.2, 500
_MOST_WITHHELD = 0.2  # of a student's images: the judging ones and their near-copies


class HeldFold(NamedTuple):
    members: np.ndarray  # positions among the images that are dealt
    withheld: np.ndarray  # the points whose labels must not teach the model that answers for them


@dataclass(frozen=True)
class Splitter:
    """Some examples, in a space in which no label has drawn a class together."""

    space: Space
    rows: np.ndarray  # (l,) positions among the points
    groups: np.ndarray  # (l,) numbers from 0, equal for images of one slide, patient or scene
    nearer: float = 1.0  # less for a stricter idea of a near-copy

    @cached_property
    def units(self) -> np.ndarray:
        """Each example's unit, whatever its answer."""
        return self._joined(np.zeros(len(self.rows), np.int64), self._floor)[0]

    @property
    def scenes(self) -> np.ndarray:
        """Units that are no independent trials. Where images vary in few ways, many lie near each
        other by chance, so these must be nearer than 1 in 100 of the ordinary neighbours would."""
        space, ordinary = self.space, self.space.within_class(ORDINARY_NEIGHBOUR)
        twice = space.distances(self.rows, space.neighbours[self.rows, : 2 * ordinary][:, -1])
        halving = np.median(space.reach(self.rows, ordinary) / np.maximum(twice, 1e-9))
        return replace(self, nearer=min(halving ** np.log2(100) / _NEARER, 1)).units

    def units_within(self, classes: np.ndarray) -> tuple[np.ndarray, list[int]]:
        """With only the near-copies of one class joined.

        Also returns the classes that would be a single unit. Their near-copies stay apart, since
        nothing else could be held out, and so they flatter an estimate.
        """
        return self._joined(classes, _SAME_PICTURE)

    def folds(self, most: int = FOLDS) -> np.ndarray:
        """Each example's fold, at random. No fold is empty."""
        turns = np.random.default_rng(0).permutation(self.units.max() + 1)[self.units]
        order = np.argsort(turns, kind="stable")
        return deal(self.units[order], most=most)[np.argsort(order)]

    def folds_of(self, rows: np.ndarray) -> list[HeldFold]:
        """For the examples at these points alone, in order. The others only teach."""
        chosen = np.flatnonzero(np.isin(self.rows, rows))
        # Near-copies can chain large groups into one unit, whose fold would have nothing left to
        # learn from. A fold lacks its near-copies however it is dealt.
        is_chained = np.bincount(self.units[chosen]).max() > len(chosen) / FOLDS
        folds = deal((self.groups if is_chained else self.units)[chosen])
        members = (np.flatnonzero(folds == fold) for fold in range(folds.max() + 1))
        return [HeldFold(each, self.related_to(rows[each])) for each in members]

    def related_to(self, rows: np.ndarray) -> np.ndarray:
        """The points of the examples that are these, of their groups, or near-copies of them."""
        chosen = np.isin(self.rows, rows)
        examples, others, _ = self._pairs(self._floor)
        found = np.isin(self.groups, self.groups[chosen])
        found |= np.isin(self.rows, others[chosen[examples]])
        found[examples[np.isin(others, rows)]] = True
        return self.rows[found]

    def stand_alone(self, rows: np.ndarray) -> np.ndarray:
        """Which of any points share neither a group nor a picture with another example."""
        in_groups = self.rows[np.bincount(self.groups)[self.groups] > 1]
        return ~np.isin(rows, np.r_[in_groups, self._pairs(self._floor)[1]])

    @property
    def _floor(self) -> float:
        """Where no class tells, a crowd of images that look the same is a kind of image, such as
        the parts on a line. Only a tiny set has no ordinary neighbours to go by."""
        return _SAME_PICTURE if len(self.space.points) < ORDINARY_NEIGHBOUR else 0.0

    @cached_property
    def _neighbours(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each example's nearest points, their distances, and the pairs' ordinary ones: (l, k)."""
        space, near = self.space, self.space.neighbours[self.rows, :ORDINARY_NEIGHBOUR]
        distances = np.column_stack([space.distances(self.rows, column) for column in near.T])
        reach = space.reach(near.ravel(), ORDINARY_NEIGHBOUR).reshape(near.shape)
        own = space.reach(self.rows, ORDINARY_NEIGHBOUR)[:, None]
        return near, distances, np.minimum(reach, own)

    def _pairs(self, floor: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Examples, the points that are near-copies of them, and how near; the nearest first."""
        near, distances, reach = self._neighbours
        found = are_near(distances, self.nearer * reach, floor)
        order = np.argsort(distances[found], kind="stable")
        return np.nonzero(found)[0][order], near[found][order], distances[found][order]

    def _joined(self, classes: np.ndarray, floor: float) -> tuple[np.ndarray, list[int]]:
        if len(self.rows) < 2:
            return self.groups, []
        kinds, groups = classes.tolist(), self.groups.tolist()
        joined = DisjointSet(groups)
        # The group that an image belongs to within a class. An unlabelled one can join two labels.
        group_of = dict(zip(zip(kinds, self.rows.tolist(), strict=True), groups, strict=True))
        for at, point, distance in zip(*(e.tolist() for e in self._pairs(floor)), strict=True):
            own, other = groups[at], group_of.setdefault((kinds[at], point), groups[at])
            has_room = joined.subset_size(own) + joined.subset_size(other) <= _LARGEST_UNIT
            if has_room or distance <= floor:
                joined.merge(own, other)

        units, all_alike = np.array([joined[group] for group in groups]), []
        for kind in np.unique(classes).tolist():
            members = classes == kind
            if len(np.unique(units[members])) == 1 < len(np.unique(self.groups[members])):
                all_alike.append(kind)
                apart = np.isin(units, units[members])
                units[apart] = self.groups[apart]
        return np.unique(units, return_inverse=True)[1], all_alike


def with_finders(
    space: Space, rows: np.ndarray, groups: np.ndarray, classes: np.ndarray, is_fair: np.ndarray
) -> np.ndarray:
    """The groups, after each label that a search found has joined the nearest fair one of its
    class. It was found for being like that one, and would give it away."""
    joined = DisjointSet(groups.tolist())
    for kind in np.unique(classes[~is_fair]):
        own, finders = (np.flatnonzero((classes == kind) & each) for each in (~is_fair, is_fair))
        finders = finders if len(finders) else own[:1]
        which = nearest(space.points[rows[own]], space.points[rows[finders]], 1)[1][:, 0]
        for pair in zip(groups[own].tolist(), groups[finders[which]].tolist(), strict=True):
            joined.merge(*pair)
    return np.unique([joined[group] for group in groups.tolist()], return_inverse=True)[1]


def are_near(distances: np.ndarray, reach: np.ndarray, floor: float = _SAME_PICTURE) -> np.ndarray:
    """Whether pairs of points are near-copies. `reach` is the distance to an ordinary neighbour."""
    return distances <= np.maximum(_NEARER * reach, floor)


def deal(units: np.ndarray, classes: np.ndarray | None = None, most: int = FOLDS) -> np.ndarray:
    """Each example's fold. The largest unit goes first, to the fold with the least of its classes,
    so that each class is dealt out evenly."""
    classes = np.zeros(len(units), np.int64) if classes is None else classes
    members, sizes = _members(units, np.arange(len(units))), np.bincount(classes)
    dealt = np.zeros((min(most, len(members), sizes.max()), len(sizes)), np.int64)
    folds = np.empty(len(units), np.int64)
    for own in sorted(members, key=len, reverse=True):
        holds = np.bincount(classes[own], minlength=len(sizes))
        folds[own] = fold = np.lexsort((dealt.sum(axis=1), dealt @ holds))[0]
        dealt[fold] += holds
    return folds


def hold_back(
    units: np.ndarray, classes: np.ndarray, always: np.ndarray, never: np.ndarray, seed: int
) -> np.ndarray:
    """A fifth of each class, and at most half, to judge a training. All three masks are (l,).

    A unit with one of `always` is held back, and else none with one of `never` is.
    """
    sizes, count = np.bincount(classes), len(units)
    share = np.clip(_HELD_BACK_SHARE, FEWEST_TO_JUDGE / count, _MOST_HELD_BACK / count)
    wanted = np.minimum(np.ceil(share * sizes - 1e-9), sizes // 2)
    held = np.isin(units, units[always])
    have = np.bincount(classes[held & ~never], minlength=len(sizes))
    is_open = ~held & ~np.isin(units, units[never])
    order = np.random.default_rng(seed).permutation(count)
    for own in _members(units, order[is_open[order]]):
        more = have + np.bincount(classes[own], minlength=len(sizes))
        is_nearer = np.abs(more - wanted).sum() < np.abs(have - wanted).sum()
        is_first = not have[more > have].any()  # a class's units may all be large
        if (is_nearer or is_first) and (more <= sizes // 2)[more > have].all():
            held[own], have = True, more
    return held


def hold_out(
    points: np.ndarray, groups: np.ndarray, drawn: np.ndarray
) -> tuple[np.ndarray, list[int]]:
    """For a student, which learns from every image: the rows that may teach it, and as many of
    `drawn` as can judge it. Only their own neighbours are searched, as the images may be many."""
    cosines, neighbours = nearest(points[drawn], points, ORDINARY_NEIGHBOUR + 1)
    distances = np.sqrt(np.maximum(2 - 2 * cosines, 0))
    # In a small set the neighbour that should be an ordinary one is of another class.
    reach = distances[:, -1:] * (len(points) >= 10 * ORDINARY_NEIGHBOUR)
    withheld, judging = np.zeros(len(points), bool), []
    for row, near, copies in zip(drawn, neighbours, are_near(distances, reach), strict=True):
        if withheld.mean() < _MOST_WITHHELD:
            own = groups == groups[row]
            withheld |= own & (own.mean() <= 0.5)  # or too little would be left to learn from
            withheld[[row, *near[copies]]] = True
            judging.append(row)
    return np.flatnonzero(~withheld), judging


def _members(units: np.ndarray, order: np.ndarray) -> list[list[int]]:
    """The positions of `order`, by unit."""
    members: dict[int, list[int]] = {}
    for position, unit in zip(order.tolist(), units[order].tolist(), strict=True):
        members.setdefault(unit, []).append(position)
    return list(members.values())
