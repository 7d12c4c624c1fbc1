"""Where the loop's batches come from, and how a GPU is kept fed with them."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from twinlens.core.settings.views import View
from twinlens.core.system.hardware import Hardware, ready_for, to_device
from twinlens.data.augment.sampling import Randomness, batch_indices, draw_each
from twinlens.data.augment.views import Pile, make_keep, make_views, of_like_shape, render_piles
from twinlens.data.cache.stores import WholeCache, padded, sizes_of
from twinlens.encoders.encoder import Trunk
from twinlens.encoders.frozen import run_frozen
from twinlens.methods.base import Batch

Stored = TypeVar("Stored")

_STEPS_AHEAD = 3
_MOST_HELD_BYTES, _MOST_HELD_SHARE = 2 << 30, 0.05  # of a GPU's memory
_HELD_AT_ONCE = 1024


class ReadAhead(Generic[Stored]):
    """`read(step, rows)`, which on a GPU threads have already done for the next steps.

    A CPU has no idle core to do it with.
    """

    def __init__(self, read: Callable[[int, slice], Stored], device: torch.device) -> None:
        self._read, self._device = read, device
        # A new thread starts on GPU 0, where pinning memory would open a second context.
        settle = torch.cuda.set_device if device.type == "cuda" else lambda _: None
        self._threads = ThreadPoolExecutor(_STEPS_AHEAD, "twinlens-read", settle, (device,))
        self._asked: dict[tuple[int, int, int], Future[Stored]] = {}

    def __call__(self, step: int, rows: slice) -> Stored:
        if self._device.type == "cpu":
            return self._read(step, rows)
        self._asked = {key: each for key, each in self._asked.items() if key[0] >= step}
        for later in range(step, step + _STEPS_AHEAD + 1):
            if (key := (later, rows.start, rows.stop)) not in self._asked:
                self._asked[key] = self._threads.submit(self._read, later, rows)
        return self._asked[step, rows.start, rows.stop].result()


class DataClock:
    """Adds up the device's time within `with` blocks: idle, or at work on what they ask for.

    The host runs ahead of a GPU, so its own clock would count time in which the GPU still trains.
    """

    def __init__(self, device: torch.device) -> None:
        self._on_gpu, self._seconds, self._started = device.type == "cuda", 0.0, 0.0
        self._marks: deque[torch.cuda.Event] = deque()

    def __enter__(self) -> None:
        self._started = time.perf_counter()
        self._mark()

    def __exit__(self, *_: object) -> None:
        self._mark()
        if not self._on_gpu:
            self._seconds += time.perf_counter() - self._started

    @property
    def seconds(self) -> float:
        """Of the blocks that the device has got through. Asking does not wait for it."""
        while len(self._marks) >= 2 and self._marks[1].query():
            self._seconds += self._marks.popleft().elapsed_time(self._marks.popleft()) / 1000
        return self._seconds

    def _mark(self) -> None:
        if self._on_gpu:
            self._marks.append(torch.cuda.Event(enable_timing=True))
            self._marks[-1].record()


class BatchSource(Protocol):
    waiting: DataClock

    def batch(self, step: int, rows: slice) -> Batch:
        """Some rows of the step's whole batch. Asked again within a step, it gives the same."""


@dataclass
class CachedBatches:
    """Views of square images of one size, which have been through the frozen blocks, if any."""

    pixels: Callable[[np.ndarray], np.ndarray]  # by index
    order: Callable[[int], np.ndarray]  # the indices of a step's whole batch
    views: Sequence[View]
    hardware: Hardware
    seed: int
    trunk: Trunk | None = None
    targets: np.ndarray | None = None  # by index
    patch_size: int | None = None
    streams: Sequence[int] = (0,)  # of each view's random numbers
    plain_tokens: Callable[[np.ndarray, Randomness], np.ndarray] | None = None
    """The trunk's output for a view that changes nothing, where that is stored."""

    def __post_init__(self) -> None:
        device = self.hardware.device
        self.waiting, self._ahead = DataClock(device), ReadAhead(self._read, device)

    def batch(self, step: int, rows: slice) -> Batch:
        (indices, draws), device = self._drawn(step, rows), self.hardware.device
        with self.waiting:
            stored, plain = self._ahead(step, rows)
            pixels, views = to_device(stored, device), []
            targets = None if self.targets is None else to_device(self.targets[indices], device)
        for number, (view, own) in enumerate(zip(self.views, draws, strict=True)):
            with self.waiting:
                if number in plain:
                    views.append(to_device(plain[number], device).float())
                    continue
                keep = make_keep(view, self.patch_size, own, device)
                images = make_views(pixels, view, own)
            trunk = self.trunk
            views.append(
                images if trunk is None else run_frozen(trunk, images, self.hardware, keep)
            )
        return Batch(views, [None] * len(views), to_device(indices, device), step, targets)

    def _drawn(self, step: int, rows: slice) -> tuple[np.ndarray, list[Randomness]]:
        whole = self.order(step)
        places = np.arange(len(whole))[rows]
        return whole[rows], [Randomness(self.seed, step, places, each) for each in self.streams]

    def _read(self, step: int, rows: slice) -> tuple[Tensor, dict[int, Tensor]]:
        """The pixels, and the tokens of each plain view by its number."""
        (indices, draws), device = self._drawn(step, rows), self.hardware.device
        plain = {
            number: ready_for(self.plain_tokens(indices, draws[number]), device)
            for number, view in enumerate(self.views)
            if self.plain_tokens and view == View(view.size)
        }
        return ready_for(self.pixels(indices), device), plain


@dataclass
class PixelBatches:
    """Views of prepared images that keep their own shapes."""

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
