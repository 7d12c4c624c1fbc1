"""How a pass's arrays reach the device: read ahead, in one copy, and timed."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from twinlens.core.system.hardware import is_recording

Arrays = Mapping[str, np.ndarray]
Inputs = Mapping[str, Tensor]

_STEPS_AHEAD = 4
_ALIGNMENT = 256  # bytes, which any kernel accepts


class Packet:
    """Named arrays in one run of bytes, pinned for a GPU. float64 becomes float32."""

    def __init__(self, arrays: Arrays, device: torch.device) -> None:
        self.layout: dict[str, tuple[slice, str, tuple[int, ...]]] = {}
        end = 0
        for name, array in arrays.items():
            kind = np.dtype(np.float32) if array.dtype == np.float64 else array.dtype
            size = array.size * kind.itemsize
            self.layout[name] = slice(end, end + size), kind.name, array.shape
            end += size + -size % _ALIGNMENT
        self.bytes = torch.empty(end, dtype=torch.uint8, pin_memory=device.type == "cuda")
        plain = self.bytes.numpy()
        for name, (span, kind_name, shape) in self.layout.items():
            plain[span].view(kind_name).reshape(shape)[...] = arrays[name]

    def sent(self, device: torch.device) -> Tensor:
        return self.bytes.to(device, non_blocking=device.type == "cuda")

    def opened(self, sent: Tensor) -> Inputs:
        """Views of `sent`, which show whatever packet of this layout is copied there later."""
        return {
            name: sent[span].view(getattr(torch, kind)).view(shape)
            for name, (span, kind, shape) in self.layout.items()
        }


class ReadAhead:
    """`read(step, number)`, which on a GPU threads have already done for the next steps.

    A CPU has no idle core to do it with.
    """

    def __init__(self, read: Callable[[int, int], Packet], device: torch.device) -> None:
        self._read, self._device = read, device
        # A new thread starts on GPU 0, where pinning memory would open a second context.
        settle = torch.cuda.set_device if device.type == "cuda" else lambda _: None
        self._threads = ThreadPoolExecutor(_STEPS_AHEAD, "twinlens-read", settle, (device,))
        self._asked: dict[tuple[int, int], Future[Packet]] = {}

    def __call__(self, step: int, number: int) -> Packet:
        if self._device.type == "cpu":
            return self._read(step, number)
        self._asked = {key: each for key, each in self._asked.items() if key[0] >= step}
        for later in range(step, step + _STEPS_AHEAD + 1):
            if (later, number) not in self._asked:
                self._asked[later, number] = self._threads.submit(self._read, later, number)
        return self._asked[step, number].result()

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)


class DataClock:
    """Adds up the device's time within `with` blocks: idle, or at work on what they ask for.

    The host runs ahead of a GPU, so its own clock would count time in which the GPU still trains.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._on_gpu = device, device.type == "cuda"
        self._seconds = self._started = 0.0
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
        if self._on_gpu and not is_recording(self._device):
            self._marks.append(torch.cuda.Event(enable_timing=True))
            self._marks[-1].record()
