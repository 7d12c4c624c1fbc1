"""Which images stand for each group and each prototype."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from twinlens.model.spaces.space import k_means, unit
from twinlens.questions.results import most_typical

_MOST_GROUPS, _GROUP_EXAMPLES = 10, 12
_MOST_PROTOTYPES, _PROTOTYPE_EXAMPLES = 64, 4


@dataclass(frozen=True)
class Group:
    name: str
    share: float  # of the images
    examples: list[int]


@dataclass(frozen=True)
class Prototypes:
    count: int
    used: int
    sampled: int  # images
    largest: list[Group]  # named after their commonest class, if there are classes


def similar_groups(points: np.ndarray, positions: np.ndarray) -> tuple[list[Group], np.ndarray]:
    """Clusters of the images at `positions`, the largest first, and each image's cluster."""
    found = k_means(points, min(_MOST_GROUPS, max(len(points) // 8, 1)))[1]
    sizes = np.bincount(found)
    order = np.argsort(-sizes, kind="stable")
    groups = []
    for number, cluster in enumerate(order[: np.count_nonzero(sizes)], 1):
        typical = most_typical(points, np.flatnonzero(found == cluster))[:_GROUP_EXAMPLES]
        share = sizes[cluster] / len(points)
        groups.append(Group(f"Group {number}", share, positions[typical].tolist()))
    return groups, np.argsort(order)[found]


def collected_by_prototypes(
    scores: np.ndarray, positions: np.ndarray, labels: Sequence[str] | None = None
) -> Prototypes:
    """`scores` (n, prototypes) and `labels` belong to the images at `positions`."""
    scores = unit(np.nan_to_num(scores.astype(np.float64), posinf=0, neginf=0))
    chosen = scores.argmax(axis=1)
    sizes = np.bincount(chosen)
    used, largest = int(np.count_nonzero(sizes)), []
    for prototype in np.argsort(-sizes, kind="stable")[: min(used, _MOST_PROTOTYPES)]:
        own, name = np.flatnonzero(chosen == prototype), ""
        if labels is not None:
            label, count = Counter(labels[int(at)] for at in own).most_common(1)[0]
            name = f"{count / len(own):.0%} {label}"
        best = own[np.argsort(-scores[own, prototype])[:_PROTOTYPE_EXAMPLES]]
        largest.append(Group(name, len(own) / len(chosen), positions[best].tolist()))
    return Prototypes(scores.shape[1], used, len(chosen), largest)
