"""What helps with labelling whole images, for `suggest` and the page alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from twinlens.core.settings.refit import Kept
from twinlens.model.classify.suggesting import choose_images, likeness
from twinlens.model.spaces.by_encoder import SpaceName
from twinlens.questions.scorecard import Measure, Remark
from twinlens.runs.examples import Example, NamedAnswers
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet
from twinlens.runs.said import LIKE_IMAGE


@dataclass(frozen=True)
class Search:
    """For more of one class or tag, or for images like one example, among `points`."""

    points: PointSet
    kept: SpaceName
    labels: Sequence[Example[Any]]
    refused: Sequence[Example[str]]  # each is no member of the class that it names
    answers: NamedAnswers[Any]

    def members(self, name: str) -> list[int]:
        return self._positions(
            [item for item in self.labels if name in self.answers.names_in(item.answer)]
        )

    def sought(self, name: str | None, example: int | None) -> str:
        """What an image that is passed over is no member of."""
        return name or LIKE_IMAGE + self.points.images[example or 0].name

    def likeliest(
        self, name: str | None, example: int | None, count: int, closed: Collection[int] = ()
    ) -> list[int]:
        """Of the run's own images that no label judges. The example must be there, or a member."""
        members = self.members(name) if name else []
        shown = [] if example is None else [example]
        sought = self.sought(name, example)
        passed = self._positions([item for item in self.refused if item.answer == sought])
        judged = [item for item in self.labels if name not in self.answers.open_in(item.answer)]
        others = np.setdiff1d(
            [*self._positions(judged), *passed] if name else passed, [*members, *shown]
        )
        space = self.points.spaces[self.kept]
        scores = likeness(space, members, others.astype(int).tolist(), example)
        taken = [*self._positions(judged), *passed, *closed, *shown]
        free = np.setdiff1d(np.arange(len(self.points.rows)), taken)
        return free[np.argsort(-scores[free], kind="stable")[:count]].tolist()

    def _positions(self, items: Sequence[Example[Any]]) -> list[int]:
        return self.points.positions(item.image for item in items)


@dataclass(frozen=True)
class Guesses:
    answer_at: Callable[[int], Any]
    confidence: np.ndarray  # (points,)
    is_checked: bool  # otherwise the confidence only ranks


class Guide(ABC):
    """Positions are those of `points`, which has no test images."""

    def __init__(self, points: PointSet, kept: Kept) -> None:
        self.points, self.kept, self.space = points, kept, points.spaces[kept]

    @abstractmethod
    def guess(self, labels: Sequence[Example[Any]]) -> Guesses | None:
        """None until there are two kinds of label. It uses what was last learnt or estimated."""

    def learn(self, labels: Sequence[Example[Any]]) -> None:  # noqa: B027 - not all have any
        """The slow part of guessing, if it has one."""

    @abstractmethod
    def estimate(self, labels: Sequence[Example[Any]], run: FitRun) -> Measure | Remark:
        """The figure that a model of these labels would state, or why it has none. It learns."""

    def choose(
        self, count: int, taken: Sequence[int], skipped: Sequence[int], guesses: Guesses | None
    ) -> list[int]:
        """`taken` images have a label, or are about to get one."""
        outside = np.arange(len(self.points.rows), len(self.points.images))
        excluded = np.union1d(outside, np.array(skipped, np.int64))
        confidence = guesses.confidence if guesses else None
        return choose_images(self.space, count, taken, confidence, excluded)
