"""Where the loop's batches come from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from twinlens.core.settings.views import View
from twinlens.data.augment.draws import draw_each
from twinlens.data.augment.sampling import Randomness, batch_indices
from twinlens.data.augment.transfer import ready_for, to_device
from twinlens.data.augment.views import Pile, make_keep, of_like_shape, render_piles
from twinlens.data.cache.stores import WholeCache, padded, sizes_of
from twinlens.methods.base import Batch
from twinlens.training.feeding import DataClock, ReadAhead

_MOST_HELD_BYTES, _MOST_HELD_SHARE = 2 << 30, 0.05  # of a GPU's memory
_HELD_AT_ONCE = 1024


class BatchSource(Protocol):
    waiting: DataClock

    def batch(self, step: int, rows: slice) -> Batch:
        """Some rows of the step's whole batch. Asked again within a step, it gives the same."""


@dataclass
class PixelBatches:
    """Views of prepared images."""

    pixels: WholeCache
    views: Sequence[View]
    batch_size: int
    seed: int
    device: torch.device
    patch_size: int | None = None
    targets: np.ndarray | None = None

    def __post_init__(self) -> None:
        self.waiting, self._ahead = DataClock(self.device), ReadAhead(self._read, self.device)
        self._held = _held_on_gpu(self.pixels, self.device)

    def batch(self, step: int, rows: slice) -> Batch:
        with self.waiting:
            device, indices = self.device, self._indices(step, rows)
            on_device = to_device(indices, device)
            if self._held is None:
                stored, sizes = self._ahead(step, rows)
                piles = [Pile(at, to_device(pixels, device)) for at, pixels in stored]
            else:
                piles = [Pile(np.arange(len(indices)), self._held[on_device])]
                sizes = np.tile(self._held.shape[1:3], (len(indices), 1))
            randomness = Randomness(self.seed, step, np.arange(self.batch_size)[rows])
            drawn = zip(self.views, draw_each(self.views, randomness, sizes), strict=True)
            views = [render_piles(piles, view, draws) for view, draws in drawn]
            keep = [
                make_keep(view, self.patch_size, randomness.fork(number), device)
                for number, view in enumerate(self.views)
            ]
            targets = None if self.targets is None else to_device(self.targets[indices], device)
        return Batch(views, keep, on_device, step, targets)

    def _indices(self, step: int, rows: slice) -> np.ndarray:
        return batch_indices(self.seed, step, self.batch_size, len(self.pixels))[rows]

    def _read(self, step: int, rows: slice) -> tuple[list[Pile], np.ndarray]:
        images = self.pixels.images(self._indices(step, rows))
        piles = [
            Pile(positions, ready_for(padded([images[at] for at in positions]), self.device))
            for positions in of_like_shape(images)
        ]
        return piles, sizes_of(images)


def _held_on_gpu(pixels: WholeCache, device: torch.device) -> Tensor | None:
    """All the images, if they are small and of one size. A GPU gets through those faster than
    Python can read them one by one."""
    if device.type != "cuda":
        return None
    (first,) = pixels.images([0])
    room = min(_MOST_HELD_BYTES, _MOST_HELD_SHARE * torch.cuda.mem_get_info(device)[1])
    if len(pixels) * first.nbytes > room:
        return None
    held = torch.empty(len(pixels), *first.shape, dtype=torch.uint8, device=device)
    for at in range(0, len(pixels), _HELD_AT_ONCE):
        images = pixels.images(slice(at, at + _HELD_AT_ONCE))
        if any(image.shape != first.shape for image in images):
            return None
        held[at : at + len(images)] = torch.from_numpy(np.stack(images))
    return held
