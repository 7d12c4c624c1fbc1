"""metrics.jsonl: one JSON object for each logged step, flushed as it is written."""

import json
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from twinlens.core.system.failures import explained_write_errors
from twinlens.core.system.storage import write_text


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """The whole lines. A crash may have torn the last."""
    records = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError):
            record = json.loads(line)
            if isinstance(record, dict) and isinstance(record.get("step"), int):
                records.append(record)
    return records


class MetricsLog:
    """Continues the file from `step`. Later lines are dropped, since those steps will be redone."""

    def __init__(self, path: Path, step: int, tensorboard: bool) -> None:
        self._path = path
        self._board: Any = None
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            redone = step + 1 if step else 0
            self._board = SummaryWriter(str(path.parent / "tensorboard"), purge_step=redone)
        kept = [record for record in read_metrics(path) if record["step"] <= step]
        write_text(path, "".join(json.dumps(record) + "\n" for record in kept))

    def write(self, step: int, values: Mapping[str, float]) -> None:
        numbers = {name: value if math.isfinite(value) else None for name, value in values.items()}
        with explained_write_errors(self._path), self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"step": step, **numbers}) + "\n")
        self.plot(step, values)

    def plot(self, step: int, values: Mapping[str, float]) -> None:
        """For TensorBoard alone. Every line of the file has a loss, which step 0 has not."""
        if self._board is not None:
            for name, value in values.items():
                self._board.add_scalar(name, value, step)

    def sync(self) -> None:
        """Before a checkpoint, so that a power cut cannot leave it ahead of its lines."""
        with explained_write_errors(self._path), self._path.open("ab") as file:
            os.fsync(file.fileno())

    def close(self) -> None:
        if self._board is not None:
            self._board.close()
