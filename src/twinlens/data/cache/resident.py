"""Keeping stored rows on a GPU, which gets through them faster than Python can read them."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from twinlens.core.system.hardware import to_device

Reader = Callable[[np.ndarray], np.ndarray]
Stored = Tensor | Reader
"""Rows by their index: all of them on the device, or a way to read some on the host."""

_USUAL_SHARE = 0.3  # of the free memory, which leaves room to train a few blocks
_BYTES_AT_ONCE = 1 << 26


def fits_on(device: torch.device, size: int, share: float = _USUAL_SHARE) -> bool:
    """Whether so many bytes may stay there. Only a CUDA device keeps any."""
    return device.type == "cuda" and size <= share * torch.cuda.mem_get_info(device)[0]


def resident(read: Reader, count: int, device: torch.device, share: float = _USUAL_SHARE) -> Stored:
    """The `count` rows on the device if they fit there, or else `read` itself."""
    first = read(np.zeros(1, np.int64))
    if not fits_on(device, count * first.nbytes, share):
        return read
    held = to_device(first, device).new_empty(count, *first.shape[1:])
    at_once = max(_BYTES_AT_ONCE // first.nbytes, 1)
    for at in range(0, count, at_once):
        held[at : at + at_once] = torch.from_numpy(read(np.arange(at, min(at + at_once, count))))
    return held
