"""Which parts of an image speak for its class.

To first order, a patch's evidence is the lead that the class would have over the others if the
whole image were like that patch.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from twinlens.data.images.preprocessing import Preprocessing
from twinlens.model.head import ClassHead
from twinlens.model.patches.head import WHITE
from twinlens.model.patches.layout import fading, paint

CELLS_AN_IMAGE, CELLS_A_TILE = 64, 32  # along a side
_SMALLEST_CELL = 4  # pixels

Box = tuple[int, int, int, int]  # left, top, right and bottom


class Encoded(NamedTuple):
    """What one encoder makes of a batch of squares."""

    way: Preprocessing
    embeddings: Tensor  # (n, d)
    patches: Tensor  # (n, rows, columns, d)


def evidence(
    head: ClassHead,
    encoded: Sequence[Encoded],
    kinds: Sequence[int],
    sizes: Sequence[tuple[int, int]],
    cells: int,
) -> Tensor:
    """(n, cells, cells), laid over images of these sizes. What no encoder saw is NaN."""
    with torch.enable_grad():
        embeddings = [each.embeddings.clone().requires_grad_() for each in encoded]
        logits = head.logits(torch.cat(embeddings, dim=1))
        is_own = F.one_hot(torch.tensor(kinds), logits.shape[1]).bool()
        leads = logits[is_own]
        if head.exclusive:
            leads = leads - logits.masked_fill(is_own, -torch.inf).logsumexp(dim=1)
        slopes = torch.autograd.grad(leads.sum(), embeddings)
    total = leads.detach()[:, None, None]
    centres = (torch.arange(cells) + 0.5) * 2 / cells - 1
    places = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), dim=2)
    for (way, _, patches), slope in zip(encoded, slopes, strict=True):
        # A class token and a mean patch lie in the same space.
        slope = slope.unflatten(1, (-1, patches.shape[3])).sum(dim=1)
        own = torch.einsum("nrcd,nd->nrc", patches - patches.mean((1, 2), keepdim=True), slope)
        within = places / torch.tensor([way.seen_part(*size) for size in sizes])[:, None, None]
        laid = F.grid_sample(own[:, None], within, padding_mode="border", align_corners=False)
        total = total + laid[:, 0].where((within.abs() <= 1).all(dim=3), torch.nan)
    return total


def stitched(tiles: Iterable[tuple[Box, Tensor]], size: tuple[int, int], tile: int) -> Tensor:
    """The evidence in an image of this size, from that in its tiles."""
    cell = max(tile / CELLS_A_TILE, _SMALLEST_CELL)
    width, height = (max(round(side / cell), 1) for side in size)
    total, weights = torch.zeros(height, width), torch.zeros(height, width)
    for box, field in tiles:
        left, right = (round(x * width / size[0]) for x in box[::2])
        top, bottom = (round(y * height / size[1]) for y in box[1::2])
        shape = bottom - top, right - left
        field = F.interpolate(field[None, None], shape, mode="bilinear")[0, 0]
        weight = fading(*shape) * ~field.isnan()
        total[top:bottom, left:right] += weight * field.nan_to_num()
        weights[top:bottom, left:right] += weight
    return total / weights


def as_map(field: Tensor, size: tuple[int, int]) -> np.ndarray:
    """Middle grey is the image's average evidence, and what was not seen is black."""
    centred = field - field.nanmean()
    shares = (centred / centred.square().nanmean().sqrt().clamp_min(1e-6)).sigmoid().nan_to_num()
    drawn = np.empty(size[::-1], np.uint16)
    return paint(drawn, shares[None], lambda strip: WHITE * strip[0] + 0.5)
