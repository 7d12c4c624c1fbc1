"""Keeping stored rows on a GPU, which gets through them faster than Python can read them."""

from collections.abc import Callable
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from twinlens.core.system.hardware import joined_on, to_device

Reader = Callable[[np.ndarray], np.ndarray]
Stored = Tensor | Reader
"""Rows by their index: all of them on the device, or a way to read some on the host."""

_USUAL_SHARE = 0.3  # of the free memory, which leaves room to train a few blocks
_BYTES_A_COPY, _BYTES_A_READ = 1 << 26, 1 << 21


def fits_on(device: torch.device, size: int, share: float = _USUAL_SHARE) -> bool:
    """Whether so many bytes may stay there. Only a CUDA device keeps any."""
    return device.type == "cuda" and size <= share * torch.cuda.mem_get_info(device)[0]


def resident(read: Reader, count: int, device: torch.device, share: float = _USUAL_SHARE) -> Stored:
    """The `count` rows on the device if they fit there, or else `read` itself."""
    first = read(np.zeros(1, np.int64))
    if not fits_on(device, count * first.nbytes, share):
        return read
    held = to_device(first, device).new_empty(count, *first.shape[1:])
    at_once = max(_BYTES_A_COPY // first.nbytes, 1)
    for at in range(0, count, at_once):
        held[at : at + at_once] = rows_on(device, read, np.arange(at, min(at + at_once, count)))
    return held


def rows_on(device: torch.device, stored: Stored, rows: np.ndarray) -> Tensor:
    """Without making the host wait for the device."""
    if isinstance(stored, Tensor):
        return stored[to_device(rows, device)]
    if device.type != "cuda":
        return to_device(stored(rows), device)
    first = stored(rows[:1])
    step = max(_BYTES_A_READ // max(first.nbytes, 1), 1)
    others = (stored(rows[at : at + step]) for at in range(1, len(rows), step))
    return joined_on(device, chain([first], others), len(rows))
