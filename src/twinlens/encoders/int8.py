"""Linear layers that multiply in 8-bit integers, for CPUs without bf16.

Transformers have a few input channels far larger than the rest, which would use up the 8 bits.
Each layer therefore divides its input channels by factors and multiplies its weights by the same
(SmoothQuant, arXiv 2211.10438). Scales are fixed or per token, never per batch, so an image's
result does not depend on its neighbours in the batch.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from twinlens.core.system.hardware import cpu_has_exact_int8

_ZERO = 128  # the byte that stands for 0
_INPUT_SHARE = 0.6  # of the channels' unevenness, how much is moved into the weights
_HEADROOM = 1.4  # real inputs may exceed the calibration images' by this factor unclipped


class Int8NormLinear(nn.Module):
    """LayerNorm, then Linear. A normalised input is bounded, so the norm can write the bytes."""

    def __init__(
        self, norm: nn.LayerNorm, weight: Tensor, bias: Tensor, inputs: Tensor, gelu: bool
    ) -> None:
        """`inputs` (n, tokens, d) are what the linear layer got from the calibration images."""
        super().__init__()
        inputs = inputs.flatten(0, 1)
        centre = inputs.mean(dim=0)
        reach = (inputs - centre).abs().amax(dim=0).clamp_min(1e-4)
        unit = _smoothing(reach, weight)
        unit = unit * (reach / unit).max() * _HEADROOM / 127
        shift = -centre if norm.bias is None else norm.bias - centre
        self.gain = norm.weight / unit
        self.shift = shift / unit + _ZERO + 0.5  # the half makes truncation round
        self.eps = norm.eps
        self.product = _Int8Product(weight * unit)
        self.bias = bias + weight @ centre
        self.gelu = gelu

    def forward(self, tokens: Tensor) -> Tensor:
        levels = F.layer_norm(tokens, self.gain.shape, self.gain, self.shift, self.eps)
        return self.product(levels.clamp_(0, 255).to(torch.uint8), self.bias, self.gelu)


class Int8ResidualLinear(nn.Module):
    """residual + Linear(input), for inputs with heavy tails: each token gets its own scale."""

    def __init__(self, weight: Tensor, bias: Tensor, inputs: Tensor) -> None:
        super().__init__()
        inputs = inputs.flatten(0, 1)
        unit = _smoothing(inputs.square().mean(dim=0).sqrt().clamp_min(1e-3), weight)
        self.gain = 1 / unit
        self.product = _Int8Product(weight * unit)
        # The rounding of the weights shifts the mean output; the bias takes that back.
        rounded = (weight * unit / self.product.scales[:, None]).round_()
        mean = inputs.mean(dim=0)
        self.bias = bias + weight @ mean - self.product.scales * (rounded @ (mean / unit))
        self.offset = torch.tensor(_ZERO + 0.5)

    def forward(self, residual: Tensor, inputs: Tensor) -> Tensor:
        """Overwrites `inputs`."""
        levels = inputs.mul_(self.gain)
        reach = torch.maximum(levels.amax(-1, keepdim=True), levels.amin(-1, keepdim=True).neg_())
        scale = reach.clamp_min_(1e-12).div_(127)
        torch.addcmul(self.offset, levels, scale.reciprocal(), out=levels)
        output = self.product(levels.to(torch.uint8), None, gelu=False)
        return torch.addcmul(residual, output, scale, out=output).add_(self.bias)


class _Int8Product:
    """Bytes times a weight matrix that is rounded to int8 by rows and packed for oneDNN."""

    def __init__(self, weight: Tensor) -> None:
        reach = weight.abs().amax(dim=1)
        if not cpu_has_exact_int8():
            # AVX2 adds two neighbouring products in 16 bits: 255 · (w₀ + w₁) must fit.
            pairs = F.pad(weight, (0, weight.shape[1] % 2)).unflatten(1, (-1, 2)).sum(dim=2)
            reach = torch.maximum(reach, pairs.abs().amax(dim=1))
        self.scales = reach.clamp_min(1e-20) / 127
        rounded = (weight / self.scales[:, None]).round_()
        self.packed = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int8), None)
        self.zeros = torch.zeros(len(weight), dtype=torch.long)

    def __call__(self, levels: Tensor, bias: Tensor | None, gelu: bool) -> Tensor:
        after, variant = ("gelu", "none") if gelu else ("none", "")
        return torch.ops.onednn.qlinear_pointwise(
            *(levels, 1.0, _ZERO, self.packed, self.scales, self.zeros, bias),
            *(1.0, 0, torch.float32, after, [], variant),
        )


def _smoothing(input_reach: Tensor, weight: Tensor) -> Tensor:
    """Per-channel factors that share the difficulty between inputs and weights."""
    weight_reach = weight.square().mean(dim=0).sqrt().clamp_min(1e-12)
    return input_reach**_INPUT_SHARE / weight_reach ** (1 - _INPUT_SHARE)


def calibration_images(count: int, side: int) -> Tensor:
    """Overlapping discs of falling size, dim to bright: natural statistics from no data set.

    The large channels belong to the network rather than to the images, so these find them.
    """
    generator = torch.Generator().manual_seed(0)
    axis = torch.linspace(0, 1, side)
    images = torch.rand(count, 3, 1, 1, generator=generator).expand(count, 3, side, side)
    for disc in range(1, 60):
        colour, x, y, radius = torch.rand(count, 6, 1, 1, generator=generator).split(
            [3, 1, 1, 1], 1
        )
        inside = (axis - x) ** 2 + (axis[:, None] - y) ** 2 < (0.6 * radius / disc**0.7) ** 2
        images = torch.where(inside, colour, images)
    brightness = torch.linspace(0.3, 1, count).view(-1, 1, 1, 1)
    return (images * brightness + 0.03 * torch.randn(images.shape, generator=generator)).clamp(0, 1)
