"""Where a command's time goes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# The command line sets this, so that importing torch counts against --time as it does for the user.
command_started: ContextVar[float | None] = ContextVar("command_started", default=None)


class Stopwatch:
    def __init__(self) -> None:
        self._started = command_started.get() or time.monotonic()
        self._stages: dict[str, float] = {}
        self._current: str | None = None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def stages(self) -> dict[str, float]:
        """Seconds by stage, which add up to `seconds`."""
        rest = self._current or "start-up"
        unassigned = self.seconds - sum(self._stages.values())
        return self._stages | {rest: self._stages.get(rest, 0.0) + unassigned}

    def add_earlier(self, stages: dict[str, float]) -> None:
        """Count the time of a run's earlier attempts."""
        self._started -= sum(stages.values())
        for name, seconds in stages.items():
            self._stages[name] = self._stages.get(name, 0.0) + seconds

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self._stages, outer, self._current = self.stages, self._current, name
        try:
            yield
        finally:
            self._stages, self._current = self.stages, outer
