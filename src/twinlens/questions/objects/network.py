"""A small U-Net on the pixels, with the encoder's patches joined in at its narrowest."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

RADIUS = 7.0  # px, of a typical object as the network sees it
CELL = 2  # px from one output to the next
_WIDTHS = 16, 32, 48  # at a half, a quarter and an eighth of the size
_SURROUNDINGS = 7  # patches a side, against which a pixel's contrast is taken
_BUMP = -2.0  # the logit that it starts from


class Outputs(NamedTuple):
    """Each is (n, channels, height / CELL, width / CELL), of the nearest object."""

    bump: Tensor  # a logit, which peaks at its centre
    sides: Tensor  # the logarithms of half its width and height, in RADIUS
    kinds: Tensor  # logits
    outline: Tensor
    """A logit for lying in an object, and the way to its centre as x and y, in RADIUS. It has no
    channels unless outlines were taught."""

    @classmethod
    def of(cls, values: Tensor, kinds: int) -> "Outputs":
        return cls(*values.split([1, 2, kinds, values.shape[1] - 3 - kinds], dim=1))


def with_contrast(pixels: Tensor, step: int) -> Tensor:
    """(n, 3, h, w) from 0 to 1, to (n, 6, h, w): also in the spread of their surroundings, in which
    dim objects look as bright ones do."""
    moments = F.avg_pool2d(torch.cat([pixels, pixels * pixels], dim=1), step)
    around = F.avg_pool2d(moments, _SURROUNDINGS, 1, _SURROUNDINGS // 2, count_include_pad=False)
    mean, square = around.split(3, dim=1)
    spread = (square - mean * mean).mean(dim=1, keepdim=True).clamp_min(0).sqrt()
    mean, spread = _enlarged(torch.cat([mean, spread], dim=1), pixels).split(3, dim=1)
    return torch.cat([4 * pixels - 2, (pixels - mean) / (spread + 0.02)], dim=1)


def _layer(inputs: int, outputs: int, stride: int = 1, side: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, side, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _enlarged(values: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(values, like.shape[2:], mode="bilinear")


class Network(nn.Module):
    def __init__(self, tokens: int, outputs: int) -> None:
        super().__init__()
        fine, middle, coarse = _WIDTHS
        self.down_2 = nn.Sequential(_layer(6, fine, CELL, 4), _layer(fine, fine))
        self.down_4 = nn.Sequential(_layer(fine, middle, 2), _layer(middle, middle))
        self.down_8, self.of_tokens = _layer(middle, coarse, 2), nn.Conv2d(tokens, coarse, 1)
        self.up_8 = nn.Sequential(_layer(coarse, coarse), _layer(coarse, middle))
        self.up_4, self.up_2 = _layer(middle, fine), _layer(fine, fine)
        self.last = nn.Conv2d(fine, outputs, 1)
        assert self.last.bias is not None
        self.last.bias.data[0] = _BUMP

    def forward(self, pixels: Tensor, field: Tensor) -> Tensor:
        """From `with_contrast`, and the patches that cover the same part, to `Outputs`."""
        fine = self.down_2(pixels)
        middle = self.down_4(fine)
        coarse = self.down_8(middle)
        coarse = self.up_8(coarse + _enlarged(self.of_tokens(field), coarse))
        middle = self.up_4(middle + _enlarged(coarse, middle))
        return self.last(self.up_2(fine + _enlarged(middle, fine)))
