"""The report's pictures of the classes: who stands for each, and which are taken for which."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from twinlens.model.classify.assessment import Classification
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.spaces.features import sample_positions, side_by_side
from twinlens.model.spaces.space import Space
from twinlens.pages.report.galleries import most_typical

_MOST_CLASSES = 20
_MISTAKES = 6
_SHADES = 5
_MOST_GALLERIES = 500
_EXAMPLES, _EXAMPLES_IN_ALL = 6, 500  # of each sort
_CANDIDATES = 2000  # of a class, for its most typical images


@dataclass(frozen=True)
class Doubtful:
    position: int
    confidence: float
    runner_up: str


@dataclass(frozen=True)
class ClassGallery:
    kind: int
    name: str
    typical: list[int]
    doubtful: list[Doubtful]


def class_galleries(
    space: Space, known: LabelIndex, result: Classification, run_images: int
) -> list[ClassGallery]:
    """In the order of the classes. Of very many, the largest.

    The first `run_images` points have thumbnails, so a class shows others only if it has none.
    """
    sizes = np.bincount(result.predicted, minlength=len(known.classes))
    members = np.split(np.argsort(result.predicted, kind="stable"), np.cumsum(sizes)[:-1])
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_GALLERIES]).tolist()
    each = min(_EXAMPLES, _EXAMPLES_IN_ALL // len(shown))
    is_guess = np.ones(len(result.predicted), bool)
    is_guess[known.rows] = False
    galleries = []
    for kind in shown:
        own = members[kind]
        own = own[own < run_images] if (own < run_images).any() else own
        guessed = own[is_guess[own]]
        doubtful = guessed[np.argsort(result.confidence[guessed])[: min(each, len(own) // 2)]]
        candidates = np.setdiff1d(own[sample_positions(len(own), _CANDIDATES)], doubtful)
        others = result.classifier.probabilities(side_by_side(space.parts, doubtful))
        others[:, kind] = -1
        doubts = [
            Doubtful(int(at), float(result.confidence[at]), known.classes[second])
            for at, second in zip(doubtful, others.argmax(axis=1), strict=True)
        ]
        typical = most_typical(space.points, candidates)[:each].tolist()
        galleries.append(ClassGallery(kind, known.classes[kind], typical, doubts))
    return galleries


@dataclass(frozen=True)
class ConfusionRow:
    name: str
    cells: list[tuple[int, int]]  # the count, and its shade from 0 to 5 by its share of the row
    recall: float | None


@dataclass(frozen=True)
class Confusion:
    rows: list[ConfusionRow]
    left_out: int
    """Classes without a row. If there are any, each row's last cell counts them together."""
    mistakes: list[tuple[str, str, int, int]]  # true class, predicted class, count, of how many


def draw_confusion(counts: np.ndarray, classes: Sequence[str]) -> Confusion:
    """`counts` is true against predicted. Of many classes, those in the most mistakes are shown."""
    totals, wrong = counts.sum(axis=1), counts - np.diag(np.diag(counts))
    involved = wrong.sum(axis=0) + wrong.sum(axis=1)
    shown = np.sort(np.argsort(-involved, kind="stable")[:_MOST_CLASSES])
    left_out, rows = len(classes) - len(shown), []
    for kind in shown:
        total, own = int(totals[kind]), counts[kind, shown].tolist()
        own += [total - sum(own)] if left_out else []
        cells = [(count, math.ceil(_SHADES * count / max(total, 1))) for count in own]
        rows.append(
            ConfusionRow(classes[kind], cells, counts[kind, kind] / total if total else None)
        )
    pairs = np.argwhere(wrong)
    commonest = pairs[np.argsort(-wrong[wrong > 0], kind="stable")[:_MISTAKES]]
    mistakes = [(classes[i], classes[j], int(wrong[i, j]), int(totals[i])) for i, j in commonest]
    return Confusion(rows, left_out, mistakes)
