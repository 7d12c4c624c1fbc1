"""Batches of views, with the teacher's answers for the whole images."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from twinlens.core.settings.views import View
from twinlens.core.system.hardware import Hardware
from twinlens.data.augment.sampling import Randomness, batch_indices
from twinlens.data.augment.transfer import ready_for, to_device
from twinlens.data.augment.views import make_views
from twinlens.data.cache.stores import PixelCache
from twinlens.methods.base import Batch
from twinlens.training.feeding import DataClock, ReadAhead

_MOST_REPEATS = 10


@dataclass
class AnswerBatches:
    pixels: PixelCache
    targets: np.ndarray  # for each row of the pixels
    rows: np.ndarray  # that an epoch goes through
    view: View
    hardware: Hardware
    batch_size: int
    seed: int

    def __post_init__(self) -> None:
        device = self.hardware.device
        self.waiting, self._ahead = DataClock(device), ReadAhead(self._read, device)

    def batch(self, step: int, rows: slice) -> Batch:
        chosen, places = self._chosen(step)[rows], np.arange(self.batch_size)[rows]
        with self.waiting:
            pixels, indices, targets = (
                to_device(each, self.hardware.device)
                for each in (self._ahead(step, rows), chosen, self.targets[chosen])
            )
            views = make_views(pixels, self.view, Randomness(self.seed, step, places))
        return Batch([views], [None], indices, step, targets)

    def _chosen(self, step: int) -> np.ndarray:
        return self.rows[batch_indices(self.seed, step, self.batch_size, len(self.rows))]

    def _read(self, step: int, rows: slice) -> Tensor:
        return ready_for(self.pixels.read(self._chosen(step)[rows]), self.hardware.device)


def with_rare_ones_repeated(rows: np.ndarray, said: np.ndarray) -> np.ndarray:
    """`said` (rows, classes) is bool. Otherwise a rare class would cost too little to ignore."""
    counts = said.sum(axis=0)
    repeats = (said * np.sqrt(counts.max() / np.maximum(counts, 1))).max(axis=1)
    return np.repeat(rows, np.clip(repeats, 1, _MOST_REPEATS).astype(int))
