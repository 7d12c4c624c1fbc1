"""Ending the training once it has stopped helping, which is judged without any label."""

from collections.abc import Callable

import torch
from torch import Tensor

from twinlens.training.loop import Pacing

_FEWEST_STEPS, _LOOK_EVERY = 120, 20
# While accuracy still rose, each doubling of the steps lowered MSN's cross-entropy by 0.5 to 1.2
# times its spread from step to step.
_LEAST_GAIN = 0.15


class UntilPlateau:
    """Follows `pace`, until doubling the steps no longer lowered the loss.

    The run then gets as many steps again, over which the rate falls, so --steps repeats it.
    """

    def __init__(
        self, pace: Pacing, loss: Callable[[], Tensor], tell: Callable[[int], None]
    ) -> None:
        self._pace, self._loss, self._tell = pace, loss, tell
        self._losses: list[Tensor] = []  # on the device, so that a step need not wait for it

    def __call__(self, done: int, steps: int) -> int:
        steps, seen = self._pace(done, steps), self._losses
        seen.append(self._loss())
        quarter = done // 4
        # After a restart, it waits until it has seen both stretches.
        is_due = done >= _FEWEST_STEPS and done % _LOOK_EVERY == 0 and len(seen) >= 3 * quarter
        if not is_due or 2 * done >= steps:
            return steps
        earlier, later = torch.stack(seen[-3 * quarter :]).split([quarter, 2 * quarter])
        if earlier.mean() - later.mean() > _LEAST_GAIN * later.std():
            return steps
        self._tell(done)
        return 2 * done
