"""The course that the questions with patch heads share. They differ in what they learn."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import ClassVar

import numpy as np

from twinlens.core.settings.fit import FitSettings
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import ADAPTED, START, Kept
from twinlens.core.system import console, storage
from twinlens.data.datasets.sources import ImageRef, Skipped, gone_among
from twinlens.encoders.encoder import Encoder
from twinlens.errors import InputError
from twinlens.model.classify.suggesting import choose_images
from twinlens.model.model import reader_of
from twinlens.model.patches.gallery import Gallery, shrunk
from twinlens.model.patches.head import PatchHead
from twinlens.model.patches.layout import Layout
from twinlens.model.patches.reading import PatchReader, TokenFiles, levels_of
from twinlens.model.prediction import Prediction, for_path
from twinlens.questions.base import Examples, Question, Suggestive
from twinlens.questions.shared.patches.outcome import (
    LessonT,
    PatchOutcome,
    TestT,
    shrinking_text,
)
from twinlens.questions.shared.splitting import are_copies, unlabelled_rows
from twinlens.runs.examples import Answer, Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet, load_points
from twinlens.runs.record import Asked
from twinlens.training.adapt.plan import FitPlan

_OVERVIEW_PATCHES = 7  # a side, for the embeddings that only `suggest` and the report's map use


class PatchQuestion(Question[Answer, PatchOutcome[LessonT, TestT]], Suggestive):
    reads_pixels = True
    depths: ClassVar[tuple[float, ...]]  # of the blocks that it reads, as shares of the encoder

    @abstractmethod
    def learn(
        self,
        run: FitRun,
        points: PointSet,
        reader: PatchReader,
        examples: Sequence[Example[Answer]],
        unlabelled: Sequence[ImageRef],
        typical: tuple[int, int],
    ) -> LessonT: ...

    @abstractmethod
    def examine(
        self, reader: PatchReader, lesson: LessonT, test: Sequence[Example[Answer]]
    ) -> TestT: ...

    @abstractmethod
    def galleries(self, lesson: LessonT) -> dict[str, Gallery]:
        """Each is offered every one of the run's images."""

    def decided(
        self,
        lesson: LessonT,
        reader: PatchReader,
        examples: Examples[Answer],
        points: PointSet,
    ) -> LessonT:
        """With the head that the audit and the promises make of it."""
        return lesson

    def plan(
        self,
        settings: FitSettings,
        encoder: Encoder,
        typical: tuple[int, int],
        choose: Callable[[FitSettings], FitPlan],
    ) -> FitPlan:
        _require_one_encoder(settings.keep)
        layout = Layout.of(encoder, settings.size, settings.tile)
        size = settings.start_size or _OVERVIEW_PATCHES * layout.step
        small = replace(settings, size=size, start_size=size)
        if settings.keep == ADAPTED:
            plan = choose(small)
        else:
            reason = "Nothing is trained, since that does not improve patches."
            reason += " --steps N trains only with --keep adapted."
            reason += " Every image is read, whatever --time says." if settings.time else ""
            plan = replace(choose(replace(small, steps=0, time=None)), reasons=[reason])
        reasons = [*plan.reasons, *filter(None, [shrinking_text(layout, typical)])]
        return replace(plan, patch_side=settings.size, reasons=reasons)

    def settled(self, run: FitRun, asked: Asked) -> Asked:
        _require_one_encoder(asked.keep)
        tile = run.record.asked.tile if asked.tile is None else asked.tile
        return replace(asked, tile=tile or None, size=run.plan.patch_side)

    def fit_head(
        self, run: FitRun, points: PointSet, examples: Examples[Answer], reading: ReadingSettings
    ) -> PatchOutcome[LessonT, TestT]:
        train = [item for item in examples.train if item.image.key in points.position_of]
        _require_files(run.manifest.own)
        audit = [item for item in examples.audit if item.image.key in points.position_of]
        unlabelled = _others_than(train + audit, run, points, reading)
        typical = run.typical_size(reading) or (run.plan.size, run.plan.size)
        files = TokenFiles(run.folder.patches, run.record.given.cache_gb * 1e9)
        kept = examples.keep or START
        reader = self._reader(run, kept, examples.asked.tile, reading, files)
        lesson = self.learn(run, points, reader, train, unlabelled, typical)
        lesson = self.decided(lesson, reader, examples, points)
        galleries = self.galleries(lesson)
        predictions = _answer_all(run, reader, lesson.head, galleries)
        if not examples.test:
            files.remove_unused()
        return PatchOutcome(
            run, points, train, typical, kept, reader, lesson, predictions, galleries
        )

    def _reader(
        self, run: FitRun, name: Kept, tile: int | None, reading: ReadingSettings, files: TokenFiles
    ) -> PatchReader:
        # As the model will read them, so without this command's --bands and --value-range.
        reading = replace(reading, bands=None, value_range=None)
        own = reader_of(run.model(name), reading)
        (frozen,), (way,) = own.frozen, own.ways
        layout = Layout.of(frozen, run.plan.patch_side, tile)
        return PatchReader(
            frozen, levels_of(frozen, self.depths), layout, way, reading, own.hardware, files
        )

    def score(
        self, fitted: PatchOutcome[LessonT, TestT], test: Sequence[Example[Answer]], ids: list[int]
    ) -> PatchOutcome[LessonT, TestT]:
        tested = self.examine(fitted.reader, fitted.lesson, test)
        if files := fitted.reader.files:
            files.remove_unused()
        return replace(fitted, test=tested)

    def suggest(self, run: FitRun, count: int, reading: ReadingSettings) -> list[ImageRef]:
        """Typical images of the kinds that no example covers, and more so where it is in doubt."""
        train = run.said.known
        points = load_points(run, train, reading, run.said.tested)
        stored, ids = storage.read_cache(run.folder.confidence), run.manifest.own_ids
        by_id = np.ones(len(run.manifest.entries))
        by_id[stored.get("ids", [])] = stored.get("values", [])
        # By rank, since a mean over pixels varies little from one image to the next.
        ranks = np.searchsorted(np.sort(by_id[ids]), by_id[points.rows], "right") / len(ids)
        taken = points.positions(each.image for each in train)
        outside = np.arange(len(points.rows), len(points.images))
        chosen = choose_images(points.spaces[run.record.kept], count, taken, ranks, outside)
        return [points.images[position] for position in chosen]


def _require_files(own: Sequence[ImageRef]) -> None:
    if 2 * len(gone := gone_among(own)) > len(own):
        raise InputError(
            f"Defects and regions are found in the image files, and {gone[0].path} is gone. Put "
            "the images back, or repeat the fit command with their new place."
        )


def _require_one_encoder(keep: Kept | None) -> None:
    if keep not in (None, START, ADAPTED):
        raise InputError(f"--keep {keep} is for classes. Give start or adapted, or leave it out.")


def _others_than(
    examples: Sequence[Example[Answer]], run: FitRun, points: PointSet, reading: ReadingSettings
) -> list[ImageRef]:
    """Nor their copies: people copy their examples into a folder, and leave the originals."""
    rows = unlabelled_rows(points, examples)
    images, placed = [points.images[row] for row in rows], points.spaces[START].points[rows]
    return [*compress(images, ~are_copies(run, points, examples, images, placed, reading))]


def _answer_all(
    run: FitRun, reader: PatchReader, head: PatchHead, galleries: dict[str, Gallery]
) -> dict[int, Prediction]:
    own, predictions = run.manifest.own, {}
    for read in reader.fields(own, head, "Answering for every image"):
        if isinstance(read, Skipped):
            console.warn(f"{read.name} gets no prediction: {read.reason}.")
            continue
        found, drawn = head.answer_to(read.field, shrunk(read.canvas), True)
        found = for_path(found, own[read.position].name)
        predictions[run.manifest.own_ids[read.position]] = found
        for gallery in galleries.values():
            gallery.offer(found, read.canvas, drawn)
        del read  # before the next large image is decoded
    return predictions
