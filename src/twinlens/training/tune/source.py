"""Batches of labelled and guessed images, which have already been through the frozen blocks."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from twinlens.core.settings.views import View
from twinlens.core.system.hardware import Hardware
from twinlens.data.augment.sampling import Randomness, batch_indices, derived_seed
from twinlens.data.augment.transfer import ready_for, to_device
from twinlens.data.augment.views import make_views
from twinlens.data.cache.stores import PixelCache
from twinlens.encoders.frozen import run_frozen
from twinlens.methods.base import Batch
from twinlens.training.feeding import DataClock, ReadAhead
from twinlens.training.tune.lesson import Lesson

_EVEN_AT = 200  # labels, that fill half of a batch. A few would soon be known by heart
_MOST_LABELLED = 0.75


@dataclass
class LessonBatches:
    pixels: PixelCache  # of the points
    lesson: Lesson
    view: View
    trunk: nn.Module
    hardware: Hardware
    batch_size: int
    seed: int

    def __post_init__(self) -> None:
        device = self.hardware.device
        self.waiting, self._ahead = DataClock(device), ReadAhead(self._read, device)

    def batch(self, step: int, rows: slice) -> Batch:
        device, indices = self.hardware.device, self._indices(step)[rows]
        with self.waiting:
            randomness = Randomness(self.seed, step, np.arange(self.batch_size)[rows])
            images = make_views(to_device(self._ahead(step, rows), device), self.view, randomness)
            marks = to_device(self.lesson.marks[indices], device)
        tokens = run_frozen(self.trunk, images, self.hardware)
        return Batch([tokens], [None], to_device(indices, device), step, marks)

    def _indices(self, step: int) -> np.ndarray:
        labelled, guessed, size = self.lesson.labelled, self.lesson.guessed, self.batch_size
        share = min(len(labelled) / (len(labelled) + _EVEN_AT), _MOST_LABELLED)
        share = max(share, len(labelled) / (len(labelled) + len(guessed)))
        first = max(round(share * size), 1)
        parts = [(labelled, first), (guessed, size - first)]
        return np.concatenate(
            [
                among[batch_indices(derived_seed(self.seed, number), step, count, len(among))]
                for number, (among, count) in enumerate(parts)
                if count
            ]
        )

    def _read(self, step: int, rows: slice) -> Tensor:
        return ready_for(self.pixels.read(self._indices(step)[rows]), self.hardware.device)
