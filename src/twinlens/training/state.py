"""Everything that a run needs to go on as if it had never stopped, and how it is saved."""

import re
import signal
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any, Literal, Self

import torch

from twinlens.core.system import console, distributed
from twinlens.errors import InputError, TwinlensError
from twinlens.methods.base import Method
from twinlens.model.checkpoint import DamagedCheckpoint, read_checkpoint, write_checkpoint
from twinlens.training.metrics import CollapseWatch
from twinlens.training.optimisers import Optimiser
from twinlens.training.schedules import Plan

# Launchers and shells often deliver one request twice, to the process and to its group.
_ECHO_SECONDS = 1.0
_KEPT = 2
_NAME = re.compile(r"step-(\d+)\.safetensors")
# Left by a process that was killed while writing: our scratch name, and that of safetensors.
_SCRATCH = re.compile(r"\.step-\d+\.safetensors\.partial|\.tmp\w{6}")
_SECONDS_BETWEEN_CHECKPOINTS = 60.0
_MOST_TIME_SAVING = 0.02
Notes = dict[str, str]  # for the header of each checkpoint
_COUNTERS = ("step", "steps", "seconds", "data_seconds")


class DeferredInterrupts:
    """Within the block, Ctrl-C or SIGTERM sets `requested`. A later Ctrl-C interrupts at once."""

    def __init__(self) -> None:
        self._asked_at: float | None = None
        self._previous: dict[signal.Signals, Any] = {}

    @property
    def requested(self) -> bool:
        return self._asked_at is not None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if self.requested and failure is None:  # it came after the loop last looked
            raise KeyboardInterrupt

    def _note(self, number: int, _frame: FrameType | None) -> None:
        if self._asked_at is None:
            self._asked_at = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._asked_at > _ECHO_SECONDS:
            raise KeyboardInterrupt


class Checkpoints:
    """A folder with a run's two newest checkpoints."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:08d}.safetensors"

    def steps(self) -> list[int]:
        """Newest first."""
        names = (_NAME.fullmatch(path.name) for path in self.folder.glob("step-*"))
        return sorted((int(name[1]) for name in names if name), reverse=True)

    def save(self, step: int, state: Mapping[str, Any], notes: Mapping[str, str]) -> None:
        for path in self.folder.glob(".*"):
            if _SCRATCH.fullmatch(path.name):
                path.unlink()
        write_checkpoint(self.path(step), state, notes)
        for old in [each for each in self.steps() if each <= step][_KEPT:]:
            self.path(old).unlink()

    def newest(self, before: int | None = None) -> tuple[int, dict[str, Any]] | None:
        """The newest sound checkpoint, of a step under `before` if that is given."""
        steps = [step for step in self.steps() if before is None or step < before]
        for step in steps:
            try:
                return step, read_checkpoint(self.path(step))
            except DamagedCheckpoint as error:
                last = step == steps[-1]
                then = "Training starts again." if last else "Falling back to the one before."
                console.warn(f"The checkpoint {self.path(step)} is damaged ({error}). {then}")
        return None

    def remove(self) -> None:
        self.discard_after(-1)
        with suppress(OSError):
            self.folder.rmdir()

    def discard_after(self, step: int) -> None:
        for newer in self.steps():
            if newer > step:
                self.path(newer).unlink()


class Diverged(TwinlensError):
    """The loss stopped being finite. The method again holds the weights of `good_step`."""

    def __init__(self, message: str, good_step: int) -> None:
        super().__init__(message)
        self.good_step = good_step


@dataclass(frozen=True)
class TrainingResult:
    """Over all of a run's restarts."""

    steps: int = 0
    seconds: float = 0.0  # in the steps themselves, without checkpoints and observers
    earlier_seconds: float = 0.0  # the part from before the last restart
    data_share: float = 0.0  # of `seconds`, spent waiting for batches
    images_per_second: float = 0.0
    collapse: str | None = None  # the warning, if the outputs were collapsed at the end
    ended_early: Literal["slowed down", "learnt enough"] | None = None  # if it had a time


class TrainingState:
    """Order, views and dropout follow from the step, so no generator is among it."""

    def __init__(
        self, method: Method, optimiser: Optimiser, plan: Plan, folder: Path | None, notes: Notes
    ) -> None:
        self.step, self.steps = 0, plan.steps
        self.seconds = self.data_seconds = self._earlier_seconds = 0.0
        self._method, self._plan, self.collapse = method, plan, CollapseWatch()
        self._parts: dict[str, Any] = {"method": method, "optimiser": optimiser}
        self._parts["collapse"] = self.collapse
        self._checkpoints = None if folder is None else Checkpoints(folder)
        self._notes = notes
        self._next_save = time.monotonic() + _SECONDS_BETWEEN_CHECKPOINTS

    def resume(self, before: int | None = None) -> bool:
        """Load the newest sound checkpoint, if there is one, in every process."""
        if self._checkpoints is None:
            return False
        found = self._checkpoints.newest(before) if distributed.is_first() else None
        step = distributed.broadcast(found and found[0])
        if step is not None:
            path = self._checkpoints.path(step)
            try:
                self._load(found[1] if found else read_checkpoint(path), path)
            except DamagedCheckpoint as error:
                raise InputError(
                    f"Process {distributed.rank()} cannot read {path}. "
                    "Put --out on a file system that every node shares."
                ) from error
        if distributed.is_first():
            self._checkpoints.discard_after(-1 if step is None else step)
        return step is not None

    def is_due(self, every: int | None) -> bool:
        return time.monotonic() >= self._next_save if every is None else self.step % every == 0

    def save(self) -> None:
        assert self._checkpoints is not None
        started = time.monotonic()
        state = {name: part.state_dict() for name, part in self._parts.items()}
        state |= {name: getattr(self, name) for name in _COUNTERS}
        state |= {"images": self._plan.fingerprint, "image_count": self._plan.image_count}
        self._checkpoints.save(self.step, state, self._notes)
        took = time.monotonic() - started
        self._next_save = started + max(_SECONDS_BETWEEN_CHECKPOINTS, took / _MOST_TIME_SAVING)

    def tensors(self) -> list[torch.Tensor]:
        """The method's parameters and buffers, detached."""
        return [each for each in self._method.state_dict().values() if torch.is_tensor(each)]

    def is_finite(self) -> bool:
        weights = [each for each in self.tensors() if each.is_floating_point()]
        # A sum is finite only if all its terms are, and needs no copy of them.
        return bool(torch.stack([each.sum().float() for each in weights]).isfinite().all())

    def roll_back(self, bad_step: int, what: str) -> Diverged:
        """Go back to weights from before those that `bad_step`, counted from 1, set out with."""
        problem = f"{what} stopped being finite at step {bad_step}."
        if self._checkpoints is None:
            remedy = f"Give an --lr under {self._plan.optimisation.lr:g}, or --precision fp32."
            return Diverged(f"{problem} {remedy}", 0)
        remedy = "Start again with --overwrite and a lower --lr, or with --precision fp32."
        steps = distributed.broadcast(self._checkpoints.steps())
        trusted = [step for step in steps if step < bad_step - 1] or steps[-1:]
        kept = "No earlier weights could be read."
        if trusted and self.resume(before=trusted[0] + 1):
            path = self._checkpoints.path(self.step)
            kept = f"The last good weights, of step {self.step}, are kept in {path}."
        return Diverged(f"{problem} {kept} {remedy}", self.step)

    def _load(self, state: dict[str, Any], path: Path) -> None:
        plan = self._plan
        if (state["images"], state["image_count"]) != (plan.fingerprint, plan.image_count):
            raise InputError(
                f"The images have changed since {path} was written. Put the earlier images back "
                "to continue the run, or start again with --overwrite."
            )
        try:
            for name, part in self._parts.items():
                part.load_state_dict(state[name])
        except (KeyError, RuntimeError) as error:
            raise InputError(
                f"{path} belongs to another method or encoder. Use the settings that the run "
                "began with, or start again with --overwrite."
            ) from error
        for name in _COUNTERS:
            setattr(self, name, state[name])
        self._earlier_seconds = self.seconds

    def result(self) -> TrainingResult:
        per_second = 1 / self.seconds if self.seconds else 0.0
        rates = self.data_seconds * per_second, self.step * self._plan.batch_size * per_second
        return TrainingResult(
            self.step, self.seconds, self._earlier_seconds, *rates, self.collapse.warning
        )
