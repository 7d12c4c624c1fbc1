"""Training to a time: measuring the machine, ending on time, and continuing after a stop."""

import copy
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Protocol, TypeVar

import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor, nn

from twinlens.core.settings.training import LoopFlags
from twinlens.core.system import console, distributed, storage
from twinlens.core.system.hardware import Hardware
from twinlens.encoders.blocks import choose_attention
from twinlens.encoders.frozen import run_frozen
from twinlens.errors import InputError
from twinlens.methods.base import Method
from twinlens.training.batches import CachedBatches
from twinlens.training.loop import train
from twinlens.training.schedules import Plan
from twinlens.training.state import Checkpoints, TrainingResult

Result = TypeVar("Result")
_TRIES_ON_A_GPU = 3
_REHEARSAL_SECONDS = 4.0  # an allowance for some ten ordinary steps, with the search for kernels
_PROGRESS_VERSION = 1
_SECONDS_UNSAVED = 10.0
_SETTLING_STEPS = 2  # the first steps also allocate, and choose kernels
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


def rehearsal_seconds(hardware: Hardware) -> float:
    """What a training takes before its first step."""
    return _REHEARSAL_SECONDS if hardware.device.type == "cuda" else 0.0


class TrainingFolder(Protocol):
    @property
    def checkpoints(self) -> Path: ...
    @property
    def metrics(self) -> Path: ...


@dataclass(frozen=True)
class Clock:
    """A job's time over all its attempts."""

    spent: Callable[[], float]
    save: Callable[[], None]  # so that a restart does not get that time again
    allowed: float
    kept_back: float  # for what follows the training


def timed_training(
    method: Method,
    batches: CachedBatches,
    plan: Plan,
    clock: Clock,
    most_steps: int | None,
    folder: TrainingFolder,
    flags: LoopFlags,
) -> TrainingResult:
    """Until the time or `most_steps` are used up; without those, for exactly the plan's steps.

    Every process of a job calls this. `method` is trained in place, and ends on the CPU.
    """
    pace = Pace(clock, most_steps) if most_steps else None
    saved_at = clock.spent()

    def save_time(*_: int) -> None:
        nonlocal saved_at
        if clock.spent() > saved_at + _SECONDS_UNSAVED:
            clock.save()
            saved_at = clock.spent()

    files = folder.checkpoints, folder.metrics
    try:
        result = train(method, batches, plan, batches.hardware, flags, *files, [save_time], pace)
    finally:
        clock.save()
        method.cpu()
    if pace and pace.was_cut:
        return replace(result, ended_early="slowed down")
    return replace(result, ended_early="learnt enough") if result.steps == most_steps else result


class Pace:
    """Revises the number of steps so that the training ends on time.

    The schedule's first half does not depend on the total, so a total that is revised only then
    gives the very run that --steps would. Later it is cut only if the machine slows down badly.
    """

    def __init__(self, clock: Clock, most: int) -> None:
        self._clock, self._most = clock, most
        self._tolerance = _TOLERATED_OVERRUN * clock.allowed
        self._times: list[float] = []
        self.was_cut = False

    def __call__(self, done: int, steps: int) -> int:
        left = self._clock.allowed - self._clock.kept_back - self._clock.spent()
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


@dataclass(frozen=True)
class StepPlan:
    size: int
    batch_size: int
    steps: int  # with a time, an estimate that training revises
    finishing_seconds: float = 0.0


@dataclass
class SavedProgress:
    """How far a tuning or a student has come. A fit keeps the same in its run's record."""

    key: str  # of all that the training depends on
    plan: StepPlan
    allowed: float  # seconds
    spent: float = 0.0
    embedded: int = 0  # rows

    @staticmethod
    def resumed(
        path: Path, folder: TrainingFolder, key: str, allowed: float, plan: Callable[[], StepPlan]
    ) -> "SavedProgress":
        """That of an interrupted attempt at this very training, or else a new plan."""
        with suppress(InputError, ValidationError):  # the file only saves time
            content = storage.read_versioned_json(path, _PROGRESS_VERSION)
            if content.get("key") == key:
                return TypeAdapter(SavedProgress).validate_python(content)
        progress = SavedProgress(key, plan(), allowed)
        if path.exists():
            console.say(
                "An interrupted training had other labels or settings. This one starts anew."
            )
        Checkpoints(folder.checkpoints).remove()
        return progress

    def start_clock(self, path: Path) -> Clock:
        """One that goes on from `spent`, and saves all the progress with the time."""
        started = time.monotonic() - self.spent

        def spent() -> float:
            return time.monotonic() - started

        def save() -> None:
            self.spent = spent()
            if distributed.is_first():
                storage.write_json(path, {"format_version": _PROGRESS_VERSION} | asdict(self))

        save()
        return Clock(spent, save, self.allowed, self.plan.finishing_seconds)
