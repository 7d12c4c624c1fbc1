"""Everything that a run needs to go on as if it had never stopped."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch

from twinlens.core.system import distributed
from twinlens.errors import InputError, TwinlensError
from twinlens.methods.base import Method
from twinlens.model.checkpoint import DamagedCheckpoint, read_checkpoint
from twinlens.training.checkpoints import Checkpoints
from twinlens.training.collapse import CollapseWatch
from twinlens.training.optimisers import Optimiser
from twinlens.training.schedules import Plan

_SECONDS_BETWEEN_CHECKPOINTS = 60.0
_MOST_TIME_SAVING = 0.02
Notes = dict[str, str]  # for the header of each checkpoint
_COUNTERS = ("step", "steps", "seconds", "data_seconds")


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
