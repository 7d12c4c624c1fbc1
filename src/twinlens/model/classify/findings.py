"""What the labels show: whether they have to do with what the encoder sees, which are doubtful,
and which classes are confused."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy
import torch
from scipy import sparse, special

from twinlens.model.classify.candidates import kappa
from twinlens.model.classify.classifier import BlendedClassifier
from twinlens.model.classify.estimate import Estimate, Scores
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.decisions.confidence import wilson
from twinlens.model.spaces.features import chunks, sample_positions, side_by_side
from twinlens.model.spaces.space import Space

# Finding none is no evidence that there is none; that is "unproven".
Signal = Literal["found", "unproven", "absent"]

_SHUFFLES = 1999
_SHUFFLED_LABELS = 400
_FOUND_LEVEL = 0.004  # shuffled labels pass one test for real ones this often
_HINT_LEVEL = 0.05 / 3  # for each of three tests
_MIDDLING = 1 / 3  # of the way from chance to perfect
_LEAST_ARRANGEMENTS = 30  # with fewer ways to shuffle them, no labels could stand out
_ONE_SIDED_95 = 1.645
_ROUNDING = 1e-4

_DOUBTING_NEIGHBOURS = 20
_CLEAR_LEAD, _MANY_AHEAD = 0.55, 3  # over a doubtful label: in scores; or so many classes
_GROUPS_ARE_CLASSES = 0.7  # their agreement with the classifier
_CONFUSED_SHARE = 0.1  # of the smaller class's links


def find_signal(
    space: Space, known: LabelIndex, estimate: Estimate, baseline: Estimate, at_best: float
) -> Signal | None:
    """None if there are too few labels for any arrangement of them to stand out.

    "absent" takes no hint of a signal, and enough labels to rule out even a middling classifier.
    `at_best` is the upper end of the stated interval.
    """
    embeddings = side_by_side(space.parts, known.rows)
    if np.ptp(embeddings, axis=0).max() <= _ROUNDING * np.abs(embeddings).max():
        return "absent"  # the encoder sees one picture, whatever the label
    if beats_guessing(estimate.scores):
        return "found"
    known = known.only(sample_positions(len(known.rows), _SHUFFLED_LABELS))
    if (ways := _log_arrangements(known)) < math.log(_LEAST_ARRANGEMENTS):
        return None
    by_shuffling = _odds_of_shuffling(space, known)
    if by_shuffling <= max(_FOUND_LEVEL, 2.5 * math.exp(-ways)):
        return "found"
    targets = estimate.held_out.targets
    chance, commonest = 1 / len(np.unique(targets)), np.bincount(targets).max() / len(targets)
    balanced, count = estimate.weighted(np.ones(len(known.classes)))
    ends = (wilson(max(balanced, chance), count, _ONE_SIDED_95)[1], chance), (at_best, commonest)
    may_be_middling = any(end >= guess + _MIDDLING * (1 - guess) for end, guess in ends)
    has_hint = (
        min(by_shuffling, *(_odds_of_guessing(e.scores) for e in (estimate, baseline)))
        < _HINT_LEVEL
    )
    return "unproven" if has_hint or may_be_middling else "absent"


def beats_guessing(scores: Scores) -> bool:
    # Folds share their labels, which widens the count's spread; hence the stricter level.
    return _odds_of_guessing(scores) < _FOUND_LEVEL / 10


def _odds_of_guessing(scores: Scores) -> float:
    """How often guesses that ignore the images are right so many times."""
    chance = scores.confusion.sum(axis=0) @ scores.confusion.sum(axis=1) / scores.count**2
    chance = max(chance, 1 / len(scores.confusion))
    return float(scipy.stats.binom.sf(np.trace(scores.confusion) - 1, scores.count, chance))


def _log_arrangements(known: LabelIndex) -> float:
    sizes = np.bincount(known.targets)
    # Classes of equal size may swap names without changing which images belong together.
    swaps = special.gammaln(np.bincount(sizes[sizes > 0]) + 1).sum()
    return float(special.gammaln(len(known.rows) + 1) - special.gammaln(sizes + 1).sum() - swaps)


def _odds_of_shuffling(space: Space, known: LabelIndex) -> float:
    """How often shuffled labels put the images of one class as near each other as these do."""
    points = space.points[known.rows]
    comparable = known.groups[:, None] != known.groups
    # For each label, the others ranked from 1, the farthest.
    nearness = scipy.stats.rankdata(np.where(comparable, points @ points.T, np.inf), axis=1)
    # Squared, so that the nearest few weigh most: a class may have several looks.
    weight = (nearness / np.maximum(comparable.sum(axis=1, keepdims=True), 1)) ** 2

    def togetherness(targets: np.ndarray) -> float:
        same = comparable & (targets[:, None] == targets)
        return float(weight[same].mean()) if same.any() else 0.0

    generator, observed = np.random.default_rng(0), togetherness(known.targets)
    as_high = sum(
        togetherness(generator.permutation(known.targets)) >= observed for _ in range(_SHUFFLES)
    )
    return (as_high + 1) / (_SHUFFLES + 1)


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
