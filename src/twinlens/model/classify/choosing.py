"""Which images to label next: typical ones of what no label covers, and of what is in doubt."""

from collections.abc import Sequence

import numpy as np

from twinlens.model.spaces.features import sample_positions
from twinlens.model.spaces.neighbours import nearest
from twinlens.model.spaces.space import Space

_CANDIDATES = 3000
_REACH = 0.3  # the fall in cosine over which a label's cover drops by a factor of e
_WEIGHT_WHEN_SURE = 0.02  # of an image that the classifier is sure of; its doubt is added
_NEAR_COPY = 0.98  # cosine; stricter where ordinary neighbours come close to it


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


def _cover(cosines: np.ndarray) -> np.ndarray:
    return np.exp((cosines - 1) / _REACH)
