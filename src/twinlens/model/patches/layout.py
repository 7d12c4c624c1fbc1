"""How an image is cut into patches and windows, and how their values are enlarged to a map."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system.hardware import to_device
from twinlens.data.images.preprocessing import Preprocessing, resized
from twinlens.data.images.ranges import extremes_by_cell
from twinlens.data.images.reading import Source, decode_source, named_errors
from twinlens.data.images.rendering import upright
from twinlens.encoders.encoder import Encoder

_VALUES_A_STRIP = 1 << 20
_OVERLAP = 0.25  # of a tile, at least
_MOST_PATCHES = 4  # times those that the encoder was made for; attention grows with the square
Map = TypeVar("Map", np.ndarray, Tensor)


class Window(NamedTuple):
    """In patches."""

    rows: slice
    columns: slice


@dataclass(frozen=True)
class Layout:
    step: int  # pixels from one patch to the next
    fewest: int  # a smaller image is enlarged to this many patches
    most: int  # a larger one is shrunk to this many, unless it is tiled
    tile: int = 0  # in the image's pixels; 0 for none
    zoom: float = 1.0  # by which a tiled image is enlarged

    @classmethod
    def of(cls, encoder: Encoder, size: int | None, tile: int | None) -> "Layout":
        """With `size`, every image gets the area of a square of that side."""
        step = encoder.patch_step
        usual = max(round((size or encoder.spec.size) / step), 1) ** 2
        return cls(step, usual, usual if size else _MOST_PATCHES * usual, tile or 0)

    @property
    def tile_patches(self) -> int:
        """Enlarging makes a tile no costlier than a whole image may be."""
        plain = self.tile / self.step
        return max(round(min(plain * self.zoom, max(plain, math.sqrt(self.most)))), 1)

    @property
    def least_patches(self) -> int:
        return min(self.fewest, self.tile_patches**2) if self.tile else self.fewest

    def scale(self, width: int, height: int) -> float:
        """By which an image of this size is enlarged."""
        patches = width * height / self.step**2
        if self.tile:
            return max(self.zoom, math.sqrt(self.least_patches / patches))
        return math.sqrt(min(max(patches, self.fewest), self.most) / patches)

    def grid(self, width: int, height: int) -> tuple[int, int]:
        """Rows and columns. Unless it is tiled, a sliver gets no more patches than a square."""
        scale, most = self.scale(width, height) / self.step, math.inf if self.tile else self.most
        rows, columns = (int(min(max(round(side * scale), 1), most)) for side in (height, width))
        return rows, columns

    def windows(self, grid: tuple[int, int]) -> list[Window]:
        rows, columns = (spans(n, self.tile_patches if self.tile else n) for n in grid)
        return [Window(down, across) for down in rows for across in columns]


def spans(length: int, side: int) -> list[slice]:
    """The fewest of one side that cover `length`, evenly spread."""
    side = min(side, length)
    count = math.ceil((length - side) / max(side - round(_OVERLAP * side), 1)) + 1
    starts = np.linspace(0, length - side, count).round().astype(int).tolist()
    return [slice(start, start + side) for start in starts]


def blocks(grid: tuple[int, int], side: int, halo: int) -> Iterator[tuple[Window, Window]]:
    """Parts that fill the grid, each with the `halo` that is needed around it."""
    if grid[0] * grid[1] <= (side + 2 * halo) ** 2:
        yield (whole := Window(slice(0, grid[0]), slice(0, grid[1]))), whole
        return
    down, across = (
        [
            (slice(at, min(at + side, n)), slice(max(at - halo, 0), min(at + side + halo, n)))
            for at in range(0, n, side)
        ]
        for n in grid
    )
    for rows, wider_rows in down:
        for columns, wider_columns in across:
            yield Window(rows, columns), Window(wider_rows, wider_columns)


def fading(rows: int, columns: int, device: torch.device | None = None) -> Tensor:
    """A window's weights where it overlaps others. Its edge has seen half its surroundings."""
    ramps = [torch.arange(count, device=device) + 0.5 for count in (rows, columns)]
    down, across = (torch.minimum(ramp, ramp.flip(0)) for ramp in ramps)
    return down[:, None] * across


@dataclass(frozen=True)
class Canvas:
    """An image with a grid of patches laid over it."""

    image: Image.Image  # RGB, at any size
    size: tuple[int, int]  # the full width and height, upright
    grid: tuple[int, int]  # rows and columns
    step: int
    extremes: Tensor
    """(2, rows, columns): each patch's lowest and highest light, of a 16-bit or float image whose
    values are scored. NaN where it has none."""

    @classmethod
    def load(
        cls, source: Source, layout: Layout, shown: Preprocessing, reading: ReadingSettings
    ) -> "Canvas":
        """Raises UnreadableImage. A tiled image is never resized whole, which would copy it."""
        way = shown.as_asked(reading)
        with named_errors(source):
            decoded = decode_source(
                source, reading.max_pixels, lambda *size: 0.5 / layout.scale(*size), way.bands
            )
            image, deep = way.measure(decoded)
        size, turn = decoded.upright_size, decoded.orientation
        rows, columns = grid = layout.grid(*size)
        extremes = torch.full((2, *grid), math.nan)
        if deep and way.scores_values:
            stored = extremes_by_cell(*deep, grid if size == decoded.size else (columns, rows))
            turned = (upright(Image.fromarray(each), turn) for each in stored)
            extremes = torch.from_numpy(np.stack([*map(np.asarray, turned)]))
        if not layout.tile:
            image = resized(image, (columns * layout.step, rows * layout.step))
        return cls(image, size, grid, layout.step, extremes)

    def reaches_beyond(self, low: float, high: float) -> bool:
        return bool(((self.extremes < low) | (self.extremes > high)).any())

    def pixels(self, window: Window) -> np.ndarray:
        """(rows · step, columns · step, 3) uint8."""
        box = self.box(window, self.image.size)
        width, height = ((span.stop - span.start) * self.step for span in window[::-1])
        if self.image.size == (self.grid[1] * self.step, self.grid[0] * self.step):
            return np.asarray(self.image.crop(box))
        return np.asarray(self.image.resize((width, height), Image.Resampling.BICUBIC, box))

    def pixels_on(self, device: torch.device, window: Window) -> Tensor:
        """(1, 3, rows · step, columns · step) from 0 to 1. They cross to the device as bytes."""
        planes = self.pixels(window).transpose(2, 0, 1).copy()
        return to_device(planes, device)[None] / 255

    def box(self, window: Window, size: tuple[int, int]) -> tuple[float, float, float, float]:
        """The window's left, top, right and bottom in a picture of this size."""
        (rows, columns), (width, height) = window, size
        left, right = (at * width / self.grid[1] for at in (columns.start, columns.stop))
        top, bottom = (at * height / self.grid[0] for at in (rows.start, rows.stop))
        return left, top, right, bottom


def paint(
    target: Map,
    values: Tensor,
    to_map: Callable[[Tensor], Tensor],
    grid: tuple[int, int] | None = None,
    part: tuple[Window, Window] | None = None,
) -> Map:
    """Fill `target` (height, width) with `to_map` of `values` (channels, h, w), bilinearly.

    It goes a strip at a time, so that only the map is that large. With `part`, the values
    cover only its second window of `grid`, and only the first is filled. A target on the values'
    device is filled without a wait.
    """
    grid = grid or (values.shape[1], values.shape[2])
    filled, covered = part or (Window(slice(0, grid[0]), slice(0, grid[1])),) * 2
    (rows, down), (columns, across) = (
        _places(*each)
        for each in zip(target.shape, grid, filled, covered, values.shape[1:], strict=True)
    )
    step = max(_VALUES_A_STRIP // (len(values) * max(len(across), values.shape[2])), 1)
    down_there, across_there = (to_device(each, values.device) for each in (down, across))
    for top in range(0, len(down), step):
        # Whole rows are picked fastest, so each axis is the first in its turn.
        first, last = (int(down[top : top + step][at]) for at in (0, -1))
        some = values[:, first : last + 2].permute(2, 1, 0).contiguous()
        wide = _between(some, across_there).permute(1, 2, 0).contiguous()
        strip = to_map(_between(wide, down_there[top : top + step] - first).transpose(0, 1))
        if isinstance(target, Tensor):
            target[rows, columns][top : top + step] = strip
        else:
            target[rows, columns][top : top + step] = strip.cpu().numpy()
    return target


def _places(
    pixels: int, patches: int, filled: slice, covered: slice, samples: int
) -> tuple[slice, Tensor]:
    """Along one axis: the target's pixels to fill, and where their centres lie among the values."""
    first, end = (round(at * pixels / patches) for at in (filled.start, filled.stop))
    centres = (torch.arange(first, end, dtype=torch.float64) + 0.5) * patches / pixels
    places = (centres - covered.start) * samples / (covered.stop - covered.start) - 0.5
    return slice(first, end), places.clamp(0, samples - 1).float()


def _between(values: Tensor, places: Tensor) -> Tensor:
    below = places.long()
    above, share = (below + 1).clamp_max(len(values) - 1), (places - below)[:, None, None]
    return values.index_select(0, below).lerp_(values.index_select(0, above), share)
