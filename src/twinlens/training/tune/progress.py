"""How far a training with labels has come, so that the same command can continue it."""

import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from twinlens.core.system import distributed, storage
from twinlens.errors import InputError
from twinlens.training.tune.planning import TuningPlan

_FORMAT_VERSION = 1
_SECONDS_UNSAVED = 10.0


@dataclass
class Progress:
    key: str  # of the labels, the images and the settings
    plan: TuningPlan
    allowed: float  # seconds
    spent: float = 0.0
    embedded: int = 0  # rows

    @staticmethod
    def read(path: Path, key: str) -> "Progress | None":
        """None unless it is of this very training. The file only saves time."""
        with suppress(InputError, ValidationError):
            content = storage.read_versioned_json(path, _FORMAT_VERSION)
            if content.get("key") == key:
                return TypeAdapter(Progress).validate_python(content)
        return None


class Clock:
    """Counts the time of earlier attempts too, and keeps the progress on the disk."""

    def __init__(self, progress: Progress, path: Path) -> None:
        self.progress, self._path = progress, path
        self._started = time.monotonic() - progress.spent

    @property
    def spent(self) -> float:
        return time.monotonic() - self._started

    def left_to_train(self) -> float:
        return self.progress.allowed - self.spent - self.progress.plan.finishing_seconds

    def note_step(self, *_: int) -> None:
        if self.spent > self.progress.spent + _SECONDS_UNSAVED:
            self.save()

    def note_embedded(self, rows: int) -> None:
        self.progress.embedded = rows
        self.save()

    def save(self) -> None:
        self.progress.spent = self.spent
        if distributed.is_first():
            storage.write_json(
                self._path, {"format_version": _FORMAT_VERSION} | asdict(self.progress)
            )
