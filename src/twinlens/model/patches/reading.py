"""From images to their patch tokens, a window at a time."""

import hashlib
import itertools
import math
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console, heap, storage
from twinlens.core.system.hardware import Hardware
from twinlens.data.datasets.sources import Skipped
from twinlens.data.images.parallel import in_tasks, map_in_threads
from twinlens.data.images.preprocessing import Preprocessing, skipping
from twinlens.data.images.reading import Source
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.frozen import as_images, images_a_pass
from twinlens.errors import TwinlensError
from twinlens.model.measures import measures_of_bytes
from twinlens.model.patches.layout import Canvas, Layout, fading

FORMAT_VERSION = 1
PATTERN = f"tokens-{'[0-9a-f]' * 32}.npy"
_MOST_BYTES = 2 * 10**9
_SHARE_OF_FREE_DISK = 0.25
_IMAGES_AT_ONCE = 16


class TokenFiles:
    """Patch tokens kept in a run, so that `refit` need not compute them again.

    A file is named by the pixels that it was made from, so it is never stale, and may be deleted.
    """

    def __init__(self, folder: Path, most_bytes: float) -> None:
        self._folder, self._used = folder, set[Path]()
        free = (
            _SHARE_OF_FREE_DISK * shutil.disk_usage(next(filter(Path.exists, folder.parents))).free
        )
        self._room = min(most_bytes, _MOST_BYTES, free)

    def tokens(
        self, maker: str, batch: list[np.ndarray], compute: Callable[[list[np.ndarray]], np.ndarray]
    ) -> list[np.ndarray]:
        """`maker` tells apart the encoders, levels and number formats."""
        paths, found = [self._path(maker, pixels) for pixels in batch], {}
        for path in paths:
            with suppress(OSError, ValueError, EOFError):
                found[path] = np.load(path, allow_pickle=False)
                self._take(path, found[path])
        if new := [at for at, path in enumerate(paths) if path not in found]:
            for at, tokens in zip(new, compute([batch[at] for at in new]), strict=True):
                found[paths[at]] = tokens
                if tokens.nbytes <= self._room:
                    self._take(paths[at], tokens)
                    with suppress(TwinlensError):  # a full disk only makes the next refit slower
                        storage.write_arrays(paths[at], tokens=tokens)
        return [found[path] for path in paths]

    def remove_unused(self) -> None:
        for path in set(self._folder.glob(PATTERN)) - self._used:
            with suppress(OSError):
                path.unlink()

    def _path(self, maker: str, pixels: np.ndarray) -> Path:
        digest = hashlib.sha256(f"{FORMAT_VERSION} {maker} {pixels.shape}".encode())
        digest.update(pixels.tobytes())
        return self._folder / f"tokens-{digest.hexdigest()[:32]}.npy"

    def _take(self, path: Path, tokens: np.ndarray) -> None:
        self._room -= 0 if path in self._used else tokens.nbytes
        self._used.add(path)


class Read(NamedTuple):
    position: int  # among the sources
    canvas: Canvas
    field: Tensor  # (channels, rows, columns)


def levels_of(encoder: Encoder, depths: Sequence[float]) -> tuple[int, ...]:
    """The blocks at these shares of the encoder's depth."""
    return tuple(max(round(depth * encoder.depth), 1) for depth in depths)


def unit_tokens(encoder: Encoder, images: Tensor, levels: Sequence[int]) -> Tensor:
    """(n, rows, columns, d): a unit vector from each level, side by side."""
    return torch.cat([F.normalize(p.float(), dim=3) for p in encoder.patches(images, levels)], 3)


@dataclass(frozen=True)
class PatchReader:
    frozen: Encoder
    levels: tuple[int, ...]
    layout: Layout
    shown: Preprocessing  # for its bands and range
    reading: ReadingSettings
    hardware: Hardware
    files: TokenFiles | None = None

    def widths(self) -> list[int]:
        """Of each level's part of a token."""
        blank = torch.zeros(1, 3, *[2 * self.layout.step] * 2, device=self.hardware.device)
        with torch.no_grad(), self.hardware.autocast():
            return [each.shape[3] for each in self.frozen.patches(blank, self.levels)]

    def canvases(self, sources: Sequence[Source]) -> Iterator[Canvas | Skipped]:
        """Tiled images are held at full size, and so only one is decoded at a time."""
        load = skipping(
            lambda source: Canvas.load(source, self.layout, self.shown, self.reading), self.reading
        )
        return map(load, sources) if self.layout.tile else map_in_threads(load, sources)

    def tokens(self, windows: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """(rows, columns, d) on the CPU, for each window's pixels."""
        maker = f"{self.frozen.spec} {self.levels} {self.hardware.precision_flag}"
        compute = self._computed
        tokens_of = partial(self.files.tokens, maker, compute=compute) if self.files else compute
        for shape, alike in itertools.groupby(windows, np.shape):
            for batch in in_tasks(alike, images_a_pass(shape[0] * shape[1], self.hardware)):
                yield from (torch.from_numpy(each).float() for each in tokens_of(batch))

    def fields(
        self,
        sources: Sequence[Source],
        on_patches: Callable[[Tensor], Tensor],
        caption: str | None = None,
    ) -> Iterator[Read | Skipped]:
        """What `on_patches` makes of each image: from tokens to (rows, columns, channels)."""
        numbered = enumerate(self.canvases(sources))
        _held = heap.hold_top() if len(sources) >= _IMAGES_AT_ONCE else None
        with console.progress(caption, len(sources)) as bar:
            for some in in_tasks(numbered, 1 if self.layout.tile else _IMAGES_AT_ONCE):
                tokens = self.tokens(self._pixels([each for _, each in some], bar))
                while some:
                    at, each = some.pop(0)
                    if isinstance(each, Canvas):
                        yield Read(at, each, self._stitched(each.grid, map(on_patches, tokens)))
                    else:
                        yield each
                del each, tokens  # before the next large image is decoded

    def with_looks(
        self,
        sources: Sequence[Source],
        on_patches: Callable[[Tensor], Tensor],
        caption: str | None = None,
    ) -> Iterator[tuple[Read, np.ndarray] | Skipped]:
        """`fields`, each with the image's look. Its embedding is the mean token, which a flaw
        hardly moves. Tiled images may have any size."""
        means: list[Tensor] = []

        def noting(tokens: Tensor) -> Tensor:
            means.append(tokens.mean(dim=(0, 1)))
            return on_patches(tokens)

        for read in self.fields(sources, noting, caption):
            if isinstance(read, Skipped):
                yield read
                continue
            area = math.nan if self.layout.tile else math.prod(read.canvas.size)
            windows = map(read.canvas.pixels, self.layout.windows(read.canvas.grid))
            measures = np.mean([measures_of_bytes(each[None], area)[0] for each in windows], axis=0)
            yield read, np.r_[measures, torch.stack(means).mean(dim=0).numpy()]
            means.clear()
            del read, windows  # before the next large image is decoded

    def _pixels(
        self, canvases: list[Canvas | Skipped], bar: console.Progress
    ) -> Iterator[np.ndarray]:
        """The bar counts windows, whose number is known once an image has been decoded."""
        for canvas in canvases:
            bar.total -= 1
            if isinstance(canvas, Canvas):
                windows = self.layout.windows(canvas.grid)
                bar.total += len(windows)
                for window in windows:
                    bar.advance()
                    yield canvas.pixels(window)

    def _stitched(self, grid: tuple[int, int], parts: Iterator[Tensor]) -> Tensor:
        """Where windows overlap, one fades into the other."""
        first, windows = next(parts), self.layout.windows(grid)
        if len(windows) == 1:
            return first.permute(2, 0, 1)
        total, weights = torch.zeros(*grid, first.shape[2]), torch.zeros(*grid, 1)
        weight = fading(*first.shape[:2])[..., None]
        for window, part in zip(windows, itertools.chain([first], parts), strict=False):
            total[window] += weight * part
            weights[window] += weight
        return total.div_(weights).permute(2, 0, 1)

    def _computed(self, batch: list[np.ndarray]) -> np.ndarray:
        """Rounded as they are stored, so that a run and its model agree."""
        with self.hardware.in_use(), torch.no_grad(), self.hardware.autocast():
            images = as_images(np.stack(batch), self.hardware)
            return unit_tokens(self.frozen, images, self.levels).nan_to_num().half().cpu().numpy()
