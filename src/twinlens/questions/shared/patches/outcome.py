"""What a question with a patch head found."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import scipy

from twinlens.core.settings.refit import Kept
from twinlens.model.patches.gallery import Gallery
from twinlens.model.patches.head import PatchHead
from twinlens.model.patches.layout import Layout
from twinlens.model.patches.reading import PatchReader
from twinlens.model.prediction import Prediction
from twinlens.runs.examples import Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet

_LOSES_DETAIL = 0.7  # a scale that leaves half the pixels


@dataclass(frozen=True)
class Quality:
    """A score from 0 to 1, and what it is without each of the images that it was measured on."""

    value: float
    without_each: np.ndarray

    @property
    def reach(self) -> float:
        """Half the width of its 95% interval, by the jackknife."""
        count = len(self.without_each)
        if count < 2:
            return 1.0
        return float(
            scipy.stats.t.ppf(0.975, count - 1) * self.without_each.std() * (count - 1) ** 0.5
        )

    @property
    def interval(self) -> list[float]:
        return [max(self.value - self.reach, 0.0), min(self.value + self.reach, 1.0)]


@dataclass(frozen=True)
class Examined:
    quality: Quality | None


@dataclass(frozen=True)
class Learnt(Examined):
    """Its quality is that on held-out examples."""

    head: PatchHead


LessonT = TypeVar("LessonT", bound=Learnt)
TestT = TypeVar("TestT", bound=Examined)


@dataclass(frozen=True)
class PatchOutcome(Generic[LessonT, TestT]):
    run: FitRun
    points: PointSet
    examples: list[Example[Any]]
    typical: tuple[int, int]  # the images' size
    kept: Kept
    reader: PatchReader
    lesson: LessonT
    predictions: dict[int, Prediction]  # by id
    galleries: dict[str, Gallery]
    test: TestT | None = None

    def by_point(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each point's kind and confidence, and the examples' positions, for the report's map."""
        classes, points = self.lesson.head.classes, self.points
        kinds, confidence = np.full(len(points.images), -1), np.zeros(len(points.images))
        for at, row in enumerate(points.rows.tolist()):
            if found := self.predictions.get(row):
                kinds[at], confidence[at] = classes.index(found.label), found.confidence
        labelled = np.array([points.position_of[item.image.key] for item in self.examples])
        for at, item in zip(labelled, self.examples, strict=True):
            kinds[at] = classes.index(item.answer) if item.answer in classes else kinds[at]
        return kinds.clip(0), confidence, labelled[kinds[labelled] >= 0]


def shrinking_text(layout: Layout, size: tuple[int, int]) -> str | None:
    if (scale := layout.scale(*size)) > _LOSES_DETAIL:
        return None
    return (
        f"The images are about {size[0]}×{size[1]} px, and are shrunk to {scale:.0%} of that, so "
        "small details are lost. --tile 448 reads them at full resolution."
    )
