"""A training's folder of checkpoints."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from twinlens.core.system import console
from twinlens.model.checkpoint import DamagedCheckpoint, read_checkpoint, write_checkpoint

_KEPT = 2
_NAME = re.compile(r"step-(\d+)\.safetensors")
# Left by a process that was killed while writing: our scratch name, and that of safetensors.
_SCRATCH = re.compile(r"\.step-\d+\.safetensors\.partial|\.tmp\w{6}")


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
