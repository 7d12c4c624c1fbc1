"""The one embedding loop: where its pixels come from, and where its results go."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from torch import nn

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console, distributed, heap
from twinlens.core.system.hardware import Hardware
from twinlens.data.cache.arrays import DiskArray
from twinlens.data.datasets.sources import Skipped
from twinlens.data.images.preprocessing import PixelBatch, Preprocessing, stream_pixels
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.frozen import as_images, freeze, run_frozen

_SECONDS_BETWEEN_SAVES = 10.0
Network = Callable[[PixelBatch], Sequence[np.ndarray]]
Output = TypeVar("Output", "InMemory", "OnDisk")
_WORTH_HOLDING = 16  # images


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
    """An array for each output. The processes take turns, so a restart finds the top rows done."""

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


def embed(
    network: Network,
    pixels: FromCache | FromFiles,
    into: Output,
    hardware: Hardware,
    caption: str | None = None,
) -> Output:
    """Any number of images, in bounded memory. With a caption, it shows its progress."""
    if into.done == len(pixels):
        return into
    at_once = 64 if hardware.device.type == "cpu" else 512
    positions = into.begin(len(pixels), at_once)
    _held = heap.hold_top() if len(pixels) >= _WORTH_HOLDING else None
    with hardware.in_use(), console.progress(caption, len(pixels), into.done) as bar:
        for read in pixels.batches(positions, at_once):
            bar.advance(into.write(read, network(read) if len(read.positions) else []))
        into.end()
    return into


def through(frozen: Sequence[nn.Module], hardware: Hardware) -> Network:
    """Each frozen encoder on its own size of the pixels."""
    return lambda read: [
        run_frozen(encoder, as_images(pixels, hardware), hardware).cpu().numpy()
        for encoder, pixels in zip(frozen, read.pixels, strict=True)
    ]


def embed_while_training(encoder: Encoder, pixels: FromCache, hardware: Hardware) -> np.ndarray:
    """By an exact copy, so that the encoder and its batch-norm statistics stay as they are."""
    exact = replace(hardware, int8=False)
    network = through([freeze(encoder, exact)], exact)
    return embed(network, pixels, InMemory(encoder.width), exact).embeddings
