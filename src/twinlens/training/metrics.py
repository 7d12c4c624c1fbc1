"""What is watched of a training: its outputs' spread and collapse, and metrics.jsonl."""

import json
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from twinlens.core.system import console
from twinlens.core.system.failures import explained_write_errors
from twinlens.core.system.storage import write_text

_MOST_ROWS = 1024
_READINGS_IN_A_ROW = 3
_LOW_RANK = 4.0
_HOPELESS_RANK = 2.0
# As shares of 1/√d, the value for outputs spread evenly over the sphere. Healthy runs from random
# weights stay above 0.25, and MSN without ME-MAX settles near 0.07.
_LOW_STD, _FALLEN_STD = 0.02, 0.1


@dataclass(frozen=True)
class Spread:
    output_std: float
    """Mean per-channel standard deviation of the L2-normalised outputs."""
    effective_rank: float
    """exp of the entropy of their covariance's eigenvalues, scaled to sum to 1."""
    rows: int
    width: int

    @property
    def relative_std(self) -> float:
        return self.output_std * math.sqrt(self.width)


def measure_spread(outputs: Tensor) -> Spread:
    """`outputs` is (B, d), or (B, views, d), of which the first view counts."""
    rows = outputs[:_MOST_ROWS, 0] if outputs.ndim == 3 else outputs[:_MOST_ROWS]
    rows = rows if rows.is_cuda else rows.cpu()  # MPS has no doubles
    unit = functional.normalize(rows.reshape(len(rows), -1).double(), dim=1)
    count, width = unit.shape
    centred = unit - unit.mean(dim=0)
    spread = unit.std(dim=0).mean().item()
    if not math.isfinite(spread):
        return Spread(math.nan, math.nan, count, width)
    # Both products have the covariance's non-zero eigenvalues. Take the smaller.
    product = centred @ centred.T if count < width else centred.T @ centred
    variances = torch.linalg.eigvalsh(product).cpu().numpy().clip(min=0)
    if variances.sum() < 1e-20:
        return Spread(0.0, 1.0, count, width)
    shares = variances[variances > 0] / variances.sum()
    return Spread(spread, math.exp(-(shares * np.log(shares)).sum()), count, width)


@dataclass
class CollapseWatch:
    """Outputs collapse to a point, which their spread shows, or onto a few directions, which only
    their rank shows: a final batch norm keeps the spread up whatever happens before it.
    """

    warning: str | None = None
    highest_rank: float = 0.0
    highest_std: float = 0.0
    streak: int = 0  # readings in a row that contradict the present verdict

    def see(self, step: int, spread: Spread) -> None:
        self.highest_rank = max(self.highest_rank, spread.effective_rank)
        self.highest_std = max(self.highest_std, spread.relative_std)
        symptom = self._symptom(spread)
        self.streak = self.streak + 1 if (symptom is None) != (self.warning is None) else 0
        if self.streak < _READINGS_IN_A_ROW:
            return
        self.streak = 0
        if symptom is None:
            self.warning = None
            console.say(f"The outputs have spread out again by step {step}.")
        else:
            self.warning = (
                f"The outputs have collapsed by step {step}: {symptom}. The encoder is unlikely "
                "to be of use. Try a lower --lr or a larger --batch-size, check that the images "
                "differ, and keep SimSiam's stop-gradient and MSN's ME-MAX."
            )
            console.warn(self.warning)
            if spread.effective_rank > _HOPELESS_RANK and not self._is_a_point(spread):
                console.say("Early in a run, MSN and MoCo often dip this low and then recover.")

    def _is_a_point(self, spread: Spread) -> bool:
        """Similar images may start close together, so only a fall counts above the floor."""
        return spread.relative_std < max(_LOW_STD, min(_FALLEN_STD, self.highest_std / 5))

    def _symptom(self, spread: Spread) -> str | None:
        if self._is_a_point(spread):
            return f"nearly all point the same way (output_std {spread.output_std:.1e})"
        # A small batch cannot show a high rank, and some image sets never have one.
        low = min(_LOW_RANK, min(spread.rows - 1, spread.width) / 4, self.highest_rank / 2)
        if spread.effective_rank < low:
            ranks = f"{self.highest_rank:.1f} to {spread.effective_rank:.1f}"
            return f"their effective rank fell from {ranks}"
        return None

    def state_dict(self) -> dict[str, Any]:
        return asdict(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)


def read_metrics(path: Path) -> list[dict[str, float]]:
    """The whole lines. A crash may have torn the last."""
    records = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError):
            record = json.loads(line)
            if isinstance(record, dict) and isinstance(record.get("step"), int):
                records.append(record)
    return records


class MetricsLog:
    """A JSON line for each logged step. Those after `step` are dropped, and will be redone."""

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
