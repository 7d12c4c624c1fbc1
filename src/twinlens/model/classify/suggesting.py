"""Which images to label next: typical ones of what no label covers and of what is in doubt, or
the likeliest members of one class."""

from collections.abc import Sequence

import numpy as np

from twinlens.model.spaces.features import chunks, sample_positions
from twinlens.model.spaces.neighbours import nearest
from twinlens.model.spaces.space import Space

_CANDIDATES = 3000
_REACH = 0.3  # the fall in cosine over which a label's cover drops by a factor of e
_WEIGHT_WHEN_SURE = 0.02  # of an image that the classifier is sure of; its doubt is added
_NEAR_COPY = 0.98  # cosine; stricter where ordinary neighbours come close to it

_SHARPNESS = 2
_PENALTY, _UNLABELLED_PENALTY = 0.1, 1.0
_MOST_MEMBERS, _MOST_OTHERS, _UNLABELLED = 500, 1000, 200


def choose_images(
    space: Space,
    count: int,
    labelled: Sequence[int] | np.ndarray = (),
    confidence: np.ndarray | None = None,
    excluded: Sequence[int] | np.ndarray = (),
) -> list[int]:
    """Rows, the most useful first, by greedy facility location (herding).

    `confidence` (n,) is the current classifier's. `excluded` rows are never offered and cover
    nothing. Fewer than `count` come back if only near-copies are left.
    """
    taken = np.asarray(labelled, np.int64)
    free = np.setdiff1d(np.arange(len(space.points)), np.union1d(taken, excluded))
    rows = free[sample_positions(len(free), max(_CANDIDATES, 2 * count), seed=len(taken))]
    if not len(rows):
        return []
    points, smoothed = space.points[rows], space.smoothed[rows]
    fifth = space.points[space.neighbours[rows, :5][:, -1]]
    ordinary = float(np.median(np.einsum("nr,nr->n", points, fifth)))
    near_copy = min(max(_NEAR_COPY, (3 + ordinary) / 4), 1 - 1e-5)
    served = sample_positions(len(rows), _CANDIDATES)
    weights = np.ones(len(served), np.float32)
    if confidence is not None:
        weights = (_WEIGHT_WHEN_SURE + 1 - confidence[rows[served]]).astype(np.float32)

    # A candidate stands as it is, so that a clear example beats one that lies between two kinds.
    offers = _cover(points @ smoothed[served].T)
    covered, open_rows = np.zeros(len(served), np.float32), np.ones(len(rows), bool)
    if len(taken):
        covered = _cover(nearest(smoothed[served], space.points[taken], 1)[0][:, 0])
        open_rows = nearest(points, space.points[taken], 1)[0][:, 0] < near_copy

    chosen: list[int] = []
    gains = np.where(open_rows, np.maximum(offers - covered, 0) @ weights, -1)
    while len(chosen) < count and gains.max() >= 0:
        # Gains only fall, so a stale one that still leads after its update is the best.
        best = int(gains.argmax())
        gains[best] = np.maximum(offers[best] - covered, 0) @ weights
        if gains[best] >= gains.max():
            chosen.append(int(rows[best]))
            covered = np.maximum(covered, offers[best])
            gains[points @ points[best] >= near_copy] = gains[best] = -1
    return chosen


def likeness(
    space: Space, members: Sequence[int], others: Sequence[int], example: int | None = None
) -> np.ndarray:
    """How likely each point is to be of one class, from a few members and some that are not.

    Kernel ridge regression, in which a sample of the unlabelled images counts as no members, but
    faintly. So one example is enough, and what it shares with every image counts for nothing.
    Beside an `example`, a member counts as far as it is like that.
    """
    points, own = space.points, np.array(members, np.int64)
    own = own[sample_positions(len(own), _MOST_MEMBERS)]
    wanted = np.ones(len(own))
    if example is not None:
        own = np.union1d(own, [example])
        wanted = np.exp(points[own] @ points[example] - 1)
    rivals = np.array(others, np.int64)
    rivals = rivals[np.argsort(-points[rivals] @ points[own].mean(axis=0))[:_MOST_OTHERS]]
    # In a small set, most of the members that are sought would be among them.
    sample = sample_positions(len(points), min(_UNLABELLED, len(points) // 20))
    unlabelled = np.setdiff1d(sample, [*members, *own, *others])
    centres = points[np.concatenate([own, rivals, unlabelled])]

    def kernel(of: np.ndarray) -> np.ndarray:
        return np.exp(_SHARPNESS * (of @ centres.T - 1))

    counts = [len(own) + len(rivals), len(unlabelled)]
    system = kernel(centres) + np.diag(np.repeat([_PENALTY, _UNLABELLED_PENALTY], counts))
    weights = np.linalg.solve(system, np.pad(wanted, (0, len(centres) - len(own))))
    return np.concatenate(
        [kernel(points[rows]) @ weights.astype(np.float32) for rows in chunks(len(points))]
    )


def _cover(cosines: np.ndarray) -> np.ndarray:
    return np.exp((cosines - 1) / _REACH)
