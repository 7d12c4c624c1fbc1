"""What helps with labelling whole images, for `suggest` and the page alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from twinlens.core.settings.refit import Kept
from twinlens.model.classify.suggesting import choose_images
from twinlens.questions.scorecard import Measure
from twinlens.runs.examples import Example
from twinlens.runs.points import PointSet


@dataclass(frozen=True)
class Guesses:
    answer_at: Callable[[int], Any]
    confidence: np.ndarray  # (points,)


class Guide(ABC):
    """Positions are those of `points`, which has no test images."""

    def __init__(self, points: PointSet, kept: Kept) -> None:
        self.points, self.kept, self.space = points, kept, points.spaces[kept]

    @abstractmethod
    def guess(self, labels: Sequence[Example[Any]]) -> Guesses | None:
        """None until there are two kinds of label. It may use what `estimate` last learnt."""

    @abstractmethod
    def estimate(self, labels: Sequence[Example[Any]]) -> Measure | None:
        """The accuracy on held-out labels. None with too few."""

    def choose(
        self, count: int, taken: Sequence[int], skipped: Sequence[int], guesses: Guesses | None
    ) -> list[int]:
        """`taken` images have a label, or are about to get one."""
        outside = np.arange(len(self.points.rows), len(self.points.images))
        excluded = np.union1d(outside, np.array(skipped, np.int64))
        confidence = guesses.confidence if guesses else None
        return choose_images(self.space, count, taken, confidence, excluded)
