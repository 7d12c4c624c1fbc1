"""Laying images of mixed sizes into arrays, from which a batch's views are made together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from twinlens.data.cache.stores import padded, sizes_of

_LONG = 1.6  # times the typical short side
_MOST_PADDING = 4  # times the mean area. One panorama among photographs makes up to 3
_MOST_PIXELS = 1 << 25  # of one pile, which is 400 MB as floats


def of_like_shape(sizes: np.ndarray) -> list[np.ndarray]:
    """The positions of each pile's images, so that one panorama does not pad all the others."""
    short = np.median(sizes.min(axis=1))
    kinds = np.digitize(sizes, [short, _LONG * short], right=True) @ [3, 1]
    piles = []
    for kind in np.unique(kinds):
        alike = np.flatnonzero(kinds == kind)
        most = max(_MOST_PIXELS // sizes[alike].max(axis=0).prod(), 1)
        piles += np.array_split(alike, -(-len(alike) // most))
    return piles


@dataclass(frozen=True)
class Canvas:
    """One shape that holds any image of a set."""

    height: int
    width: int
    lays_down: bool
    """Upright images are transposed, where the set has wide ones too."""

    @classmethod
    def holding(cls, sizes: np.ndarray) -> Self | None:
        """None where a few large images would make nearly all of it padding."""
        upright, lying = sizes.max(axis=0), np.sort(sizes, axis=1).max(axis=0)
        lays_down = bool(lying.prod() < upright.prod())
        height, width = (lying if lays_down else upright).tolist()
        is_filled = height * width <= _MOST_PADDING * sizes.prod(axis=1).mean()
        return cls(height, width, lays_down) if is_filled else None

    def lying(self, sizes: np.ndarray) -> np.ndarray:
        return (sizes[:, 0] > sizes[:, 1]) & self.lays_down

    def piles(self, count: int) -> list[np.ndarray]:
        return of_like_shape(np.tile((self.height, self.width), (count, 1)))

    def laid(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """(n, height, width, 3) uint8."""
        turned = zip(images, self.lying(sizes_of(images)), strict=True)
        images = [image.swapaxes(0, 1) if lies else image for image, lies in turned]
        return padded(images, (self.height, self.width))
