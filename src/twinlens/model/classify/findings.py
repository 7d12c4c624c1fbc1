"""What deserves a look: doubtful labels, confused classes, and images that no label is near."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph

from twinlens.model.classify.candidates import kappa
from twinlens.model.classify.classifier import BlendedClassifier
from twinlens.model.classify.estimate import Estimate
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.spaces.features import chunks, side_by_side
from twinlens.model.spaces.neighbours import nearest
from twinlens.model.spaces.space import Space

_DOUBTING_NEIGHBOURS = 20
_CLEAR_LEAD, _MANY_AHEAD = 0.55, 3  # over a doubtful label: in scores; or so many classes
_GROUPS_ARE_CLASSES = 0.7  # their agreement with the classifier
_CONFUSED_SHARE = 0.1  # of the smaller class's links
_UNLIKE = 0.4  # cosine between smoothed points
_LARGE_GROUP = 0.03  # of all images
_EXAMPLES = 12


@dataclass(frozen=True)
class DoubtfulLabel:
    row: int
    given: str
    likely: str


@dataclass(frozen=True)
class ConfusedClasses:
    first: str
    second: str
    share: float  # of the smaller class's neighbours that are predicted as the other


@dataclass(frozen=True)
class UnreachedGroup:
    size: int
    examples: list[int]  # rows, the most typical first


def doubtful_labels(
    space: Space, estimate: Estimate, classifier: BlendedClassifier, predicted: np.ndarray
) -> list[DoubtfulLabel]:
    """Labels that the other labels clearly contradict, as do nearly all their neighbours.

    The classifier obeys a wrong label, so where the groups are the classes, their rule speaks for
    the neighbours.
    """
    held, likely = estimate.held_out, estimate.predicted
    embeddings = (side_by_side(space.parts, rows) for rows in chunks(len(predicted)))
    logits = (classifier.group_logits(torch.from_numpy(each)) for each in embeddings)
    by_groups = np.concatenate([each.argmax(dim=1).numpy() for each in logits])
    opinion = by_groups if kappa(by_groups, predicted) >= _GROUPS_ARE_CLASSES else predicted
    neighbours = space.neighbours[held.rows, : space.within_class(_DOUBTING_NEIGHBOURS)]
    backing = (opinion[neighbours] == likely[:, None]).mean(axis=1)
    own = estimate.logits[np.arange(len(likely)), held.targets, None]
    lead, ahead = (estimate.logits - own).max(axis=1), (estimate.logits > own).sum(axis=1)
    # Where the classifier fails on the class's other labels too, the fault is likelier its own.
    found, count = (np.bincount(held.targets, w)[held.targets] for w in (estimate.right, None))
    is_plain = (2 * found >= np.maximum(count - 1, 1)) & (
        (lead > _CLEAR_LEAD) | (ahead >= _MANY_AHEAD)
    )
    doubtful = np.flatnonzero(is_plain & (backing >= 0.9))
    return [
        DoubtfulLabel(int(held.rows[i]), held.classes[held.targets[i]], held.classes[likely[i]])
        for i in doubtful[np.argsort(-lead[doubtful])]
    ]


def confused_classes(
    space: Space, known: LabelIndex, predicted: np.ndarray
) -> list[ConfusedClasses]:
    """Pairs of classes with no gap between them: many neighbours fall on either side."""
    count = len(predicted)
    members = sparse.csr_array(
        (np.ones(count, np.float32), (np.arange(count), predicted)), (count, len(known.classes))
    )
    links = (members.T @ (space.graph @ members)).toarray()
    totals = np.maximum(links.sum(axis=1), 1e-12)
    shares = np.triu(links / np.minimum(totals[:, None], totals), k=1)
    pairs = sorted(np.argwhere(shares >= _CONFUSED_SHARE), key=lambda pair: -shares[*pair])
    return [
        ConfusedClasses(known.classes[i], known.classes[j], float(shares[i, j])) for i, j in pairs
    ]


def unreached_groups(space: Space, known: LabelIndex) -> list[UnreachedGroup]:
    """Large connected parts of the graph that are unlike every label, the largest first."""
    reach = nearest(space.smoothed, space.smoothed[known.rows], 1)[0][:, 0]
    faint = np.flatnonzero(reach < _UNLIKE)
    if not len(faint):
        return []
    part = csgraph.connected_components(space.graph[faint][:, faint], directed=False)[1]
    sizes, groups = np.bincount(part), []
    for number in np.argsort(-sizes):
        if sizes[number] < max(_LARGE_GROUP * len(reach), 10):
            break
        rows = faint[part == number]
        typical = np.argsort(-(space.points[rows] @ space.points[rows].mean(axis=0)))
        groups.append(UnreachedGroup(len(rows), rows[typical[:_EXAMPLES]].tolist()))
    return groups
