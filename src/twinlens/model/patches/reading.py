"""From images to their patch tokens, a window at a time."""

import hashlib
import itertools
import math
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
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
from twinlens.core.system.hardware import Hardware, to_device
from twinlens.data.cache.resident import fits_on
from twinlens.data.datasets.sources import Skipped
from twinlens.data.images.parallel import in_tasks, map_in_threads
from twinlens.data.images.preprocessing import Preprocessing, skipping
from twinlens.data.images.reading import Source
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.frozen import as_images, images_a_pass
from twinlens.errors import TwinlensError
from twinlens.model.measures import measures_of
from twinlens.model.patches.layout import Canvas, Layout, fading
from twinlens.model.patches.placing import CPU, exactly, room_for

FORMAT_VERSION = 1
PATTERN = f"tokens-{'[0-9a-f]' * 32}.npy"
_MOST_BYTES = 2 * 10**9
_SHARE_OF_FREE_DISK = 0.25
_IMAGES_AT_ONCE = 16
SMALL_PIXELS = 1 << 22  # of an image, up to which several may be held at their full size


class TokenFiles:
    """Patch tokens kept in a run, so that `refit` need not compute them again.

    A file is named by the pixels that it was made from, so it is never stale, and may be deleted.
    A CUDA device holds them itself, since it computes them again faster than a disk takes them.
    """

    def __init__(self, folder: Path, most_bytes: float) -> None:
        self._folder, self._used = folder, set[Path]()
        self._held, self._bytes_held = dict[Path, Tensor](), 0
        free = (
            _SHARE_OF_FREE_DISK * shutil.disk_usage(next(filter(Path.exists, folder.parents))).free
        )
        self._room = min(most_bytes, _MOST_BYTES, free)

    def tokens(
        self,
        maker: str,
        device: torch.device,
        batch: list[np.ndarray],
        compute: Callable[[list[np.ndarray]], Tensor],
    ) -> list[Tensor]:
        """`maker` tells apart the encoders, levels and number formats."""
        paths = [self._path(maker, pixels) for pixels in batch]
        found = {path: self._held[path] for path in paths if path in self._held}
        for path in (each for each in paths if each not in found):
            with suppress(OSError, ValueError, EOFError):
                found[path] = to_device(np.load(path, allow_pickle=False), device)
                self._take(path, found[path])
        if new := [at for at, path in enumerate(paths) if path not in found]:
            computed = compute([batch[at] for at in new])
            found |= (own := dict(zip((paths[at] for at in new), computed, strict=True)))
            total = self._bytes_held + computed.nbytes
            if total <= self._room and fits_on(device, total):
                self._held.update(own)
                self._bytes_held = total
            for path, tokens in own.items() if device == CPU else ():
                if tokens.nbytes <= self._room:
                    self._take(path, tokens)
                    with suppress(TwinlensError):  # a full disk only makes the next refit slower
                        storage.write_arrays(path, tokens=tokens.numpy())
        return [found[path] for path in paths]

    def remove_unused(self) -> None:
        for path in set(self._folder.glob(PATTERN)) - self._used:
            with suppress(OSError):
                path.unlink()

    def _path(self, maker: str, pixels: np.ndarray) -> Path:
        digest = hashlib.sha256(f"{FORMAT_VERSION} {maker} {pixels.shape}".encode())
        digest.update(pixels.tobytes())
        return self._folder / f"tokens-{digest.hexdigest()[:32]}.npy"

    def _take(self, path: Path, tokens: Tensor) -> None:
        self._room -= 0 if path in self._used else tokens.nbytes
        self._used.add(path)


class Read(NamedTuple):
    position: int  # among the sources
    canvas: Canvas
    field: Tensor  # (channels, rows, columns), on the reader's device if it fits there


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

    @property
    def device(self) -> torch.device:
        """Of the tokens, and so of the heads' work. MPS lacks the doubles that some of it takes."""
        return self.hardware.device if self.hardware.device.type == "cuda" else CPU

    def widths(self) -> list[int]:
        """Of each level's part of a token."""
        blank = torch.zeros(1, 3, *[2 * self.layout.step] * 2, device=self.hardware.device)
        with torch.no_grad(), self.hardware.autocast():
            return [each.shape[3] for each in self.frozen.patches(blank, self.levels)]

    def canvases(self, sources: Sequence[Source]) -> Iterator[Canvas | Skipped]:
        load = skipping(
            lambda source: Canvas.load(source, self.layout, self.shown, self.reading), self.reading
        )
        return (_one_ahead if self.layout.tile else map_in_threads)(load, sources)

    def tokens(self, windows: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """(rows, columns, d) on the device, for each window's pixels."""
        maker = f"{self.frozen.spec} {self.levels} {self.hardware.precision_flag}"
        tokens_of: Callable[[list[np.ndarray]], Iterable[Tensor]] = self._computed
        if self.files:
            tokens_of = partial(self.files.tokens, maker, self.device, compute=self._computed)
        for shape, alike in itertools.groupby(windows, np.shape):
            for batch in in_tasks(alike, images_a_pass(shape[0] * shape[1], self.hardware)):
                yield from (each.float() for each in tokens_of(batch))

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
            areas, measures = torch.full([1], area, dtype=torch.float32, device=self.device), []
            for window in self.layout.windows(read.canvas.grid):
                measures.append(measures_of(read.canvas.pixels_on(self.device, window), areas)[0])
            look = torch.cat([torch.stack(each).mean(dim=0) for each in (measures, means)])
            yield read, look.cpu().numpy()
            means.clear()
            del read  # before the next large image is decoded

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
        with exactly(self.device):
            first, windows = next(parts), self.layout.windows(grid)
            if len(windows) == 1:
                return first.permute(2, 0, 1)
            place = room_for(4 * math.prod(grid) * (first.shape[2] + 1), self.device)
            total, weights = (torch.zeros(*grid, n, device=place) for n in (first.shape[2], 1))
            weight = fading(first.shape[0], first.shape[1], place)[..., None]
            for window, part in zip(windows, itertools.chain([first], parts), strict=False):
                total[window] += weight * part.to(place)
                weights[window] += weight
            return total.div_(weights).permute(2, 0, 1)

    def _computed(self, batch: list[np.ndarray]) -> Tensor:
        """Rounded as they are stored, so that a run and its model agree."""
        with exactly(self.device), torch.no_grad(), self.hardware.autocast():
            tokens = unit_tokens(
                self.frozen, as_images(np.stack(batch), self.hardware), self.levels
            )
            return tokens.nan_to_num().half().to(self.device)


def _one_ahead(
    load: Callable[[Source], Canvas | Skipped], sources: Sequence[Source]
) -> Iterator[Canvas | Skipped]:
    """Tiled images are held at full size, and so none is decoded beside a large one."""
    with ThreadPoolExecutor(1, "twinlens-decode") as pool:
        coming = None
        for at, source in enumerate(sources, 1):
            found = coming.result() if coming else load(source)
            is_small = isinstance(found, Canvas) and math.prod(found.size) <= SMALL_PIXELS
            coming = pool.submit(load, sources[at]) if is_small and at < len(sources) else None
            yield found
            del found
