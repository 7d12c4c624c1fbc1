"""Where the loop's batches come from: what the host reads and draws, and what the device makes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from twinlens.core.settings.views import View
from twinlens.core.system.hardware import Hardware
from twinlens.data.augment.canvas import Canvas, of_like_shape
from twinlens.data.augment.sampling import (
    Randomness,
    as_drawn,
    batch_indices,
    draw,
    draw_each,
    kept_patches,
)
from twinlens.data.augment.views import Pile, render_piles, tabled
from twinlens.data.cache.resident import Stored, fits_on, resident
from twinlens.data.cache.stores import WholeCache, padded, sizes_of
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.frozen import run_frozen
from twinlens.methods.base import Batch
from twinlens.training.feeding import Arrays, DataClock, Inputs

_HELD_SHARE = 0.05  # of a GPU's free memory. The rest is for a whole network's activations


class BatchSource:
    """`batch` sees only tensors, and waits for none of them, so that it can be recorded."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.waiting = device, DataClock(device)
        self.render: Callable[..., Tensor] = render_piles  # which a run may compile
        self.networks: list[nn.Module] = []  # that `batch` runs

    def arrays(self, step: int, rows: slice) -> dict[str, np.ndarray]:
        """For some rows of the step's whole batch, always the same. Any thread may ask."""
        raise NotImplementedError

    def batch(self, inputs: Inputs, step: int) -> Batch:
        """From those arrays, on the device."""
        raise NotImplementedError

    def fix_shapes(self) -> bool:
        """From now on, give every step's arrays the same shapes, if that can be done."""
        return True


@dataclass(frozen=True)
class StoredTokens:
    """The frozen blocks' output, which serves for a view that changes nothing."""

    tokens: Stored
    rows: Callable[[np.ndarray, Randomness], np.ndarray]  # which to take, for these images


@dataclass
class CachedBatches(BatchSource):
    """Views of square images of one size, which have been through the frozen blocks, if any."""

    pixels: Stored
    order: Callable[[int], np.ndarray]  # the indices of a step's whole batch
    views: Sequence[View]
    hardware: Hardware
    seed: int
    frozen: Encoder | None = None
    trained_blocks: int = 0  # the last of `frozen`, which are left out
    targets: np.ndarray | None = None  # by index
    streams: Sequence[int] = (0,)  # of each view's random numbers
    plain: StoredTokens | None = None

    def __post_init__(self) -> None:
        super().__init__(self.hardware.device)
        frozen, pixels = self.frozen, self.pixels
        self.networks = [] if frozen is None else [frozen]
        self._trunk = None if frozen is None else frozen.split(self.trained_blocks)[0]
        self._patch_size = None if frozen is None else frozen.patch_size
        sample = pixels if isinstance(pixels, Tensor) else pixels(np.zeros(1, np.int64))
        self._size = tuple(sample.shape[1:3])

    def arrays(self, step: int, rows: slice) -> dict[str, np.ndarray]:
        whole = self.order(step)
        indices, places = whole[rows], np.arange(len(whole))[rows]
        found = _of_images(indices, self.targets) | {"pixels": _asked(self.pixels, indices)}
        for number, (view, stream) in enumerate(zip(self.views, self.streams, strict=True)):
            own = Randomness(self.seed, step, places, stream)
            if self.plain and view == View(view.size):
                found[f"tokens {number}"] = _asked(self.plain.tokens, self.plain.rows(indices, own))
            else:
                table = tabled(view, draw(view, own, np.tile(self._size, (len(indices), 1))))
                found |= _of_view(number, table, kept_patches(view, self._patch_size, own))
        return found

    def batch(self, inputs: Inputs, step: int) -> Batch:
        piles, views = [Pile(None, _answered(self.pixels, inputs["pixels"]))], []
        for number, view in enumerate(self.views):
            if self.plain and f"tokens {number}" in inputs:
                views.append(_answered(self.plain.tokens, inputs[f"tokens {number}"]).float())
                continue
            with self.waiting:
                images = self.render(piles, view, inputs[f"table {number}"])
            keep, trunk = inputs.get(f"keep {number}"), self._trunk
            views.append(
                images if trunk is None else run_frozen(trunk, images, self.hardware, keep)
            )
        return _batch(views, [None] * len(views), inputs, step)


@dataclass
class PixelBatches(BatchSource):
    """Views of prepared images that keep their own shapes."""

    pixels: WholeCache
    views: Sequence[View]
    batch_size: int
    seed: int
    device: torch.device
    patch_size: int | None = None
    targets: np.ndarray | None = None

    def __post_init__(self) -> None:
        super().__init__(self.device)
        self.views = as_drawn(self.views)
        self._canvas: Canvas | None = None
        self._laid: Stored = self._lay
        count, each = len(self.pixels), self.pixels.images([0])[0].nbytes
        if fits_on(self.device, count * each, _HELD_SHARE) and self.fix_shapes():
            self._laid = resident(self._lay, count, self.device, _HELD_SHARE)

    def fix_shapes(self) -> bool:
        self._canvas = Canvas.holding(self._sizes)
        return self._canvas is not None

    def arrays(self, step: int, rows: slice) -> dict[str, np.ndarray]:
        indices = batch_indices(self.seed, step, self.batch_size, len(self.pixels))[rows]
        if self._canvas is None:
            images = self.pixels.images(indices)
            sizes, lying = sizes_of(images), None
            piles = [(at, padded([images[i] for i in at])) for at in of_like_shape(sizes)]
        else:
            sizes = self._sizes[indices]
            lying, places = self._canvas.lying(sizes), self._canvas.piles(len(indices))
            piles = [(at, _asked(self._laid, indices[at])) for at in places]
        found = _of_images(indices, self.targets)
        for number, (positions, pixels) in enumerate(piles):
            found |= {f"positions {number}": positions, f"pixels {number}": pixels}
        randomness = Randomness(self.seed, step, np.arange(self.batch_size)[rows])
        for number, draws in enumerate(draw_each(self.views, randomness, sizes)):
            view = self.views[number]
            keep = kept_patches(view, self.patch_size, randomness.fork(number))
            found |= _of_view(number, tabled(view, draws, lying), keep)
        return found

    def batch(self, inputs: Inputs, step: int) -> Batch:
        count = sum(name.startswith("positions") for name in inputs)
        lying, numbers = bool(self._canvas and self._canvas.lays_down), range(len(self.views))
        with self.waiting:
            piles = [
                Pile(inputs[f"positions {n}"], _answered(self._laid, inputs[f"pixels {n}"]))
                for n in range(count)
            ]
            views = [
                self.render(piles, self.views[n], inputs[f"table {n}"], lying) for n in numbers
            ]
        return _batch(views, [inputs.get(f"keep {n}") for n in numbers], inputs, step)

    @cached_property
    def _sizes(self) -> np.ndarray:
        return self.pixels.sizes()

    def _lay(self, indices: np.ndarray) -> np.ndarray:
        assert self._canvas is not None
        return self._canvas.laid(self.pixels.images(indices))


def _asked(stored: Stored, rows: np.ndarray) -> np.ndarray:
    """What the host sends: the rows, or only their numbers if the device holds them."""
    return rows if isinstance(stored, Tensor) else stored(rows)


def _answered(stored: Stored, sent: Tensor) -> Tensor:
    return stored.index_select(0, sent) if isinstance(stored, Tensor) else sent


def _of_images(indices: np.ndarray, targets: np.ndarray | None) -> dict[str, np.ndarray]:
    return {"indices": indices} | ({} if targets is None else {"targets": targets[indices]})


def _of_view(number: int, table: np.ndarray, keep: np.ndarray | None) -> Arrays:
    return {f"table {number}": table} | ({} if keep is None else {f"keep {number}": keep})


def _batch(views: list[Tensor], keep: list[Tensor | None], inputs: Inputs, step: int) -> Batch:
    return Batch(views, keep, inputs["indices"], step, inputs.get("targets"), inputs.get("random"))
