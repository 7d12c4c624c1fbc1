"""The run as a teacher: its answers, from the embeddings that it has stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import PathLike, Precision
from twinlens.data.datasets.sources import ImageRef
from twinlens.errors import InputError
from twinlens.model.classify.classifier import Classifier
from twinlens.model.loading import load
from twinlens.model.model import Model
from twinlens.model.spaces.by_encoder import ENCODERS_OF
from twinlens.model.spaces.features import chunks
from twinlens.runs.fit_run import FitRun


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

    @property
    def path(self) -> Path:
        return self.run.folder.path

    def answers(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities (n, classes) and the points (n, r) of the run's images."""
        stored = [self.run.embeddings(name) for name in ENCODERS_OF[self.run.record.kept]]
        probabilities, points = [], []
        for some in chunks(len(ids)):
            embeddings = np.hstack([each.read(ids[some]) for each in stored])
            probabilities.append(self.head.probabilities(embeddings))
            points.append(self.head.points(torch.from_numpy(embeddings)).numpy())
        return np.concatenate(probabilities), np.concatenate(points)

    def probabilities(self, images: Sequence[ImageRef], reading: ReadingSettings) -> np.ndarray:
        """Of any readable images."""
        entries = [self.run.encoders[name] for name in ENCODERS_OF[self.run.record.kept]]
        found = [self.run.embed(entry, images, reading).embeddings for entry in entries]
        return self.head.probabilities(np.hstack(found))
