"""Letting a loop reuse its memory, without changing any setting of the host's allocator."""

import ctypes
import platform
from contextlib import suppress

import torch


def hold_top() -> torch.Tensor | None:
    """glibc gives back only the top of its heap. While this is held, a step reuses what the last
    one freed below it, instead of faulting it in again."""
    with suppress(RuntimeError):  # addresses may be limited; untouched, these take no memory
        torch.empty(2**24, dtype=torch.uint8)  # once it is freed, smaller ones come from the heap
        return [torch.empty(2**23, dtype=torch.uint8) for _ in range(256)][-1]
    return None


def give_back() -> None:
    """What a loop has freed, so that the work after it does not come on top."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
