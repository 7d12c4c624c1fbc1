"""Batches that have already been through the frozen blocks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from twinlens.core.settings.views import View
from twinlens.data.augment.sampling import Randomness, batch_indices
from twinlens.data.augment.transfer import ready_for, to_device
from twinlens.data.augment.views import make_keep, make_views
from twinlens.encoders.frozen import run_frozen
from twinlens.methods.base import Batch
from twinlens.training.adapt.plan import FitPlan
from twinlens.training.adapt.start import Start, TokenCache
from twinlens.training.feeding import DataClock, ReadAhead

NEIGHBOURS = 10
_NEIGHBOUR_TARGETS = 0.5  # the share of targets that are a neighbour instead of the image itself


@dataclass
class TokenBatches:
    """The plain view's tokens never change, so they are read; the others' are computed."""

    cache: TokenCache
    neighbours: np.ndarray  # of each training image
    start: Start
    plan: FitPlan
    views: Sequence[View]
    seed: int

    def __post_init__(self) -> None:
        device = self.start.hardware.device
        self.waiting, self._ahead = DataClock(device), ReadAhead(self._read, device)

    def batch(self, step: int, rows: slice) -> Batch:
        hardware, trunk = self.start.hardware, self.start.for_views.split(self.plan.blocks)[0]
        (indices, randomness), device = self._drawn(step, rows), hardware.device
        with self.waiting:
            stored, plain = self._ahead(step, rows)
            pixels, tokens = to_device(stored, device), []
        for number, view in enumerate(self.views):
            with self.waiting:
                if number in plain:
                    tokens.append(to_device(plain[number], device).float())
                    continue
                own = randomness.fork(number)
                keep = make_keep(view, self.start.encoder.patch_size, own, device)
                images = make_views(pixels, view, own)
            tokens.append(run_frozen(trunk, images, hardware, keep))
        return Batch(tokens, [None] * len(tokens), to_device(indices, device), step)

    def _drawn(self, step: int, rows: slice) -> tuple[np.ndarray, Randomness]:
        size = self.plan.batch_size
        indices = batch_indices(self.seed, step, size, len(self.cache.rows))[rows]
        return indices, Randomness(self.seed, step, np.arange(size)[rows])

    def _read(self, step: int, rows: slice) -> tuple[Tensor, dict[int, Tensor]]:
        """The pixels, and the tokens of each plain view by its number."""
        cache, device = self.cache, self.start.hardware.device
        indices, randomness = self._drawn(step, rows)
        plain = {
            number: ready_for(
                cache.tokens.read(self._targets(indices, randomness.fork(number))), device
            )
            for number, view in enumerate(self.views)
            if view == View(view.size)
        }
        return ready_for(cache.pixels.read(cache.rows[indices]), device), plain

    def _targets(self, indices: np.ndarray, randomness: Randomness) -> np.ndarray:
        whether, which = randomness.uniform(2).T
        neighbour = self.neighbours[indices, (which * self.neighbours.shape[1]).astype(int)]
        return np.where(whether < _NEIGHBOUR_TARGETS, neighbour, indices)
