"""What the user sees: results on standard output, notices and progress on standard error."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar

from twinlens.core.system.failures import explained_write_errors

_SECONDS_BETWEEN_LINES = 10.0
_is_quiet = ContextVar("is_quiet", default=False)
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out control characters, so that a file or class name cannot drive the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda found: ascii(found.group())[1:-1], text)


class Table(str):
    """A result that will be read back. In a file or a pipe it is UTF-8, whatever the locale."""


def show(text: str) -> None:
    """Print a result."""
    if not _speaks():
        return
    with explained_write_errors("the output"):
        if isinstance(text, Table) and hasattr(sys.stdout, "buffer") and not sys.stdout.isatty():
            sys.stdout.flush()
            sys.stdout.buffer.write(f"{printable(text)}\n".encode())
            sys.stdout.flush()
        else:
            print(printable(text), flush=True)


def say(text: str) -> None:
    """Print a notice."""
    if _speaks():
        with suppress(OSError):  # a full or closed log is no reason to lose the work
            print(printable(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    say(f"Warning: {text}")


def listed_briefly(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{('es' if noun.endswith('s') else 's') * (count != 1)}"


def percent(share: float, digits: int = 0) -> str:
    """With more digits where rounding would claim all or none."""
    if (gap := round(min(share, 1 - share), 9)) > 0:
        digits = next((more for more in range(digits, 2) if round(100 * gap, more)), 2)
        share = min(max(share, 1e-4), 1 - 1e-4)
    return f"{share:.{digits}%}"


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02d}m"
    return f"{minutes}m{rest:02d}s" if minutes else f"{rest}s"


class Progress:
    """One long stage. `total` may be changed while it runs."""

    def __init__(self, description: str, total: int, done: int) -> None:
        self.description = description
        self.total = total
        self.done = done
        self._done_at_start = done
        self._started = self._last_shown = time.monotonic()
        self._draw: Callable[[], None] | None = None

    def advance(self, count: int = 1) -> None:
        self.done += count
        now = time.monotonic()
        is_due = now - self._last_shown >= _SECONDS_BETWEEN_LINES
        if self._draw is not None:
            self._draw()
        elif self.description and is_due and self.done < self.total:
            self._last_shown = now
            pace = (now - self._started) / max(self.done - self._done_at_start, 1)
            left = format_duration(pace * (self.total - self.done))
            say(f"{self.description}: {self.done:,}/{self.total:,}, {left} left")


@contextmanager
def progress(description: str | None, total: int, done: int = 0) -> Iterator[Progress]:
    """A bar with the time left on a terminal or in a notebook, and plain lines elsewhere.

    Without a description, nothing is shown.
    """
    stage = Progress(description or "", total, done)
    is_watched = sys.stderr and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    with _bar(stage) if description and is_watched and _speaks() else nullcontext():
        yield stage
    if description:
        took = format_duration(time.monotonic() - stage._started)
        say(f"{description}: {stage.done:,}/{stage.total:,} in {took}")


@contextmanager
def _bar(stage: Progress) -> Iterator[None]:
    from rich import progress as bars
    from rich.console import Console

    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        "left",
        # rich's notebook display needs ipywidgets; notebooks also redraw terminal output.
        console=Console(stderr=True, force_terminal=True, force_jupyter=False),
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
    )
    with display:
        task = display.add_task(stage.description, total=stage.total, completed=stage.done)
        stage._draw = lambda: display.update(task, total=stage.total, completed=stage.done)
        yield


@contextmanager
def quiet() -> Iterator[None]:
    """For this thread's work in the background."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def _speaks() -> bool:
    """In a job of many processes, only the first one talks."""
    return os.environ.get("RANK", "0") == "0" and not _is_quiet.get()
