"""3×3 convolutions of maps a few pixels high, as three matrix products, for bf16 on CPUs.

oneDNN's kernels work along a row of the map, which is then too short to fill them. Here a row of
the filter meets all the images at once, and the padding above and below is never multiplied.
"""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from twinlens.core.system.hardware import Hardware
from twinlens.encoders.batch_norm import replaced_forward

_MOST_ROWS = 4
_FEWEST_CHANNELS = 256  # with fewer, rearranging the maps costs what is saved


def small_maps_as_products(network: nn.Module, hardware: Hardware) -> AbstractContextManager[None]:
    applies = hardware.device.type == "cpu" and hardware.precision == "bf16"
    return replaced_forward([*filter(_suits, network.modules())] if applies else [], forward)


def _suits(layer: nn.Module) -> bool:
    return (
        type(layer) is nn.Conv2d
        and layer.kernel_size == (3, 3)
        and layer.stride == layer.padding == layer.dilation == (1, 1)
        and (layer.groups, layer.padding_mode, layer.bias) == (1, "zeros", None)
        and min(layer.in_channels, layer.out_channels) >= _FEWEST_CHANNELS
    )


@torch.compiler.disable
def forward(layer: Any, maps: Tensor) -> Tensor:
    """For a convolution of stride 1 and padding 1, without a bias."""
    if maps.ndim == 4 and maps.dtype == torch.bfloat16 and 1 < maps.shape[2] <= _MOST_ROWS:
        return _Convolution.apply(maps, layer.weight)
    return nn.Conv2d.forward(layer, maps)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(maps, weight)
        return _convolve(maps, weight.to(maps.dtype).permute(2, 0, 3, 1).flatten(2).mT)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        maps, weight = context.saved_tensors
        for_maps = for_weight = None
        if context.needs_input_grad[0]:  # by the filters turned half a circle
            turned = weight.to(maps.dtype).permute(2, 3, 0, 1).flip(0, 1)
            for_maps = _convolve(gradient, turned.flatten(1, 2))
        if context.needs_input_grad[1]:
            seen, wanted = _triples(maps), gradient.permute(2, 0, 3, 1).flatten(0, 2).T
            row = len(seen) // maps.shape[2]
            rows = [wanted[:, row:] @ seen[:-row], wanted @ seen, wanted[:, :-row] @ seen[row:]]
            for_weight = torch.stack(rows, dim=1).unflatten(2, (3, -1)).permute(0, 3, 1, 2)
        return for_maps, for_weight


def _convolve(maps: Tensor, filter_rows: Tensor) -> Tensor:
    """`filter_rows` is (3, 3·inputs, outputs). The result is channels-last."""
    count, _, height, width = maps.shape
    seen, row = _triples(maps), count * width
    result = seen @ filter_rows[1]
    result[row:].addmm_(seen[:-row], filter_rows[0])
    result[:-row].addmm_(seen[row:], filter_rows[2])
    result = result.view(height, count, width, -1).permute(1, 3, 0, 2)
    return result.clone(memory_format=torch.channels_last)


def _triples(maps: Tensor) -> Tensor:
    """(n, c, h, w) → (h·n·w, 3c): each pixel between its left and right neighbours."""
    padded = functional.pad(maps.permute(2, 0, 3, 1), (0, 0, 1, 1))
    return padded.unfold(2, 3, 1).transpose(3, 4).reshape(-1, 3 * maps.shape[1])
