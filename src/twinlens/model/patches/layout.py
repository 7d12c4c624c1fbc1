"""How an image is cut into patches, and into the windows that an encoder takes at once."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from twinlens.encoders.encoder import Encoder

_OVERLAP = 0.25  # of a tile, at least
_MOST_PATCHES = 4  # times those that the encoder was made for; attention grows with the square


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


def fading(rows: int, columns: int) -> Tensor:
    """A window's weights where it overlaps others. Its edge has seen half its surroundings."""
    ramps = [torch.arange(count) + 0.5 for count in (rows, columns)]
    down, across = (torch.minimum(ramp, ramp.flip(0)) for ramp in ramps)
    return down[:, None] * across
