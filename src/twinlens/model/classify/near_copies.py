"""Labelled images that show the same thing, which would give each other away when held out."""

from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.spaces.space import Space
from twinlens.model.spaces.taught import NEARER, ORDINARY_NEIGHBOUR, SAME_PICTURE

_MOST_LABELS = 10  # in a group; without a limit, densely labelled images would chain into one


def join_near_copies(space: Space, known: LabelIndex) -> tuple[LabelIndex, list[str]]:
    """The labels, with the near-copies within each class in one group.

    Also returns the classes whose labels would all be one group. These stay apart, since nothing
    else could be held out, and so they flatter the estimate.
    """
    near = space.neighbours[known.rows, :ORDINARY_NEIGHBOUR]
    distances = np.column_stack([space.distances(known.rows, column) for column in near.T])
    reach = space.reach(near.ravel(), ORDINARY_NEIGHBOUR).reshape(near.shape)
    reach = np.minimum(reach, space.reach(known.rows, ORDINARY_NEIGHBOUR)[:, None])
    pairs = np.argwhere(distances <= np.maximum(NEARER * reach, SAME_PICTURE))

    joined = DisjointSet(known.groups.tolist())
    targets, groups = known.targets.tolist(), known.groups.tolist()
    # The group that an image belongs to within a class. An unlabelled one can join two labels.
    group_of = dict(zip(zip(targets, known.rows.tolist(), strict=True), groups, strict=True))
    for label, place in pairs[np.argsort(distances[*pairs.T], kind="stable")].tolist():
        own = groups[label]
        other = group_of.setdefault((targets[label], int(near[label, place])), own)
        has_room = joined.subset_size(own) + joined.subset_size(other) <= _MOST_LABELS
        if has_room or distances[label, place] <= SAME_PICTURE:
            joined.merge(own, other)

    merged, all_alike = np.array([joined[group] for group in groups]), []
    for target, name in enumerate(known.classes):
        own_labels = known.targets == target
        if len(np.unique(merged[own_labels])) == 1 < len(np.unique(known.groups[own_labels])):
            all_alike.append(name)
            apart = np.isin(merged, merged[own_labels])
            merged[apart] = known.groups[apart]
    return replace(known, groups=merged), all_alike
