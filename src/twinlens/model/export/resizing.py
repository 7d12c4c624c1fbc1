"""`Preprocessing.apply` as tensor operations, for images whose size is only known when they come.

Each axis is resized by a product with a matrix that the graph computes from that axis's length.
That reproduces Pillow's filter with operators that every runtime has.
"""

import torch
from torch import Tensor, nn

from twinlens.data.images.preprocessing import PAD_COLOUR, Preprocessing


class Resizing(nn.Module):
    """(n, h, w, 3) uint8 to (n, 3, size, size) from 0 to 1."""

    pad_colour: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.preprocessing = preprocessing
        self.register_buffer("pad_colour", torch.tensor(PAD_COLOUR).float().view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        rows, columns = (torch.arange(images.shape[axis]).float() for axis in (1, 2))
        # Doubles, so that the lengths round as they do in Python.
        height, width = (rows[-1:] + 1).double(), (columns[-1:] + 1).double()
        down, inside_rows = self._matrix(rows, height, width)
        across, inside_columns = self._matrix(columns, width, height)
        pixels = _resized(images, down, across)
        if self.preprocessing.resize == "pad":
            pixels = torch.where(inside_rows[:, None] & inside_columns, pixels, self.pad_colour)
        return pixels / 255

    def _matrix(self, sources: Tensor, length: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
        """The weights (size, length) along one axis, and which outputs lie inside the image."""
        scaled, first = self._placement(length, other)
        outputs = torch.arange(self.preprocessing.size) + first.float()
        weights = _cubic(sources, outputs, (length / scaled).float())
        return weights, (outputs >= 0) & (outputs < scaled.float())

    def _placement(self, length: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
        """The axis's length after scaling, and where along that the square begins."""
        size = torch.full_like(length, self.preprocessing.size)
        if self.preprocessing.resize == "stretch":
            return size, torch.zeros_like(size)
        if self.preprocessing.resize == "pad":
            scaled = (length * (size / torch.maximum(length, other))).round().clamp_min(1)
            return scaled, -((size - scaled) / 2).floor()
        short_side = round(self.preprocessing.size / self.preprocessing.crop_fraction)
        scaled = (length * short_side / torch.minimum(length, other)).floor()
        return scaled, ((scaled - size) / 2).round()


def stretched(images: Tensor, height: int, width: int) -> Tensor:
    """(n, h, w, 3) uint8 to (n, 3, height, width) from 0 to 1."""
    matrices = []
    for old, new in ((images.shape[1], height), (images.shape[2], width)):
        sources, outputs = torch.arange(old).float(), torch.arange(new).float()
        matrices.append(_cubic(sources, outputs, (sources[-1:] + 1) / (outputs[-1:] + 1)))
    return _resized(images, *matrices) / 255


def _cubic(sources: Tensor, outputs: Tensor, step: Tensor) -> Tensor:
    """The weights (outputs, sources) of the cubic with a = −1/2."""
    distance = ((sources + 0.5 - (outputs[:, None] + 0.5) * step) / step.clamp_min(1)).abs()
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    weights = torch.where(distance < 1, near, far) * (distance < 2)
    return weights / weights.sum(dim=1, keepdim=True).clamp_min(1e-3)


def _resized(images: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Pillow rounds to bytes after each pass. It may take the axes in the other order."""
    return _as_levels(down @ _as_levels(images.permute(0, 3, 1, 2).float() @ across.T))


def _as_levels(pixels: Tensor) -> Tensor:
    return (pixels + 0.5).floor().clamp(0, 255)
