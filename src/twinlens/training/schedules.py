"""The learning rate, weight decay and teacher's momentum, looked up by step."""

import math
from dataclasses import dataclass

from twinlens.core.settings.training import Optimisation
from twinlens.data.augment.sampling import steps_per_epoch


@dataclass(frozen=True)
class Rates:
    lr: float
    weight_decay: float
    ema: float


@dataclass(frozen=True)
class Plan:
    """How long to train, on how much, and at what rates."""

    optimisation: Optimisation
    """With the rates in use: see `Optimisation.for_batch`."""
    steps: int
    batch_size: int
    image_count: int
    fingerprint: str = ""
    """Identifies the images, so that a checkpoint is not continued on others."""

    @property
    def steps_per_epoch(self) -> int:
        return steps_per_epoch(self.image_count, self.batch_size)

    @property
    def warmup_steps(self) -> int:
        chosen = self.optimisation
        return int(chosen.warmup_epochs * self.steps_per_epoch) + chosen.warmup_steps

    def rates(self, step: int) -> Rates:
        """The rates of update `step`, counted from 0."""
        chosen = self.optimisation
        horizon = int(chosen.stretch * self.steps)
        # MSN's code advances the rate and the decay before an update, and the momentum after it.
        clock = step + 1 if chosen.schedule == "msn" else step
        weight_decay = chosen.weight_decay
        if chosen.final_weight_decay is not None:
            weight_decay = _mix(chosen.final_weight_decay, weight_decay, _cosine(clock / horizon))
        done = step / (chosen.stretch * self.steps)
        left = {"constant": 1.0, "cosine": _cosine(done), "linear": 1 - done}[chosen.ema_schedule]
        return Rates(
            self._lr(clock, horizon), weight_decay, _mix(chosen.final_ema, chosen.ema, left)
        )

    def _lr(self, clock: int, horizon: int) -> float:
        chosen, warmup = self.optimisation, self.warmup_steps
        if chosen.schedule == "trapezoid":
            # Nothing in the first half depends on the run's length, which may still be revised.
            rising = _mix(chosen.start_lr, chosen.lr, min((clock + 1) / max(warmup, 1), 1))
            level = min(2 * (horizon - clock) / horizon, 1)
            return rising if level == 1 else min(rising, _mix(chosen.final_lr, chosen.lr, level))
        if clock < warmup:
            return _mix(chosen.start_lr, chosen.lr, clock / warmup)
        if chosen.schedule == "constant":
            return chosen.lr
        if chosen.schedule == "drops":
            return chosen.lr * 0.1 ** sum(clock >= round(at * horizon) for at in chosen.drops)
        if chosen.schedule == "cosine-per-epoch":
            clock = max(clock - clock % self.steps_per_epoch, warmup)
        return _mix(
            chosen.final_lr, chosen.lr, _cosine((clock - warmup) / max(horizon - warmup, 1))
        )


def _cosine(done: float) -> float:
    """From 1 to 0."""
    return (1 + math.cos(math.pi * done)) / 2


def _mix(start: float, end: float, share: float) -> float:
    return end if share == 1 else start + (end - start) * share
