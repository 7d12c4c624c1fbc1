"""Choosing a faster way than torch's for wide 3×3 convolutions on a CPU."""

from contextlib import AbstractContextManager

from torch import nn

from twinlens.core.system.hardware import Hardware
from twinlens.training import small_maps, winograd
from twinlens.training.patching import replaced_forward

_FEWEST_CHANNELS = 256  # with fewer, rearranging the maps costs what is saved


def fast_convolutions(network: nn.Module, hardware: Hardware) -> AbstractContextManager[None]:
    """Within the block, wide 3×3 convolutions take a faster path where there is one."""
    applies = hardware.device.type == "cpu" and hardware.precision in ("fp32", "bf16")
    layers = [layer for layer in network.modules() if applies and _suits(layer)]
    forward = winograd.forward if hardware.precision == "fp32" else small_maps.forward
    return replaced_forward(layers, forward)


def _suits(layer: nn.Module) -> bool:
    return (
        type(layer) is nn.Conv2d
        and layer.kernel_size == (3, 3)
        and layer.stride == layer.padding == layer.dilation == (1, 1)
        and (layer.groups, layer.padding_mode, layer.bias) == (1, "zeros", None)
        and min(layer.in_channels, layer.out_channels) >= _FEWEST_CHANNELS
    )
