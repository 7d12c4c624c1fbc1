"""The student beside its teacher: agreement, accuracy and speed."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.tables.labels import LabelledImage
from twinlens.jobs.stages.distilling.teacher import Teacher
from twinlens.model.decisions.confidence import wilson
from twinlens.model.head import ClassHead
from twinlens.model.model import Model, answers_of

_ROUNDS, _SECONDS_A_ROUND, _WARMING_IMAGES = 3, 0.8, 16
_FEWEST_OF_A_CLASS, _LEAST_FOUND = 4, 0.5


@dataclass(frozen=True)
class Pair:
    student: float
    run: float


@dataclass(frozen=True)
class Agreement:
    """On images that the student was not trained on. With tags, on all of an image's."""

    images: int
    share: float
    interval: tuple[float, float]
    expected_loss: float
    """Of accuracy, if the run's probabilities are true. It cannot show a gain."""
    missed: list[str]
    """Classes of which the student finds under half of what the run does."""
    review: Pair | None
    """The shares that are marked for review."""


@dataclass(frozen=True)
class Accuracy:
    images: int
    student: float
    run: float


def agreement(
    teacher: Teacher, student: Model, ids: np.ndarray, reading: ReadingSettings
) -> Agreement:
    head, images = teacher.head, [teacher.run.manifest.entries[number].image for number in ids]
    found = student.apply(images, reading, head=student.head)
    probabilities = teacher.answers(ids[found.positions])[0]
    ours, theirs = (
        head.decisions.rule(torch.from_numpy(each)) for each in (found.embeddings, probabilities)
    )
    said, wanted = ours.said.numpy(), theirs.said.numpy()
    same = (said == wanted).all(axis=1)
    chances = [_chance_of(each, probabilities, head.exclusive) for each in (wanted, said)]
    counts, hits = wanted.sum(axis=0), (said & wanted).sum(axis=0)
    missed = (counts >= _FEWEST_OF_A_CLASS) & (hits < _LEAST_FOUND * counts)
    review = Pair(*(float(each.review.float().mean()) for each in (ours, theirs)))
    return Agreement(
        len(same),
        float(same.mean()),
        wilson(float(same.mean()), len(same)),
        max(float((chances[0] - chances[1]).mean()), 0.0),
        [head.classes[kind] for kind in np.flatnonzero(missed)],
        None if head.decisions.rule.review_below is None else review,
    )


def _chance_of(said: np.ndarray, probabilities: np.ndarray, exclusive: bool) -> np.ndarray:
    if exclusive:
        return (said * probabilities).sum(axis=1)
    return np.where(said, probabilities, 1 - probabilities).prod(axis=1)


def accuracy(
    teacher: Teacher, student: Model, test: Sequence[LabelledImage], reading: ReadingSettings
) -> Accuracy | None:
    found = student.apply([item.image for item in test], reading, head=student.head)
    if lost := found.skipped:
        console.warn(
            f"{len(lost):,} test images are not scored, such as {lost[0].name}: {lost[0].reason}."
        )
    if not (items := [test[at] for at in found.positions]):
        return None
    theirs = teacher.probabilities([item.image for item in items], reading)
    return Accuracy(
        len(items), *(_right(teacher.head, p, items) for p in (found.embeddings, theirs))
    )


def _right(head: ClassHead, probabilities: np.ndarray, items: Sequence[LabelledImage]) -> float:
    truth = head.said_by([item.label for item in items])
    return float((head.said(probabilities) == truth).all(axis=1).mean())


def speeds(
    student: Model, teacher: Model, images: Sequence[ImageRef], reading: ReadingSettings
) -> Pair:
    """Images a second from file to answer. The two take turns, and each gets its median."""

    def speed(model: Model, count: int) -> float:
        some, started = images[: max(count, _WARMING_IMAGES)], time.perf_counter()
        return len(list(answers_of(model, some, reading, None, False))) / (
            time.perf_counter() - started
        )

    models = student, teacher
    for model in models:
        speed(model, 0)  # makes its fast copy
    counts = [int(_SECONDS_A_ROUND * speed(model, 0)) for model in models]
    rounds = [list(map(speed, models, counts)) for _ in range(_ROUNDS)]
    return Pair(*map(statistics.median, zip(*rounds, strict=True)))
