"""Trying the starting encoder on a sample, before its larger size costs a pass over all images.

If it loses, the run keeps it at the training's size, whose embeddings come with the training.
"""

import shutil
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from twinlens.adaptation.start import Start
from twinlens.cache.arrays import DiskArray, close_files_in
from twinlens.cache.fingerprints import digest
from twinlens.classify.comparing import FEWEST_TO_DROP
from twinlens.embedding.loop import through
from twinlens.embedding.pixels import FromCache
from twinlens.images.preprocessing import PixelBatch
from twinlens.pipeline.learning import Pixels, fill
from twinlens.questions.base import Examples, question_named
from twinlens.questions.whole_image import WholeImageQuestion
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet, features_of
from twinlens.settings.fit import FitSettings
from twinlens.settings.refit import ADAPTED, START
from twinlens.spaces.by_encoder import UNADAPTED, SpaceName, Spaces
from twinlens.spaces.features import Features, sample_positions
from twinlens.system import console, distributed, replacing
from twinlens.tables.labels import LabelledImage

_UNLABELLED, _MOST_LABELS = 1000, 500
_LEAST_SAVED = 0.5  # of the pass


@dataclass(frozen=True)
class StartTrial:
    run: FitRun
    start: Start
    pixels: Pixels
    question: WholeImageQuestion
    labels: list[LabelledImage]
    rows: np.ndarray  # ids: of the sample, and of those labelled images that are the run's own

    @classmethod
    def of(
        cls, run: FitRun, settings: FitSettings, start: Start, pixels: Pixels, examples: Examples
    ) -> "StartTrial | None":
        """None if the pass costs little, was asked for, or cannot be judged."""
        plan, question = run.plan, question_named(examples.question)
        is_open = settings.start_size is None and settings.keep is None
        if not (is_open and plan.steps and plan.start_size > plan.size):
            return None
        labels = sorted(examples.train, key=lambda item: item.image.name)
        labels = [labels[at] for at in sample_positions(len(labels), _MOST_LABELS)]
        if not isinstance(question, WholeImageQuestion) or len(labels) < FEWEST_TO_DROP:
            return None
        keys, learnt = {item.image.key for item in labels}, pixels.training_rows
        labelled = [row for row, image in enumerate(pixels.images) if image.key in keys]
        rows = np.union1d(learnt[sample_positions(len(learnt), _UNLABELLED)], labelled)
        if len(rows) > (1 - _LEAST_SAVED) * len(pixels.images):
            return None
        return cls(run, start, pixels, question, labels, rows.astype(np.int64))

    def embed_sample(self) -> None:
        """Before the training, which has to leave time for the rest."""
        run, started = self.run, time.monotonic()
        new = len(self.rows) - run.record.filled.get(f"cache/{self._path.name}", 0)
        source = FromCache(self.pixels.for_start.read, self.rows)
        network = through([self.start.frozen], self.start.hardware)
        fill(run, self.start, "Trying the starting encoder", network, source, [self._path])
        if new:
            rest = (time.monotonic() - started) / new * (len(self.pixels.images) - len(self.rows))
            run.update(plan=replace(run.plan, start_seconds=rest))

    def conclude(self, settings: FitSettings) -> None:
        """After the adapted encoder's pass."""
        with self.run.timing("embedding"):
            loses = distributed.broadcast(distributed.is_first() and self._loses(settings))
        if loses:
            self._keep_small()
        else:
            self._embed_rest()

    @property
    def _path(self) -> Path:
        """The labels may be edited before a restart, and the sample with them."""
        return self.run.folder.cache / f"start-{digest(map(str, self.rows))[:16]}.npy"

    def _loses(self, settings: FitSettings) -> bool:
        """By the rule of the verdict, in the sample's own space."""
        run, own = self.run, self.run.manifest.own_id
        images = [self.pixels.images[row] for row in self.rows]
        outside = [item.image for item in self.labels if item.image.key not in own]
        with run.embeddings(ADAPTED) as adapted:
            stored = {START: np.load(self._path), ADAPTED: adapted.read(self.rows)}
        if outside:
            more = {n: run.model_of(run.encoders[n]).apply(outside, settings) for n in stored}
            if more[START].positions != more[ADAPTED].positions:
                return False
            images += [outside[at] for at in more[START].positions]
            stored = {name: np.vstack([own, more[name].embeddings]) for name, own in stored.items()}
        features: dict[SpaceName, Features] = {
            name: features_of(run, name, embeddings) for name, embeddings in stored.items()
        }
        points = PointSet(images, self.rows, Spaces(features))
        labels = points.in_order(self.labels)
        has_classes = len({item.label for item in labels}) > 1
        return has_classes and self.question.best_untuned(run, points, labels) == ADAPTED

    def _keep_small(self) -> None:
        """The record turns to the smaller size last, so an interruption repeats the trial."""
        run, plan = self.run, self.run.plan
        small = run.folder.embeddings_of(UNADAPTED)
        entry = replace(run.start, preprocessing=run.encoders[UNADAPTED].preprocessing)
        said = (
            f"On a sample with {len(self.labels):,} labels, the adapted encoder alone clearly beat "
            f"the starting one at {plan.start_size} px. So that pass is left out, and the starting "
            f"encoder and the baseline work at {plan.size} px. --start-size keeps it."
        )
        console.say(said)
        if distributed.is_first():
            with replacing.atomic_file(run.folder.embeddings_of(START)) as partial:
                shutil.copyfile(small, partial)
            run.save_encoder(entry, self.start.encoder)
        run.update(
            "embedded",
            encoders=[entry, run.encoders[ADAPTED]],
            plan=replace(plan, start_size=plan.size, reasons=[*plan.reasons, said]),
            risks=replace(run.record.risks, start_sees_more=False),
            resolved=run.record.resolved | {"start_size": plan.size},
        )
        if distributed.is_first():
            close_files_in(small)
            small.unlink()

    def _embed_rest(self) -> None:
        run, start, cache = self.run, self.start, self.pixels.for_start
        whole, sample = through([start.frozen], start.hardware), DiskArray.open(self._path)

        def network(read: PixelBatch) -> list[np.ndarray]:
            known = np.isin(read.positions, self.rows)
            found = np.empty((len(known), sample.shape[1]), np.float32)
            found[known] = sample.read(np.searchsorted(self.rows, read.positions[known]))
            if not known.all():
                (found[~known],) = whole(replace(read, pixels=[read.pixels[0][~known]]))
            return [found]

        source, path = FromCache(cache.read, np.arange(len(cache))), run.folder.embeddings_of(START)
        fill(run, start, "Embedding with the starting encoder", network, source, [path])
