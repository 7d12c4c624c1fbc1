"""How many are there, and where? Taught by --points."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.sources import ImageRef, is_intact
from twinlens.data.marks.objects import Objects
from twinlens.errors import InputError
from twinlens.model.patches.reading import PatchReader
from twinlens.questions.base import Examples, ExampleSource
from twinlens.questions.objects.examples import ObjectFormat, own_files, read_objects
from twinlens.questions.objects.head import ObjectFinder
from twinlens.questions.objects.learning import Lessons, shown, with_sizes
from twinlens.questions.objects.results import ObjectOutcome, Tally, results_of
from twinlens.questions.objects.scoring import (
    BlobFinder,
    Peaks,
    calibration_of,
    peaks_of,
    threshold_of,
)
from twinlens.questions.objects.views import Marked
from twinlens.questions.results import Results
from twinlens.questions.scorecard import Basis
from twinlens.questions.shared.patches import PatchQuestion, PatchWork, example_fields
from twinlens.questions.shared.splitting import splitter_of, units_apart, unlabelled_rows
from twinlens.runs.examples import Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet

_DEPTHS = 1 / 3, 1  # texture, and meaning
_FOLDS, _UNMARKED = 3, 24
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
        """Networks that each lack some of the marked images place the threshold, and give the
        figures. The model's own has all of them, and goes on to learn from its own finds."""
        work = _work(run, points, examples, reading)
        lessons = Lessons.of(work, examples.asked.tile, VIEWS)
        work, marked = replace(work, reader=lessons.reader), lessons.marked
        splitter = splitter_of(points, work.examples)
        folds, has_spots = splitter.folds(_FOLDS), np.array([len(e.sides) > 0 for e in marked])
        is_pointed = np.array([each.objects.within != () for each in marked])
        has_spots &= np.isin(np.arange(len(marked)), lessons.views.owners)
        held = [own for own in (folds == at for at in np.unique(folds)) if has_spots[~own].any()]
        held = [own for own in held if (own & is_pointed).any()]
        others = [lessons.head(FOLD_STEPS, own) for own in held]
        scored = [[*compress(marked, own & is_pointed)] for own in held]
        peaks = [_peaks(work.reader, *each) for each in zip(others, scored, strict=True)]
        every = [each for own in peaks for each in own]
        _place_threshold(teacher := lessons.head(FOLD_STEPS), every)
        head = lessons.with_finds(teacher, _unmarked(points, work)).head(STEPS, start=teacher)
        _place_threshold(head, every)
        is_chosen = any(each.image.key in examples.suggested for each in work.examples)
        tally = Tally(head.classes, is_chosen)
        for at, (other, own) in enumerate(zip(others, held, strict=True)):
            _place_threshold(other, [e for n, rest in enumerate(peaks) if n != at for e in rest])
            baseline = _baseline(work.reader, [*compress(marked, ~own)], other)
            tally.add(work, other, baseline, scored[at], splitter.units[own & is_pointed])
        baseline, tallies = _baseline(work.reader, marked, head), {Basis.HELD_OUT: tally}
        return ObjectOutcome(work, head, baseline, tallies, examples.asked.pixel_size)

    def quick_head(
        self, run: FitRun, points: PointSet, examples: Examples[Objects], reading: ReadingSettings
    ) -> tuple[PatchReader, ObjectFinder]:
        """For the page: a shorter training, with nothing held out."""
        lessons = Lessons.of(
            _work(run, points, examples, reading), examples.asked.tile, QUICK_VIEWS
        )
        return lessons.reader, lessons.head(QUICK_STEPS)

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
    return [*filter(is_intact, sorted(images, key=lambda each: each.key)[:_UNMARKED])]


def _peaks(reader: PatchReader, head: ObjectFinder, marked: Sequence[Marked]) -> list[Peaks]:
    reads = zip(example_fields(reader, [each.image for each in marked], head), marked, strict=True)
    return [peaks_of(head, head.mapped(read.field, read.canvas), each) for read, each in reads]


def _place_threshold(head: ObjectFinder, peaks: Sequence[Peaks]) -> None:
    """Without any held-out object, the usual one stays."""
    if any(len(each.marked) for each in peaks):
        head.threshold = torch.tensor(threshold := threshold_of(peaks))
        head.calibration = torch.tensor(calibration_of(peaks, threshold))


def _baseline(reader: PatchReader, marked: Sequence[Marked], head: ObjectFinder) -> BlobFinder:
    image = lru_cache(8)(lambda own: shown(reader, own))
    return BlobFinder.taught(marked, lambda each: image(each.image), float(head.radius))


QUESTION = ObjectQuestion()
