"""Measuring how fast this machine runs the encoder, and keeping the training on time."""

import copy
import time
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn

from twinlens.core.system import console
from twinlens.core.system.hardware import Hardware
from twinlens.encoders.attention import choose_attention

Result = TypeVar("Result")

_SETTLING_STEPS = 2  # the first steps also allocate, and choose kernels
_TRIES_ON_A_GPU = 3
_TOLERATED_OVERRUN = 0.06  # of the whole time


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


def training_seconds(top: nn.Module, inputs: Tensor, hardware: Hardware) -> float:
    """For one image, forwards and backwards through a copy of the blocks that will be trained."""
    trial = copy.deepcopy(top).to(hardware.device).eval().requires_grad_(True)
    choose_attention(trial, hardware.device, hardware.dtype)

    def step() -> None:
        with torch.enable_grad(), hardware.autocast():
            trial(inputs).float().sum().backward()

    return min(timed(step, hardware)[1] for _ in range(2)) / len(inputs)


class Pace:
    """Revises the number of steps so that the training ends on time.

    The schedule's first half does not depend on the total, so a total that is revised only then
    gives the very run that --steps would. Later it is cut only if the machine slows down badly.
    """

    def __init__(self, seconds_left: Callable[[], float], whole_time: float, most: int) -> None:
        self._seconds_left, self._most = seconds_left, most
        self._tolerance = _TOLERATED_OVERRUN * whole_time
        self._times: list[float] = []
        self.was_cut = False

    def __call__(self, done: int, steps: int) -> int:
        left = self._seconds_left()
        self._times.append(left)
        settled = self._times[_SETTLING_STEPS - 1 :][-200:]
        if len(settled) < 2:
            return done if left < -self._tolerance else steps
        step_seconds = max((settled[0] - left) / (len(settled) - 1), 1e-6)
        if 2 * done <= steps:
            steps = max(min(done + int(left / step_seconds), self._most), 2 * done)
        latest = max(done + int((left + self._tolerance) / step_seconds), done)
        if latest < steps and 2 * done >= steps:
            if not self.was_cut:
                console.say("The machine has slowed down, so training ends early to keep --time.")
            self.was_cut = True
            return latest
        return steps
