"""3×3 convolutions with a quarter of the multiplications, for fp32 on CPUs.

This is F(4×4, 3×3) of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", 2016.
cuDNN does the same on GPUs; oneDNN does not. Every 6×6 tile of the input and every filter is taken
to 36 points, where the convolution is one matrix product for each point.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_POINTS = (0, 1, -1, 2, -0.5)  # and infinity. These round less than the paper's 0, ±1, ±2.
_CHUNK_BYTES = 2**23
# With fewer tiles, or tiles that are mostly padding, the transforms cost what is saved.
_FEWEST_TILES = 64
_FEWEST_PIXELS_A_TILE = 12


def _evaluation(terms: int) -> Tensor:
    """(6, terms): from a polynomial's coefficients to its values at the points."""
    finite = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** torch.arange(terms)
    return torch.cat([finite, torch.eye(terms, dtype=torch.float64)[-1:]])


def _on_both_axes(matrix: Tensor) -> Tensor:
    return torch.kron(matrix.contiguous(), matrix.contiguous()).float()


_INPUT = _on_both_axes(_evaluation(6).inverse().T)  # (36, 36)
_FILTER = _on_both_axes(_evaluation(3))  # (36, 9)
_OUTPUT = _on_both_axes(_evaluation(4).T)  # (16, 36)


@torch.compiler.disable
def forward(layer: Any, maps: Tensor) -> Tensor:
    """For a convolution of stride 1 and padding 1, without a bias."""
    height, width = maps.shape[-2:]
    tiles = -(-height // 4) * -(-width // 4)
    pays = len(maps) * tiles >= _FEWEST_TILES and height * width >= tiles * _FEWEST_PIXELS_A_TILE
    if pays and maps.ndim == 4 and maps.dtype == layer.weight.dtype == torch.float32:
        return _Convolution.apply(maps, layer.weight)
    return nn.Conv2d.forward(layer, maps)


class _Convolution(torch.autograd.Function):
    """Stride 1, padding 1, no bias. It keeps no more for the backward pass than torch's does."""

    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(maps, weight)
        return _convolve(maps, _filter_points(weight).mT)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        maps, weight = context.saved_tensors
        for_maps = for_weight = None
        if context.needs_input_grad[0]:
            for_maps = _convolve(gradient, _filter_points(weight, turned=True))
        if context.needs_input_grad[1]:
            outputs, inputs = weight.shape[:2]
            points = weight.new_empty(36, outputs, inputs)
            images = _images_per_chunk(maps)
            for start in range(0, len(maps), images):
                seen = _transform(_INPUT, _tiles(maps[start : start + images], margin=1))
                wanted = _transform(_OUTPUT.T, _tiles(gradient[start : start + images], margin=0))
                points.baddbmm_(wanted.mT, seen, beta=min(start, 1))
            for_weight = (
                _transform(_FILTER.T, points).view(3, 3, outputs, inputs).permute(2, 3, 0, 1)
            )
        return for_maps, for_weight


def _convolve(maps: Tensor, filter_points: Tensor) -> Tensor:
    """`filter_points` is (36, inputs, outputs). The result is channels-last."""
    count, _, height, width = maps.shape
    rows, columns, outputs = -(-height // 4), -(-width // 4), filter_points.shape[2]
    shape = (count, outputs, 4 * rows, 4 * columns)
    result = torch.empty(shape, dtype=maps.dtype, memory_format=torch.channels_last)
    images = _images_per_chunk(maps)
    for some, theirs in zip(maps.split(images), result.split(images), strict=True):
        tiles = _transform(_OUTPUT, _transform(_INPUT, _tiles(some, margin=1)) @ filter_points)
        places = theirs.unfold(2, 4, 4).unfold(3, 4, 4).permute(4, 5, 0, 2, 3, 1)
        places.copy_(tiles.view(places.shape))
    if result.shape[2:] == maps.shape[2:]:
        return result
    return result[:, :, :height, :width].contiguous(memory_format=torch.channels_last)


def _tiles(maps: Tensor, margin: int) -> Tensor:
    """(n, c, h, w) → (pixels of a tile, tiles, c), for 4×4 tiles with a margin all round."""
    _, channels, height, width = maps.shape
    side, edges = 4 + 2 * margin, (margin, margin + -width % 4, margin, margin + -height % 4)
    padded = functional.pad(maps, edges) if any(edges) else maps
    tiles = padded.unfold(2, side, 4).unfold(3, side, 4).permute(4, 5, 0, 2, 3, 1)
    return tiles.contiguous().view(side * side, -1, channels)


def _filter_points(weight: Tensor, turned: bool = False) -> Tensor:
    """(36, outputs, inputs). The input's gradient needs the filters turned by half a circle."""
    taps = weight.permute(2, 3, 0, 1).flatten(0, 1)
    return _transform(_FILTER.flip(1) if turned else _FILTER, taps)


def _transform(matrix: Tensor, stack: Tensor) -> Tensor:
    return (matrix @ stack.flatten(1)).view(-1, *stack.shape[1:])


def _images_per_chunk(maps: Tensor) -> int:
    return max(_CHUNK_BYTES // (maps[0].nbytes * 36 // 16), 1)
