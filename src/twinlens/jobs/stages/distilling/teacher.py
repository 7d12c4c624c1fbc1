"""The run as a teacher, and a student beside it: agreement, accuracy and speed."""

import statistics
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import PathLike, Precision
from twinlens.core.system import console
from twinlens.data.datasets.sources import ImageRef
from twinlens.errors import InputError
from twinlens.model.classify.classifier import Classifier
from twinlens.model.decisions.confidence import wilson
from twinlens.model.loading import load
from twinlens.model.model import Model, answers_of
from twinlens.model.spaces.by_encoder import ENCODERS_OF
from twinlens.model.spaces.features import chunks
from twinlens.questions.base import Auditable, able
from twinlens.runs.examples import Example
from twinlens.runs.fit_run import FitRun
from twinlens.training.distill.verdict import Accuracy, Agreement, Pair

_ROUNDS, _SECONDS_A_ROUND, _WARMING_IMAGES = 3, 0.8, 16
_FEWEST_OF_A_CLASS, _LEAST_FOUND = 4, 0.5


@dataclass(frozen=True)
class Teacher:
    run: FitRun
    model: Model
    head: Classifier

    @classmethod
    def open(cls, path: PathLike, precision: Precision) -> Self:
        run, model = FitRun.open(path), load(path, precision=precision)
        if not isinstance(head := model.require_classes("distill"), Classifier):
            raise InputError(
                f"distill serves classes and tags, and {path} draws maps of {head.question}. To "
                "make those faster, fit it with a smaller --size or --encoder."
            )
        if run.plan.tile:
            raise InputError(
                f"A student sees each image whole and small, and {path} reads them in tiles. Cut "
                "the images into tiles and fit those, or fit a run without --tile."
            )
        return cls(run, model, head)

    def answers(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities (n, classes) and the points (n, r) of the run's images."""
        stored = [self.run.embeddings(name) for name in ENCODERS_OF[self.run.record.kept]]
        probabilities, points = [], []
        for some in chunks(len(ids)):
            embeddings = np.hstack([each.read(ids[some]) for each in stored])
            probabilities.append(self.head.probabilities(embeddings))
            points.append(self.head.points(torch.from_numpy(embeddings)).numpy())
        return np.concatenate(probabilities), np.concatenate(points)

    def images(self, ids: Iterable[int]) -> list[ImageRef]:
        return [self.run.manifest.entries[number].image for number in ids]


def agreement(
    teacher: Teacher, student: Model, ids: np.ndarray, reading: ReadingSettings
) -> Agreement:
    head, found = teacher.head, student.apply(teacher.images(ids), reading, head=student.head)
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
    teacher: Teacher, student: Model, test: Sequence[Example[Any]], reading: ReadingSettings
) -> Accuracy | None:
    taught = set(teacher.model.encoder.spec.taught)
    test = [item for item in test if item.image.checksum not in taught]
    found = student.apply([item.image for item in test], reading, head=student.head)
    if lost := found.skipped:
        console.warn(
            f"{len(lost):,} test images are not scored, such as {lost[0].name}: {lost[0].reason}."
        )
    if not (items := [test[at] for at in found.positions]):
        return None
    run, head, images = teacher.run, teacher.head, [item.image for item in items]
    embedded = [run.embed(run.encoders[n], images, reading) for n in ENCODERS_OF[run.record.kept]]
    theirs = head.probabilities(np.hstack([each.embeddings for each in embedded]))
    answers = able(head.question, Auditable, "--test").answers
    truth = answers.as_array([item.answer for item in items], head.classes)
    is_open = answers.open_array([item.answer for item in items], head.classes)
    ours, runs = (
        ((head.said(each) == truth) | is_open).all(axis=1) for each in (found.embeddings, theirs)
    )
    return Accuracy(len(items), float(ours.mean()), float(runs.mean()), int((ours != runs).sum()))


def speeds(
    student: Model, teacher: Model, images: Sequence[ImageRef], reading: ReadingSettings
) -> Pair:
    """Images a second from file to answer. The two take turns, and each gets its median."""

    def speed(model: Model, count: int) -> float:
        some, started = images[: max(count, _WARMING_IMAGES)], time.perf_counter()
        answered = list(answers_of(model, some, reading, None, False))
        return len(answered) / (time.perf_counter() - started)

    models = student, teacher
    for model in models:
        speed(model, 0)  # makes its fast copy
    counts = [int(_SECONDS_A_ROUND * speed(model, 0)) for model in models]
    rounds = [list(map(speed, models, counts)) for _ in range(_ROUNDS)]
    return Pair(*map(statistics.median, zip(*rounds, strict=True)))
