"""What a question with a patch head found, with each of the run's encoders."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
import scipy

from twinlens.core.settings.refit import ADAPTED, START, Kept
from twinlens.data.tables.labels import LabelledImage
from twinlens.model.classify.comparing import Effect, TrainingRisks
from twinlens.model.classify.verdict import EFFECT_WORDS
from twinlens.model.patches.gallery import Gallery
from twinlens.model.patches.head import PatchHead
from twinlens.model.patches.layout import Layout
from twinlens.model.patches.reading import PatchReader
from twinlens.model.prediction import Prediction
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet

_LOSES_DETAIL = 0.7  # a scale that leaves half the pixels
_LEAST_GAIN = 0.01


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

    def against(self, other: "Quality") -> Effect:
        """Both are of the same images."""
        gain = Quality(self.value - other.value, self.without_each - other.without_each)
        if abs(gain.value) <= max(gain.reach, _LEAST_GAIN):
            return "unclear"
        return "better" if gain.value > 0 else "worse"


@dataclass(frozen=True)
class Examined:
    quality: Quality | None


@dataclass(frozen=True)
class Learnt(Examined):
    """Its quality is that on held-out examples."""

    head: PatchHead


Lesson = TypeVar("Lesson", bound=Learnt)
Test = TypeVar("Test", bound=Examined)


@dataclass(frozen=True)
class Outcome(Generic[Lesson, Test]):
    run: FitRun
    points: PointSet
    examples: list[LabelledImage]
    typical: tuple[int, int]  # the images' size
    readers: dict[Kept, PatchReader]
    lessons: dict[Kept, Lesson]
    kept: Kept
    asked: Kept | None
    predictions: dict[int, Prediction]  # by id
    galleries: dict[str, Gallery]
    tests: dict[Kept, Test] = field(default_factory=dict)

    @property
    def lesson(self) -> Lesson:
        return self.lessons[self.kept]

    @property
    def test(self) -> Test | None:
        return self.tests.get(self.kept)

    @property
    def learning(self) -> Effect | None:
        """By the test images, if they can tell."""
        return _effect(self.tests) or _effect(self.lessons)

    def encoders_text(self, measure: str) -> str:
        if self.run.adapted is None:
            return ""
        kept = f"The {'starting' if self.kept == START else 'adapted'} encoder is kept"
        kept += ", as --keep asks." if self.asked else "."
        if self.learning is None:
            return f"{kept} These examples cannot show whether adapting helps."
        on, found = (
            ("test images", self.tests)
            if _effect(self.tests)
            else ("held-out examples", self.lessons)
        )
        before, after = by_encoder(found, "value").values()
        return (
            f"{kept} Adapting {EFFECT_WORDS[self.learning]}: on the {on}, the {measure} is "
            f"{before:.1%} before it and {after:.1%} after."
        )

    def by_point(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each point's kind and confidence, and the examples' positions, for the report's map."""
        classes, points = self.lesson.head.classes, self.points
        kinds, confidence = np.full(len(points.images), -1), np.zeros(len(points.images))
        for at, row in enumerate(points.rows.tolist()):
            if found := self.predictions.get(row):
                kinds[at], confidence[at] = classes.index(found.label), found.confidence
        labelled = np.array([points.position_of[item.image.key] for item in self.examples])
        for at, item in zip(labelled, self.examples, strict=True):
            kinds[at] = classes.index(item.label) if item.label in classes else kinds[at]
        return kinds.clip(0), confidence, labelled[kinds[labelled] >= 0]


def by_encoder(found: Mapping[Kept, Examined], measure: str) -> dict[str, float | None]:
    """For the summary."""
    qualities = {name: found[name].quality if name in found else None for name in (START, ADAPTED)}
    return {f"{name}_{measure}": each.value if each else None for name, each in qualities.items()}


def choose_encoder(lessons: Mapping[Kept, Learnt], keep: Kept | None, risks: TrainingRisks) -> Kept:
    """Adapting seldom helps patches, so it has to prove itself."""
    return keep or (ADAPTED if _effect(lessons) == "better" and not risks.failure else START)


def _effect(found: Mapping[Kept, Examined]) -> Effect | None:
    before, after = (found[name].quality if name in found else None for name in (START, ADAPTED))
    return after.against(before) if before and after else None


def shrinking_text(layout: Layout, size: tuple[int, int]) -> str | None:
    if (scale := layout.scale(*size)) > _LOSES_DETAIL:
        return None
    return (
        f"The images are about {size[0]}×{size[1]} px, and are shrunk to {scale:.0%} of that, so "
        "small details are lost. --tile 448 reads them at full resolution."
    )
