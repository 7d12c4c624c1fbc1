"""Holding back Ctrl-C and SIGTERM until the step has ended and its state is saved."""

import signal
import threading
import time
from types import FrameType
from typing import Any, Self

# Launchers and shells often deliver one request twice, to the process and to its group.
_ECHO_SECONDS = 1.0


class DeferredInterrupts:
    """Within the block, a signal sets `requested`. A later Ctrl-C interrupts at once."""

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
