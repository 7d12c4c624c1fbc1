"""Enlarging values to an image's size a strip at a time, so that only the map is that large."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from twinlens.model.patches.layout import Window

_VALUES_A_STRIP = 1 << 20


def paint(
    target: np.ndarray,
    values: Tensor,
    to_map: Callable[[Tensor], Tensor],
    grid: tuple[int, int] | None = None,
    part: tuple[Window, Window] | None = None,
) -> np.ndarray:
    """Fill `target` (height, width) with `to_map` of `values` (channels, h, w), bilinearly.

    With `part`, the values cover only its second window of `grid`, and only the first is filled.
    """
    grid = grid or (values.shape[1], values.shape[2])
    filled, covered = part or (Window(slice(0, grid[0]), slice(0, grid[1])),) * 2
    (rows, down), (columns, across) = (
        _places(*each)
        for each in zip(target.shape, grid, filled, covered, values.shape[1:], strict=True)
    )
    step = max(_VALUES_A_STRIP // (len(values) * max(len(across), values.shape[2])), 1)
    for top in range(0, len(down), step):
        # Whole rows are picked fastest, so each axis is the first in its turn.
        wanted = down[top : top + step]
        first = int(wanted[0])
        some = values[:, first : int(wanted[-1]) + 2].permute(2, 1, 0).contiguous()
        wide = _between(some, across).permute(1, 2, 0).contiguous()
        strip = _between(wide, wanted - first).transpose(0, 1)
        target[rows, columns][top : top + step] = to_map(strip).numpy()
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
