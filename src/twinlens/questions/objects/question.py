"""How many are there, and where? Taught by --points."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import parse_pixel_size
from twinlens.data.datasets.sources import ImageRef, is_intact
from twinlens.data.marks.objects import Objects
from twinlens.errors import InputError
from twinlens.model.patches.reading import PatchReader
from twinlens.questions.base import Examples, ExampleSource
from twinlens.questions.objects.examples import ObjectFormat, own_files, read_objects
from twinlens.questions.objects.head import ObjectFinder
from twinlens.questions.objects.learning import Lessons, shown, with_sizes
from twinlens.questions.objects.results import ObjectOutcome, count_all, results_of
from twinlens.questions.objects.scoring import (
    BlobFinder,
    calibration_of,
    peaks_of,
    threshold_of,
)
from twinlens.questions.objects.tally import Tally
from twinlens.questions.objects.views import Marked
from twinlens.questions.results import Results
from twinlens.questions.scorecard import Basis
from twinlens.questions.shared.patches import PatchQuestion, PatchWork, example_fields
from twinlens.questions.shared.splitting import splitter_of, units_apart, unlabelled_rows
from twinlens.runs.examples import Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet

_DEPTHS = 1 / 3, 1  # texture, and meaning
_FOLDS = 3
UNMARKED, _FOR_THRESHOLD = 24, 30  # images, at most
VIEWS, STEPS, FOLD_STEPS = (128, 384), 1000, 400
QUICK_VIEWS, QUICK_STEPS = (48, 48), 250


class ObjectQuestion(PatchQuestion[Objects, ObjectOutcome]):
    answers = ObjectFormat()
    takes_test_images = True
    shrinks = False

    def own_files(self, sources: Sequence[Path], reading: ReadingSettings) -> set[str]:
        return own_files(sources, reading)

    def read(self, source: ExampleSource[Objects]) -> Sequence[Example[Any]]:
        return read_objects(source)

    def require_enough(self, examples: Sequence[Example[Objects]], source: str) -> None:
        if not any(each.answer.covers(s.x, s.y) for each in examples for s in each.answer.spots):
            raise InputError(
                f"{source} marks no object in readable images. Mark every object in a few."
            )

    def next_step(self, table: str) -> tuple[str, str]:
        return "Mark every object in them", "POINTS"

    def fit_head(
        self, run: FitRun, points: PointSet, examples: Examples[Objects], reading: ReadingSettings
    ) -> ObjectOutcome:
        """Networks that each lack some of the marked images give the figures and the confidence.
        The model's own has all of them, and goes on to learn from its own finds."""
        work = _work(run, points, examples, reading)
        lessons = Lessons.of(work, examples.asked.tile, VIEWS)
        work, marked = replace(work, reader=lessons.reader), lessons.marked
        teacher = _with_threshold(lessons.head(FOLD_STEPS), lessons)
        student = lessons.with_finds(teacher, _unmarked(points, work)).head(STEPS, start=teacher)
        head, splitter = _with_threshold(student, lessons), splitter_of(points, work.examples)
        is_chosen = any(each.image.key in examples.suggested for each in work.examples)
        tally, folds = Tally(head.classes, is_chosen), splitter.folds(_FOLDS)
        is_pointed = np.array([each.objects.within != () for each in marked])
        teaches = np.array([bool(each.objects.spots) for each in marked])
        teaches &= np.isin(range(len(marked)), lessons.views.owners)
        for held in (folds == fold for fold in np.unique(folds)):
            if teaches[~held].any() and (scored := held & is_pointed).any():
                other = _with_threshold(lessons.head(FOLD_STEPS, held), lessons, held)
                baseline = _baseline(work.reader, [*compress(marked, ~held)], other)
                own, units = [*compress(marked, scored)], splitter.units[scored]
                tally.add(work, other, baseline, own, units)
        head.calibration = torch.tensor(calibration_of(tally.peaks))
        baseline, tallies = _baseline(work.reader, marked, head), {Basis.HELD_OUT: tally}
        counted = count_all(work, head, parse_pixel_size(examples.asked.pixel_size))
        return ObjectOutcome(work, head, baseline, tallies, counted)

    def quick_head(
        self, run: FitRun, points: PointSet, examples: Examples[Objects], reading: ReadingSettings
    ) -> tuple[PatchReader, ObjectFinder]:
        """For the page: a shorter training, with nothing held out."""
        work = _work(run, points, examples, reading)
        lessons = Lessons.of(work, examples.asked.tile, QUICK_VIEWS)
        return lessons.reader, _with_threshold(lessons.head(QUICK_STEPS), lessons)

    def score(
        self, fitted: ObjectOutcome, test: Sequence[Example[Objects]], ids: list[int]
    ) -> ObjectOutcome:
        work, head = fitted.work, fitted.head
        unknown = {spot.kind for each in test for spot in each.answer.spots} - {*head.classes}
        tally, units = Tally([*head.classes, *sorted(unknown)]), units_apart(work.run, test, ids)
        tally.add(work, head, fitted.baseline, with_sizes(work.reader, test), units)
        return replace(fitted, tallies=fitted.tallies | {Basis.TEST: tally})

    def results(self, fitted: ObjectOutcome) -> Results:
        return results_of(fitted)


def _work(
    run: FitRun, points: PointSet, examples: Examples[Objects], reading: ReadingSettings
) -> PatchWork:
    """The examples' order changes nothing."""
    work = PatchWork.of(run, points, examples, reading, _DEPTHS, ObjectFinder.auto_precision)
    return replace(work, examples=sorted(work.examples, key=lambda each: each.image.key))


def _unmarked(points: PointSet, work: PatchWork) -> list[ImageRef]:
    """A sample that stays much the same as the run grows. No test image is among the points."""
    images = (points.images[at] for at in unlabelled_rows(points, work.examples))
    return [*filter(is_intact, sorted(images, key=lambda each: each.key)[:UNMARKED])]


def _with_threshold(
    head: ObjectFinder, lessons: Lessons, without: np.ndarray | None = None
) -> ObjectFinder:
    """Placed on the images that it learnt from. So small a network, which saw them only changed,
    does little better on them than on others, and another network's peaks have other heights."""
    taught = lessons.marked if without is None else compress(lessons.marked, ~without)
    marked = [each for each in taught if each.objects.within != ()][:_FOR_THRESHOLD]
    reads = example_fields(lessons.reader, [each.image for each in marked], head)
    found = (head.mapped(read.field, read.canvas) for read in reads)
    peaks = [*map(partial(peaks_of, head), found, marked)]
    head.threshold = torch.tensor(threshold_of(peaks, float(head.threshold)))
    return head


def _baseline(reader: PatchReader, marked: Sequence[Marked], head: ObjectFinder) -> BlobFinder:
    image = lru_cache(8)(lambda own: shown(reader, own))
    return BlobFinder.taught(marked, lambda each: image(each.image), float(head.radius))


QUESTION = ObjectQuestion()
