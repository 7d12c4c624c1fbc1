"""Where the embedding loop's results go: into memory, or into arrays that a restart continues."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from twinlens.core.system import distributed
from twinlens.data.cache.arrays import DiskArray
from twinlens.data.datasets.sources import Skipped
from twinlens.data.images.preprocessing import PixelBatch

_SECONDS_BETWEEN_SAVES = 10.0


class InMemory:
    """The outputs side by side, for the readable images."""

    done = 0

    def __init__(self, width: int) -> None:
        self.positions: list[int] = []
        self.skipped: list[Skipped] = []
        self.embeddings = np.empty((0, width), np.float32)

    def begin(self, count: int, at_once: int) -> np.ndarray:
        self.embeddings = np.empty((count, self.embeddings.shape[1]), np.float32)
        return np.arange(count)

    def write(self, read: PixelBatch, outputs: Sequence[np.ndarray]) -> int:
        if outputs:
            self.embeddings[len(self.positions) :][: len(read.positions)] = np.hstack(outputs)
        self.positions += read.positions.tolist()
        self.skipped += read.skipped
        return len(read.positions) + len(read.skipped)

    def end(self) -> None:
        self.embeddings = self.embeddings[: len(self.positions)]


class OnDisk:
    """An array for each output. The processes take turns, so the rows fill from the top."""

    def __init__(
        self, paths: list[Path], like: Sequence[np.ndarray], done: int, note: Callable[[int], None]
    ) -> None:
        """`like` is any outputs. `note` stores how many rows are safe: the next `done`."""
        self._paths, self._like, self._note = paths, like, note
        self.done = done if distributed.broadcast(all(path.exists() for path in paths)) else 0

    def begin(self, count: int, at_once: int) -> np.ndarray:
        if self.done == 0 and distributed.is_first():
            self._note(0)
            for path, rows in zip(self._paths, self._like, strict=True):
                DiskArray.create(path, (count, *rows.shape[1:]), rows.dtype).close()
        distributed.barrier()
        self._arrays = [DiskArray.open(path) for path in self._paths]
        self._count, self._round = count, at_once * distributed.count()
        self._saved = time.monotonic()
        left = np.arange(self.done, count)
        return left[(left - self.done) % self._round // at_once == distributed.rank()]

    def write(self, read: PixelBatch, outputs: Sequence[np.ndarray]) -> int:
        for array, values in zip(self._arrays, outputs, strict=True):
            array.write(int(read.positions[0]), values)
        before, self.done = self.done, min(self.done + self._round, self._count)
        due = time.monotonic() - self._saved > _SECONDS_BETWEEN_SAVES
        if self.done < self._count and distributed.largest(due)[0]:  # some miss the last round
            self._save(self.done)
        return self.done - before

    def end(self) -> None:
        self._save(self._count)

    def _save(self, done: int) -> None:
        for array in self._arrays:
            array.flush()
        distributed.barrier()
        self._note(done)
        self._saved = time.monotonic()
