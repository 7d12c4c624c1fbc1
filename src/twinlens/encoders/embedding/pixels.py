"""Where the embedding loop's pixels come from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.images.preprocessing import PixelBatch, Preprocessing, stream_pixels


@dataclass(frozen=True)
class FromCache:
    read: Callable[[np.ndarray], np.ndarray]
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def batches(self, positions: np.ndarray, count: int) -> Iterator[PixelBatch]:
        for at in range(0, len(positions), count):
            some = positions[at : at + count]
            yield PixelBatch(some, [self.read(self.rows[some])], [])


@dataclass(frozen=True)
class FromFiles:
    """Threads decode the next images meanwhile."""

    sources: Sequence[Any]
    preprocessings: Sequence[Preprocessing]
    reading: ReadingSettings

    def __len__(self) -> int:
        return len(self.sources)

    def batches(self, positions: np.ndarray, count: int) -> Iterator[PixelBatch]:
        wanted = [self.sources[at] for at in positions.tolist()]
        for batch in stream_pixels(wanted, self.preprocessings, self.reading, count):
            yield replace(batch, positions=positions[batch.positions])
