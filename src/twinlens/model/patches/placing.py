"""Where the work on patches is done: on a CUDA device, for as much as fits there."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from twinlens.core.system.hardware import Hardware
from twinlens.data.cache.resident import fits_on

CPU = torch.device("cpu")


@contextmanager
def exactly(device: torch.device) -> Iterator[None]:
    """Without TF32 or autocast. Their three digits would blur a small distance between unit
    vectors, and a model must give the same answers on any device."""
    with Hardware(device).in_use() as plain, plain.autocast():
        yield


def room_for(size: int, device: torch.device) -> torch.device:
    """For so many bytes that grow with an image or with the examples."""
    return device if fits_on(device, size) else CPU


def pools_quickly(values: Tensor) -> bool:
    """On a CPU shifted slices are many times faster than torch's pooling. On a CUDA device and in
    an export each operation costs, however small."""
    return values.is_cuda or torch.compiler.is_exporting()
