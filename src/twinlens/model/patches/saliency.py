"""Which parts of an image speak for its class.

To first order, a patch's evidence is the lead that the class would have over the others if the
whole image were like that patch.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from twinlens.data.images.preprocessing import Preprocessing
from twinlens.encoders.frozen import as_images, images_a_pass
from twinlens.model.head import ClassHead
from twinlens.model.patches.head import WHITE
from twinlens.model.patches.layout import fading
from twinlens.model.patches.painting import paint
from twinlens.model.patches.tiles import ImageReader

_CELLS_AN_IMAGE, _CELLS_A_TILE, _SMALLEST_CELL = 64, 32, 4  # along a side; in pixels


@dataclass(frozen=True)
class Saliency:
    """For one batch of squares."""

    head: ClassHead
    ways: Sequence[Preprocessing]
    embeddings: Tensor  # (n, d), the encoders' side by side
    widths: list[int]
    patches: list[Tensor]  # (n, rows, columns, d) for each encoder

    @classmethod
    def of(cls, head: ClassHead, reader: ImageReader, pixels: Sequence[np.ndarray]) -> "Saliency":
        hardware, found = reader.hardware, []
        with hardware.in_use(), torch.no_grad(), hardware.autocast():
            for encoder, squares in zip(reader.frozen, pixels, strict=True):
                batches = as_images(squares, hardware).split(
                    images_a_pass(squares.shape[1] ** 2, hardware)
                )
                passes = zip(*map(encoder.with_patches, batches), strict=True)
                found.append([torch.cat(each).float().cpu() for each in passes])
        embeddings, patches = zip(*found, strict=True)
        return cls(
            head,
            reader.ways,
            torch.cat(embeddings, 1),
            [e.shape[1] for e in embeddings],
            [*patches],
        )

    def fields(self, kinds: Sequence[int], sizes: Sequence[tuple[int, int]], cells: int) -> Tensor:
        """(n, cells, cells), laid over images of these sizes. What no encoder saw is NaN."""
        with torch.enable_grad():
            embeddings = self.embeddings.clone().requires_grad_()
            logits = self.head.logits(embeddings)
            is_own = F.one_hot(torch.tensor(kinds), logits.shape[1]).bool()
            leads = logits[is_own]
            if self.head.exclusive:
                leads = leads - logits.masked_fill(is_own, -torch.inf).logsumexp(dim=1)
            (slopes,) = torch.autograd.grad(leads.sum(), embeddings)
        total = leads.detach()[:, None, None]
        centres = (torch.arange(cells) + 0.5) * 2 / cells - 1
        places = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), dim=2)
        for way, slope, patches in zip(
            self.ways, slopes.split(self.widths, 1), self.patches, strict=True
        ):
            # A class token and a mean patch lie in the same space.
            slope = slope.unflatten(1, (-1, patches.shape[3])).sum(dim=1)
            own = torch.einsum("nrcd,nd->nrc", patches - patches.mean((1, 2), keepdim=True), slope)
            within = places / torch.tensor([way.seen_part(*size) for size in sizes])[:, None, None]
            laid = F.grid_sample(own[:, None], within, padding_mode="border", align_corners=False)
            total = total + laid[:, 0].where((within.abs() <= 1).all(dim=3), torch.nan)
        return total

    def maps(self, kinds: Sequence[int], sizes: Sequence[tuple[int, int]]) -> Iterator[np.ndarray]:
        return map(_painted, self.fields(kinds, sizes, _CELLS_AN_IMAGE), sizes)


def tiled_map(
    head: ClassHead, reader: ImageReader, image: Image.Image, tile: int, probabilities: np.ndarray
) -> np.ndarray:
    (kind,) = head.leading(probabilities[None])
    cell = max(tile / _CELLS_A_TILE, _SMALLEST_CELL)
    width, height = (max(round(side / cell), 1) for side in image.size)
    total, weights = torch.zeros(height, width), torch.zeros(height, width)
    for boxes, pixels in reader.tiles(image, tile):
        sizes = [(right - left, bottom - top) for left, top, right, bottom in boxes]
        fields = Saliency.of(head, reader, pixels).fields([kind] * len(boxes), sizes, _CELLS_A_TILE)
        for box, field in zip(boxes, fields, strict=True):
            left, right = (round(x * width / image.width) for x in box[::2])
            top, bottom = (round(y * height / image.height) for y in box[1::2])
            field = F.interpolate(field[None, None], (bottom - top, right - left), mode="bilinear")[
                0, 0
            ]
            weight = fading(*field.shape) * ~field.isnan()
            total[top:bottom, left:right] += weight * field.nan_to_num()
            weights[top:bottom, left:right] += weight
    return _painted(total / weights, image.size)


def _painted(field: Tensor, size: tuple[int, int]) -> np.ndarray:
    """Middle grey is the image's average evidence, and what was not seen is black."""
    centred = field - field.nanmean()
    shares = (centred / centred.square().nanmean().sqrt().clamp_min(1e-6)).sigmoid().nan_to_num()
    return paint(
        np.empty(size[::-1], np.uint16), shares[None], lambda strip: WHITE * strip[0] + 0.5
    )
