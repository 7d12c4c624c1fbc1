"""What the questions that answer with a map share. They differ in what they learn."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np
import scipy
from torch import Tensor

from twinlens.core.settings.fit import FitSettings
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import ADAPTED, START, Kept
from twinlens.core.settings.values import Precision
from twinlens.core.system import console, storage
from twinlens.data.datasets.sources import ImageRef, Skipped, gone_among
from twinlens.encoders.encoder import Encoder
from twinlens.errors import InputError
from twinlens.model.classify.suggesting import choose_images
from twinlens.model.model import reader_of
from twinlens.model.patches.gallery import Gallery, shrunk
from twinlens.model.patches.head import PatchHead, reading_arrays
from twinlens.model.patches.layout import Layout
from twinlens.model.patches.reading import PatchReader, Read, TokenFiles, levels_of
from twinlens.model.prediction import Prediction, for_path, prediction_table
from twinlens.questions.base import Examples, Fitted, Question, Suggestive
from twinlens.questions.results import Colouring, Exhibit, Results
from twinlens.questions.scorecard import Interval, Measure, Metric, Scorecard
from twinlens.runs.examples import Answer, Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet, load_points
from twinlens.runs.record import Asked
from twinlens.training.adapt.plan import FitPlan

Loaded = TypeVar("Loaded")
_LOSES_DETAIL = 0.7  # a scale that leaves half the pixels
_MOST_REACH = 0.15  # a wider interval says nothing
_OVERVIEW_PATCHES = 7  # a side, for the embeddings that only `suggest` and the report's map use


def required(loaded: Loaded | Skipped) -> Loaded:
    if isinstance(loaded, Skipped):
        raise InputError(
            f"Cannot read the example {loaded.name}: {loaded.reason}. Repair it, or leave it out."
        )
    return loaded


def example_fields(
    reader: PatchReader, images: Sequence[ImageRef], on_patches: Callable[[Tensor], Tensor]
) -> Iterator[Read]:
    return map(required, reader.fields(images, on_patches))


def over_images(
    value: float, without: Sequence[float], most: float = 1
) -> tuple[Interval | None, int]:
    """A 95% interval, if it is narrow enough, and how many images like these that takes. `without`
    is the figure with each image left out.

    Few images often lack the rare kind on which it fails, and the jackknife cannot know that.
    So it allows for one more image, which may come out in any way.
    """
    count = len(without)
    spread = np.std(without) * (count * (count - 1)) ** 0.5  # of one image
    sizes = np.arange(max(count, 2), count + 1000)
    reach = scipy.stats.t.ppf(0.975, sizes - 1) * spread / np.sqrt(sizes) + 1 / (sizes + 1)
    needed = int(sizes[np.argmax(reach <= _MOST_REACH)])
    low, high = (value + reach[0] * np.array([-1, 1])).clip(0, most).tolist()
    return (low, high) if reach[0] <= _MOST_REACH else None, needed


@dataclass(frozen=True)
class PatchWork:
    """A run's images as patches, and what a head has answered for them."""

    run: FitRun
    points: PointSet
    examples: list[Example[Any]]
    typical: tuple[int, int]  # the images' size
    kept: Kept
    reader: PatchReader
    predictions: dict[int, Prediction] = field(default_factory=dict)  # by id
    galleries: dict[str, Gallery] = field(default_factory=dict)  # by title

    @classmethod
    def of(
        cls,
        run: FitRun,
        points: PointSet,
        examples: Examples[Any],
        reading: ReadingSettings,
        depths: tuple[float, ...],
        precision: Precision = "auto",  # the head's
    ) -> Self:
        """`depths` are of the blocks to read, as shares of the encoder."""
        if 2 * len(gone := gone_among(run.manifest.own)) > len(run.manifest.own):
            raise InputError(
                f"{examples.asked.question.capitalize()} are found in the image files, and "
                f"{gone[0].path} is gone. Put the images back, or repeat the fit command with "
                "their new place."
            )
        train = [item for item in examples.train if item.image.key in points.position_of]
        typical = run.typical_size(reading) or (run.plan.size, run.plan.size)
        files = TokenFiles(run.folder.patches, run.record.given.cache_gb * 1e9)
        # As the model will read them, so without this command's --bands and --value-range.
        kept, reading = examples.keep or START, replace(reading, bands=None, value_range=None)
        model = run.model(kept)
        model.precision = precision if model.precision == "auto" else model.precision
        own = reader_of(model, reading)
        (frozen,), (way,) = own.frozen, own.ways
        layout = Layout.of(frozen, run.plan.patch_side, examples.asked.tile)
        levels = levels_of(frozen, depths)
        reader = PatchReader(frozen, levels, layout, way, reading, own.hardware, files)
        return cls(run, points, train, typical, kept, reader)

    @property
    def reading_arrays(self) -> dict[str, Tensor]:
        return reading_arrays(self.reader, self.reader.layout.scale(*self.typical))

    def reads(self, head: PatchHead) -> Iterator[tuple[int, ImageRef, bool, Read]]:
        """Of each of the run's images: its id, itself, and whether it is no copy of another."""
        manifest = self.run.manifest
        for read in self.reader.fields(manifest.own, head, "Answering for every image"):
            if isinstance(read, Skipped):
                console.warn(f"{read.name} gets no prediction: {read.reason}.")
                continue
            image, number = manifest.own[read.position], manifest.own_ids[read.position]
            yield number, image, manifest.own_id[image.key] == number, read
            del read  # before the next large image is decoded

    def answered(self, head: PatchHead, galleries: dict[str, Gallery]) -> Self:
        """Each gallery is offered every one of the run's images, but no copy of one."""
        predictions = {}
        for number, image, is_first, read in self.reads(head):
            found, drawn = head.answer_to(read.field, shrunk(read.canvas), True)
            predictions[number] = for_path(found, image.name)
            for gallery in galleries.values() if is_first else ():
                gallery.offer(predictions[number], read.canvas, drawn)
            del read
        return replace(self, predictions=predictions, galleries=galleries)

    def scorecard(self, headline: str, measures: Sequence[Measure], main: Metric) -> Scorecard:
        """The `main` metric is also told by encoder, of which only the kept one is measured."""
        unknown: dict[str, float | None] = {START: None, ADAPTED: None}
        return Scorecard(
            headline=headline,
            kept=self.kept,
            images=len(self.run.manifest.own),
            examples=len(self.examples),
            measures=[
                replace(e, by_encoder=unknown | {self.kept: e.value}) if e.metric is main else e
                for e in measures
            ],
            image_size=self.typical,
            lost_detail=_shrinking_text(self.reader.layout, self.typical),
        )

    def results(self, card: Scorecard, head: PatchHead, exhibits: Sequence[Exhibit]) -> Results:
        self.keep({number: each.confidence for number, each in self.predictions.items()})
        table = prediction_table([*self.predictions.values()])
        return Results(card, head, table, exhibits, self._colouring(head.classes))

    def keep(self, confidence: dict[int, float]) -> None:
        """Each image's, by id, for `suggest`; and only the tokens that were used."""
        path = self.run.folder.confidence
        storage.write_arrays(path, ids=[*confidence], values=[*confidence.values()])
        if self.reader.files:
            self.reader.files.remove_unused()

    def _colouring(self, classes: Sequence[str]) -> Colouring:
        points = self.points
        kinds, confidence = np.full(len(points.images), -1), np.zeros(len(points.images))
        for at, row in enumerate(points.rows.tolist()):
            if found := self.predictions.get(row):
                kinds[at], confidence[at] = classes.index(found.label), found.confidence
        labelled = np.array(points.positions(item.image for item in self.examples))
        for at, item in zip(labelled, self.examples, strict=True):
            kinds[at] = classes.index(item.answer) if item.answer in classes else kinds[at]
        return Colouring(classes, kinds.clip(0), confidence, labelled[kinds[labelled] >= 0])


def _shrinking_text(layout: Layout, size: tuple[int, int]) -> str | None:
    if (scale := layout.scale(*size)) > _LOSES_DETAIL:
        return None
    return (
        f"The images are about {size[0]}×{size[1]} px, and are shrunk to {scale:.0%} of that, so "
        "small details are lost. --tile 448 reads them at full resolution."
    )


class PatchQuestion(Question[Answer, Fitted], Suggestive):
    reads_pixels = True
    shrinks = True  # large images, unless there is a --tile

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
            reason = "This question needs no training."
            reason += " --steps N trains only with --keep adapted." if settings.steps else ""
            reason += " Every image is read, whatever --time says." if settings.time else ""
            plan = replace(choose(replace(small, steps=0, time=None)), reasons=[reason])
        loss = _shrinking_text(layout, typical) if self.shrinks else None
        reasons = [*plan.reasons, *filter(None, [loss])]
        return replace(plan, patch_side=settings.size, reasons=reasons)

    def settled(self, run: FitRun, asked: Asked) -> Asked:
        _require_one_encoder(asked.keep)
        tile = run.record.asked.tile if asked.tile is None else asked.tile
        return replace(asked, tile=tile or None, size=run.plan.patch_side)

    def suggest(self, run: FitRun, count: int, reading: ReadingSettings) -> list[ImageRef]:
        points = load_points(run, run.said.known, reading, run.said.tested)
        return [points.images[position] for position in most_useful(run, points, count)]


def most_useful(run: FitRun, points: PointSet, count: int, closed: Sequence[int] = ()) -> list[int]:
    """Typical images of the kinds that no example covers, and more so where it is in doubt."""
    stored, ids = storage.read_cache(run.folder.confidence), run.manifest.own_ids
    by_id = np.ones(len(run.manifest.entries))
    by_id[stored.get("ids", [])] = stored.get("values", [])
    # By rank, since a mean over pixels varies little from one image to the next.
    ranks = np.searchsorted(np.sort(by_id[ids]), by_id[points.rows], "right") / len(ids)
    taken = points.positions(each.image for each in run.said.known)
    skipped = points.positions(run.said.skipped.values())
    closed = [*closed, *skipped, *range(len(points.rows), len(points.images))]
    return choose_images(points.spaces[run.record.kept], count, taken, ranks, closed)


def _require_one_encoder(keep: Kept | None) -> None:
    if keep not in (None, START, ADAPTED):
        raise InputError(f"--keep {keep} is for classes. Give start or adapted, or leave it out.")
