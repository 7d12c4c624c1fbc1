"""What helps with labelling whole images, for `suggest` and the page alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from twinlens.core.settings.refit import Kept
from twinlens.data.tables.labels import LabelledImage
from twinlens.model.classify.suggesting import choose_images
from twinlens.runs.points import PointSet


@dataclass(frozen=True)
class Guesses:
    label_at: Callable[[int], str]
    confidence: np.ndarray  # (points,)


class Accuracy(TypedDict):
    """Of held-out labels."""

    tested: int
    accuracy: float
    low: float
    high: float


class Guide(ABC):
    """Positions are those of `points`, which has no test images."""

    def __init__(self, points: PointSet, kept: Kept) -> None:
        self.points, self.kept, self.space = points, kept, points.spaces[kept]

    @abstractmethod
    def guess(self, labels: Sequence[LabelledImage]) -> Guesses | None:
        """None until there are two kinds of label. It may use what `estimate` last learnt."""

    @abstractmethod
    def estimate(self, labels: Sequence[LabelledImage]) -> Accuracy | None:
        """None with too few labels."""

    def choose(
        self, count: int, taken: Sequence[int], skipped: Sequence[int], guesses: Guesses | None
    ) -> list[int]:
        """`taken` images have a label, or are about to get one."""
        outside = np.arange(len(self.points.rows), len(self.points.images))
        excluded = np.union1d(outside, np.array(skipped, np.int64))
        confidence = guesses.confidence if guesses else None
        return choose_images(self.space, count, taken, confidence, excluded)
