"""The one embedding loop: where its pixels come from, and where its results go."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console, distributed, heap
from twinlens.core.system.hardware import Hardware, joined_on, to_host
from twinlens.data.cache.arrays import DiskArray
from twinlens.data.cache.resident import Stored, rows_on
from twinlens.data.datasets.sources import Skipped
from twinlens.data.images.preprocessing import PixelBatch, Preprocessing, stream_pixels
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.frozen import as_images, freeze, run_frozen

_SECONDS_BETWEEN_SAVES = 10.0
Network = Callable[[PixelBatch], Sequence[Tensor | np.ndarray]]
"""Its pixels are on the device. If it leaves its outputs there, the host need not wait for it."""
Batches = Generator[PixelBatch, None, None]
Output = TypeVar("Output", "InMemory", "OnDisk")
_WORTH_HOLDING = 16  # images


@dataclass(frozen=True)
class FromCache:
    read: Stored | None  # None for a network that fetches its own inputs
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def batches(self, positions: np.ndarray, count: int, device: torch.device) -> Batches:
        for at in range(0, len(positions), count):
            some = positions[at : at + count]
            pixels = [] if self.read is None else [rows_on(device, self.read, self.rows[some])]
            yield PixelBatch(some, pixels, [])


@dataclass(frozen=True)
class FromFiles:
    """The next images are decoded meanwhile."""

    sources: Sequence[Any]
    preprocessings: Sequence[Preprocessing]
    reading: ReadingSettings

    def __len__(self) -> int:
        return len(self.sources)

    def batches(self, positions: np.ndarray, count: int, device: torch.device) -> Batches:
        def stack(squares: list[np.ndarray]) -> Tensor:
            return joined_on(device, (each[None] for each in squares), len(squares))

        wanted, ways = [self.sources[at] for at in positions.tolist()], self.preprocessings
        for batch in stream_pixels(wanted, ways, self.reading, count, stack, device.type == "cuda"):
            yield replace(batch, positions=positions[batch.positions])


class InMemory:
    """A row for each readable image, which `join` makes of the network's outputs."""

    done = 0

    def __init__(
        self, width: int, join: Callable[[Sequence[np.ndarray]], np.ndarray] = np.hstack
    ) -> None:
        self._join = join
        self.positions: list[int] = []
        self.skipped: list[Skipped] = []
        self.embeddings = np.empty((0, width), np.float32)

    def begin(self, count: int, at_once: int) -> np.ndarray:
        self.embeddings = np.empty((count, self.embeddings.shape[1]), np.float32)
        return np.arange(count)

    def write(self, read: PixelBatch, outputs: Sequence[np.ndarray]) -> int:
        if outputs:
            self.embeddings[len(self.positions) :][: len(read.positions)] = self._join(outputs)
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
    at_once = 64 if hardware.device.type == "cpu" else 256
    positions = into.begin(len(pixels), at_once)
    _held = heap.hold_top() if len(pixels) >= _WORTH_HOLDING else None
    batches = pixels.batches(positions, at_once, hardware.device)
    with (
        hardware.in_use(),
        closing(batches),
        console.progress(caption, len(pixels), into.done) as bar,
    ):
        for read, outputs in outputs_of(network, batches, hardware):
            bar.advance(into.write(read, outputs))
        into.end()
    return into


def outputs_of(
    network: Network, batches: Iterable[PixelBatch], hardware: Hardware
) -> Iterator[tuple[PixelBatch, list[np.ndarray]]]:
    """On the host, within `in_use`. A CUDA device is kept one batch ahead, so that it works while
    the caller writes the last batch and the next is read."""
    asked = ((read, to_host(network(read) if len(read.positions) else [])) for read in batches)
    if hardware.device.type == "cuda":  # each is passed on only when the next has been asked for
        asked = (each for each, _ in pairwise(chain(asked, [None])) if each)
    return ((read, arrived()) for read, arrived in asked)


def through(frozen: Sequence[nn.Module], hardware: Hardware) -> Network:
    """Each frozen encoder on its own size of the pixels."""
    return lambda read: [
        run_frozen(encoder, as_images(pixels, hardware), hardware)
        for encoder, pixels in zip(frozen, read.pixels, strict=True)
    ]


def embed_while_training(encoder: Encoder, pixels: FromCache, hardware: Hardware) -> np.ndarray:
    """By an exact copy, so that the encoder and its batch-norm statistics stay as they are."""
    exact = replace(hardware, int8=False)
    network = through([freeze(encoder, exact)], exact)
    return embed(network, pixels, InMemory(encoder.width), exact).embeddings
