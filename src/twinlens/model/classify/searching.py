"""Which images are likeliest to be of one class, from a few members and some that are not.

Kernel ridge regression, in which a sample of the unlabelled images counts as no members, but
faintly. So one example is enough, and what it shares with every image counts for nothing.
"""

from collections.abc import Sequence

import numpy as np

from twinlens.model.spaces.features import chunks, sample_positions
from twinlens.model.spaces.space import Space

_SHARPNESS = 2
_PENALTY, _UNLABELLED_PENALTY = 0.1, 1.0
_MOST_MEMBERS, _MOST_OTHERS, _UNLABELLED = 500, 1000, 200


def likeness(
    space: Space, members: Sequence[int], others: Sequence[int], example: int | None = None
) -> np.ndarray:
    """A score for each point. Beside an `example`, a member counts as far as it is like that."""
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
