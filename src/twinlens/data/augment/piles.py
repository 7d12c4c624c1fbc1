"""A batch of whole images as a few arrays, so that one panorama does not pad all the others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from twinlens.data.cache.stores import sizes_of

_LONG = 1.6  # times the typical short side
_MOST_PIXELS = 1 << 25  # of one pile, which is 400 MB as floats


class Pile(NamedTuple):
    positions: np.ndarray  # in the batch
    pixels: Tensor  # (n, H, W, 3) uint8


def of_like_shape(images: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The positions of each pile's images."""
    sizes = sizes_of(images)
    short = np.median(sizes.min(axis=1))
    kinds = np.digitize(sizes, [short, _LONG * short], right=True) @ [3, 1]
    piles = []
    for kind in np.unique(kinds):
        alike = np.flatnonzero(kinds == kind)
        most = max(_MOST_PIXELS // sizes[alike].max(axis=0).prod(), 1)
        piles += np.array_split(alike, -(-len(alike) // most))
    return piles
