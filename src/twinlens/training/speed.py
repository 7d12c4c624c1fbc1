"""Measuring how fast this machine runs an encoder."""

import copy
import time
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn

from twinlens.core.system.hardware import Hardware
from twinlens.encoders.attention import choose_attention
from twinlens.encoders.frozen import run_frozen

Result = TypeVar("Result")

_TRIES_ON_A_GPU = 3


def timed(work: Callable[[], Result], hardware: Hardware) -> tuple[Result, float]:
    """On a GPU the best of a few: it loads its kernels at the first use of each shape."""
    is_cpu, times = hardware.device.type == "cpu", []
    wait = torch.get_device_module(hardware.device).synchronize
    for _ in range(1 if is_cpu else _TRIES_ON_A_GPU):
        wait()  # for earlier work
        started = time.perf_counter()
        result = work()
        wait()
        times.append(time.perf_counter() - started)
    return result, min(times)


def frozen_pass(frozen: nn.Module, images: Tensor, hardware: Hardware) -> tuple[Tensor, float]:
    """The features, and the seconds for an image once the first half has warmed the kernels."""
    first, rest = images.tensor_split([max(len(images) // 2, 1)])
    warming = run_frozen(frozen, first, hardware)
    features, seconds = timed(lambda: run_frozen(frozen, rest, hardware), hardware)
    return torch.cat([warming, features]), seconds / len(rest)


def training_seconds(top: nn.Module, inputs: Tensor, hardware: Hardware) -> float:
    """For one image, forwards and backwards through a copy of the blocks that will be trained."""
    trial = copy.deepcopy(top).to(hardware.device).eval().requires_grad_(True)
    choose_attention(trial, hardware.device, hardware.dtype)

    def step() -> None:
        with torch.enable_grad(), hardware.autocast():
            trial(inputs).float().sum().backward()

    return min(timed(step, hardware)[1] for _ in range(2)) / len(inputs)
