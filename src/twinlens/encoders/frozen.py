"""Copies of an encoder that only run forwards, as fast as the hardware allows.

CPUs without bf16 multiply in 8-bit integers. Transformers have a few input channels far larger than
the rest, which would use up the 8 bits. Each layer therefore divides its input channels by factors
and multiplies its weights by the same (SmoothQuant, arXiv 2211.10438). Scales are fixed or per
token, never per batch, so an image's result does not depend on its neighbours in the batch.
"""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from timm.layers import GELU, GELUTanh
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from twinlens.core.system.hardware import Hardware, cpu_has_exact_int8, to_device
from twinlens.encoders.blocks import (
    attend,
    bias_that_matters,
    choose_attention,
    is_plain,
    layer_scale,
)
from twinlens.encoders.encoder import Encoder, Trunk
from twinlens.encoders.resnet import ResNetEncoder
from twinlens.encoders.vit import VitEncoder

_ZERO = 128  # the byte that stands for 0
_INPUT_SHARE = 0.6  # of the channels' unevenness, how much is moved into the weights
_HEADROOM = 1.4  # real inputs may exceed the calibration images' by this factor unclipped
# A CPU is fastest when one pass's activations stay in its cache; a GPU wants to be filled.
_PIXELS_A_PASS = {"cpu": 1536 * 14**2, "mps": 16384 * 14**2, "cuda": 65536 * 14**2}
_LEAST_INT8_COSINE = 0.98  # on the calibration images, which are harder than real ones
_LEAST_INT8_WIDTH = 192  # in narrower layers, converting costs more than the products save
_LEAST_PACKED_WIDTH = 192  # in narrower layers, calling oneDNN costs more than it saves
_USUAL_ROWS = 1536


def freeze(encoder: Encoder, hardware: Hardware) -> Encoder:
    """A forward-only copy on the device. Run it, or its parts, through `run_frozen`."""
    blocks = list(encoder.backbone.blocks) if isinstance(encoder, VitEncoder) else []
    # DINOv3's tokens outgrow fp16, so there its layer scales must stay outside the products.
    overflows = hardware.precision == "fp16" and getattr(encoder.backbone, "rope", None) is not None
    if not blocks or overflows or not all(map(is_plain, blocks)):
        frozen = copy.deepcopy(encoder).requires_grad_(False).eval().to(hardware.device)
        if isinstance(frozen, ResNetEncoder):
            _fold_batch_norms(frozen, hardware)
        choose_attention(frozen, hardware.device, hardware.dtype)
        return frozen.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    with torch.no_grad():
        exact = _with_blocks(encoder, [FrozenBlock(block, hardware) for block in blocks], hardware)
        if hardware.int8 and encoder.backbone.num_features >= _LEAST_INT8_WIDTH:
            return _in_int8(exact, hardware)
        return exact


def run_frozen(
    module: Trunk, inputs: Tensor, hardware: Hardware, keep: Tensor | None = None
) -> Tensor:
    """A frozen encoder, trunk or top over a batch of any length, in passes that suit the device."""
    pixels = inputs.shape[1] * 14**2 if inputs.ndim == 3 else inputs[0, 0].numel()
    step = images_a_pass(pixels, hardware)
    with torch.no_grad(), hardware.autocast():
        passes = [
            module(inputs[at : at + step], None if keep is None else keep[at : at + step])
            for at in range(0, len(inputs), step)
        ]
    return torch.cat(passes).float()


def images_a_pass(pixels: int, hardware: Hardware) -> int:
    return max(1, _PIXELS_A_PASS.get(hardware.device.type, _PIXELS_A_PASS["cpu"]) // pixels)


def as_images(pixels: np.ndarray | Tensor, hardware: Hardware) -> Tensor:
    """Bytes (n, h, w, 3) to floats (n, 3, h, w) in [0, 1]. They cross to the device as bytes."""
    return to_device(pixels, hardware.device).permute(0, 3, 1, 2) / 255


class FrozenBlock(nn.Module):
    """A pre-norm block with LayerScale folded in and its weights held in the compute type."""

    def __init__(self, block: Any, hardware: Hardware) -> None:
        super().__init__()
        self.heads = block.attn.num_heads
        self.norm1, self.norm2 = copy.deepcopy((block.norm1, block.norm2))
        attention, mlp = block.attn, block.mlp
        gelu = _kind_of_gelu(mlp.act)
        self.act = nn.Identity() if gelu else copy.deepcopy(mlp.act)
        self.qkv = _Product(attention.qkv.weight, bias_that_matters(attention), hardware)
        self.proj = _Product(
            attention.proj.weight, attention.proj.bias, hardware, layer_scale(block, 1)
        )
        self.fc1 = _Product(mlp.fc1.weight, mlp.fc1.bias, hardware, gelu=gelu)
        self.fc2 = _Product(mlp.fc2.weight, mlp.fc2.bias, hardware, layer_scale(block, 2))

    def forward(self, tokens: Tensor, queries: int | None = None, **rope: Tensor) -> Tensor:
        mixed = attend(self.qkv(self.norm1(tokens)), self.heads, queries, **rope)
        tokens = tokens[:, :queries] + self.proj(mixed)
        return tokens + self.fc2(self.act(self.fc1(self.norm2(tokens))))


def _kind_of_gelu(activation: nn.Module) -> str | None:
    """Its approximation, "none" or "tanh", which oneDNN applies as part of a product."""
    if isinstance(activation, GELU | GELUTanh | nn.GELU):
        return getattr(
            activation, "approximate", "tanh" if type(activation) is GELUTanh else "none"
        )
    return None


class Int8Block(nn.Module):
    def __init__(self, exact: FrozenBlock, tokens: Tensor, **rope: Tensor) -> None:
        """Calibrated on what each layer of `exact` gets from `tokens`, which become its output."""
        super().__init__()
        self.heads, self.act, normed = exact.heads, exact.act, exact.norm1(tokens)
        mixed = attend(exact.qkv(normed), self.heads, None, **rope)
        self.qkv = Int8NormLinear(exact.norm1, exact.qkv, normed)
        self.proj = Int8ResidualLinear(exact.proj.weight, exact.proj.bias, mixed)
        normed = exact.norm2(tokens.add_(exact.proj(mixed)))
        hidden = exact.act(exact.fc1(normed))
        self.fc1 = Int8NormLinear(exact.norm2, exact.fc1, normed)
        self.fc2 = Int8ResidualLinear(exact.fc2.weight, exact.fc2.bias, hidden)
        tokens.add_(exact.fc2(hidden))

    def forward(self, tokens: Tensor, queries: int | None = None, **rope: Tensor) -> Tensor:
        mixed = attend(self.qkv(tokens), self.heads, queries, **rope)
        tokens = self.proj(tokens[:, :queries], mixed)
        return self.fc2(tokens, self.act(self.fc1(tokens)))


def _fold_batch_norms(resnet: nn.Module, hardware: Hardware) -> None:
    """Each into the convolution before it, which a CPU then holds in the compute type."""
    dtype = hardware.dtype if hardware.device.type == "cpu" else torch.float32
    for parent in list(resnet.modules()):
        for (first, layer), (second, norm) in pairwise(list(parent.named_children())):
            if type(layer) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                parent.add_module(first, fuse_conv_bn_eval(layer, norm).to(dtype))
                parent.add_module(second, nn.Identity())


def _with_blocks(encoder: Encoder, blocks: Sequence[nn.Module], hardware: Hardware) -> Encoder:
    replaced = {id(encoder.backbone.blocks): nn.Sequential(*blocks)}
    return copy.deepcopy(encoder, replaced).requires_grad_(False).eval().to(hardware.device)


def _in_int8(exact: Encoder, hardware: Hardware) -> Encoder:
    """The encoder in int8, or as it is if that would change its features too much."""
    images = calibration_images(12, 6 * exact.size_step)
    # The first block would cause as much error as all the others together.
    first, *others = exact.backbone.blocks
    tokens, turns = cast(VitEncoder, exact).tokens(images)
    tokens = first(tokens, **turns)
    blocks = [first, *(Int8Block(each, tokens, **turns) for each in others)]
    fast = _with_blocks(exact, blocks, hardware)
    expected = exact.with_spec(pooling="cls+mean").split(0)[1](tokens[::3])
    found = fast.with_spec(pooling="cls+mean")(images[::3])
    faithful = F.cosine_similarity(found, expected).mean() >= _LEAST_INT8_COSINE
    return fast if faithful else exact


class _Product:
    """A linear layer and its LayerScale, with its weights laid out once for the CPU's kernels.

    torch would reorder them at each call or, in fp32, leave them to MKL, which on AMD's CPUs does
    not use AVX-512.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        hardware: Hardware,
        gain: Tensor | None = None,
        gelu: str | None = None,
    ) -> None:
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        gain = torch.ones_like(bias) if gain is None else gain
        weight = weight * gain[:, None]
        self.weight = weight.to(hardware.device, hardware.dtype)
        self.bias = (bias * gain).to(self.weight)
        self.gelu = gelu
        if min(weight.shape) >= _LEAST_PACKED_WIDTH and _can_pack(hardware):
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, _USUAL_ROWS)

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.weight.dtype)
        if self.weight.is_mkldnn:
            after, variant = ("gelu", self.gelu) if self.gelu else ("none", "")
            layer = self.weight, self.bias, after
            return torch.ops.mkldnn._linear_pointwise(inputs, *layer, [], variant)
        output = F.linear(inputs, self.weight, self.bias)
        return F.gelu(output, approximate=self.gelu) if self.gelu else output


def _can_pack(hardware: Hardware) -> bool:
    """int8 packs its own. Only AVX-512 was measured."""
    has_kernels = torch.backends.mkldnn.is_available() and hardware.device.type == "cpu"
    if hardware.int8 or not has_kernels or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    if hardware.precision == "bf16":
        return torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return hardware.precision == "fp32"


class Int8NormLinear(nn.Module):
    """LayerNorm, then Linear. A normalised input is bounded, so the norm can write the bytes."""

    def __init__(self, norm: nn.LayerNorm, linear: _Product, inputs: Tensor) -> None:
        """`inputs` (n, tokens, d) are what the linear layer got from the calibration images."""
        super().__init__()
        inputs, weight = inputs.flatten(0, 1), linear.weight
        centre = inputs.mean(dim=0)
        reach = (inputs - centre).abs().amax(dim=0).clamp_min(1e-4)
        unit = _smoothing(reach, weight)
        unit = unit * (reach / unit).max() * _HEADROOM / 127
        shift = -centre if norm.bias is None else norm.bias - centre
        self.gain = norm.weight / unit
        self.shift = shift / unit + _ZERO + 0.5  # the half makes truncation round
        self.eps = norm.eps
        self.product = _Int8Product(weight * unit)
        self.bias = linear.bias + weight @ centre
        self.gelu = linear.gelu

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
        output = self.product(levels.to(torch.uint8), None, gelu=None)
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

    def __call__(self, levels: Tensor, bias: Tensor | None, gelu: str | None) -> Tensor:
        after, variant = ("gelu", gelu) if gelu else ("none", "")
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
