"""A frozen linear layer's product, with its weights laid out once for the CPU's kernels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from twinlens.core.system.hardware import Hardware

_LEAST_PACKED_WIDTH = 192  # in narrower layers, calling oneDNN costs more than it saves
_USUAL_ROWS = 1536


class Product:
    """Of inputs in the compute type. torch would reorder the weights at each call or, in fp32,
    leave them to MKL, which on AMD's CPUs does not use AVX-512."""

    def __init__(self, weight: Tensor, bias: Tensor, hardware: Hardware, gelu: bool) -> None:
        self.weight, self.bias = (x.to(hardware.device, hardware.dtype) for x in (weight, bias))
        self.gelu = gelu
        if min(weight.shape) >= _LEAST_PACKED_WIDTH and _can_pack(hardware):
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, _USUAL_ROWS)

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.weight.dtype)
        if self.weight.is_mkldnn:
            after, variant = ("gelu", "none") if self.gelu else ("none", "")
            layer = self.weight, self.bias, after
            return torch.ops.mkldnn._linear_pointwise(inputs, *layer, [], variant)
        output = F.linear(inputs, self.weight, self.bias)
        return F.gelu(output) if self.gelu else output


def _can_pack(hardware: Hardware) -> bool:
    """int8 packs its own. Only AVX-512 was measured."""
    has_kernels = torch.backends.mkldnn.is_available() and hardware.device.type == "cpu"
    if hardware.int8 or not has_kernels or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    if hardware.precision == "bf16":
        return torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return hardware.precision == "fp32"
