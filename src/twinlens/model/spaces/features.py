"""Embeddings as the classifier reads them: by rows, so that they can stay on disk."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from twinlens.data.cache.arrays import DiskArray

_ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class Features:
    """One encoder's embeddings: the rows `rows` of `stored`."""

    stored: DiskArray | np.ndarray
    rows: np.ndarray | None = None  # None for all
    whitening: float = 0.0
    """From 0, which keeps each axis's spread, to 1, which makes them all equal."""
    token_width: int | None = None
    """How many of the first numbers are the class token, where the mean patch token follows."""

    @property
    def width(self) -> int:
        return self.stored.shape[1]

    def __len__(self) -> int:
        return self.stored.shape[0] if self.rows is None else len(self.rows)

    def read(self, positions: np.ndarray) -> np.ndarray:
        stored, rows = self.stored, positions if self.rows is None else self.rows[positions]
        values = stored[rows] if isinstance(stored, np.ndarray) else stored.read(rows)
        return values.astype(np.float32, copy=False)


def side_by_side(parts: Sequence[Features], positions: np.ndarray) -> np.ndarray:
    return np.concatenate([part.read(positions) for part in parts], axis=1)


def chunks(count: int) -> Iterator[np.ndarray]:
    """Positions from 0 to `count`, a few megabytes' worth at a time."""
    return (np.arange(at, min(at + _ROWS_AT_ONCE, count)) for at in range(0, count, _ROWS_AT_ONCE))


def sample_positions(count: int, most: int, seed: int = 0) -> np.ndarray:
    """All positions, or `most` random ones, in order."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(seed).choice(count, most, replace=False))
