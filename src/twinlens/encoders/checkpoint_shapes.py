"""The ViT or ResNet that a backbone's keys and shapes describe."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from twinlens.core.system import console
from twinlens.encoders.checkpoint_layouts import MOCO_V3, FoundBackbone
from twinlens.encoders.spec import EncoderSpec
from twinlens.encoders.transformers_layout import with_unplaced_registers
from twinlens.errors import InputError

Weights = dict[str, Tensor]

# Width → depth and heads of the published ViTs. No shape shows the number of heads.
_VITS = {192: (12, 3), 384: (12, 6), 768: (12, 12), 1024: (24, 16), 1280: (32, 16), 1408: (40, 16)}
_HEAD_WIDTH = 64
_TORCHVISION_VIT_NAMES = {
    "class_token": "cls_token",
    "conv_proj": "patch_embed.proj",
    "encoder.pos_embedding": "pos_embed",
    "encoder.layers.encoder_layer_": "blocks.",
    "encoder.ln.": "norm.",
    ".ln_": ".norm",
    "self_attention.in_proj_": "attn.qkv.",
    "self_attention.out_proj": "attn.proj",
    "mlp.0": "mlp.fc1",
    "mlp.3": "mlp.fc2",
    "mlp.linear_": "mlp.fc",
}
# Name → whether the blocks are bottlenecks, and how many each stage has.
_RESNETS = {
    "resnet18": (False, [2, 2, 2, 2]),
    "resnet34": (False, [3, 4, 6, 3]),
    "resnet50": (True, [3, 4, 6, 3]),
    "resnet101": (True, [3, 4, 23, 3]),
    "resnet152": (True, [3, 8, 36, 3]),
}


def infer_architecture(backbone: FoundBackbone, path: Path) -> tuple[EncoderSpec, Weights]:
    """A spec, and the weights under timm's names. Strict loading then checks every key."""
    weights = backbone.weights
    if any(key.startswith("encoder.layers.encoder_layer_") for key in weights):
        weights = {_from_torchvision(key): value for key, value in weights.items()}
    remedy = f"If it is another timm model, write {path}@NAME."
    try:
        if any(re.match(r"blocks\.\d+\.attn\.", key) for key in weights):
            return _vit(dict(weights), backbone)
        if any(re.match(r"layer\d\.\d+\.conv", key) for key in weights):
            return _resnet(weights, backbone.arch), weights
    except KeyError as error:
        raise InputError(
            f"The weight {error.args[0]} is missing from {path}. Give a complete checkpoint. "
            f"{remedy}"
        ) from error
    except (IndexError, ArithmeticError) as error:
        raise InputError(f"The shapes in {path} fit no ViT or ResNet. {remedy}") from error
    raise InputError(
        f"{path} is no ViT or ResNet in a layout that twinlens knows; its keys begin "
        f"{', '.join(list(weights)[:3])}. {remedy}"
    )


def heads_of_layout(backbone: FoundBackbone) -> int | None:
    """MoCo v3's ViT-S has twice the usual attention heads."""
    token = backbone.weights.get("cls_token")
    is_small = token is not None and token.shape[-1:] == (384,)
    return 12 if is_small and backbone.layout is MOCO_V3 else None


def unpublished_shape(spec: EncoderSpec) -> str | None:
    """How an inferred ViT or ResNet differs from the usual ones, as losing whole parts would."""
    options = spec.options
    if "layers" in options:
        return f"stages of {options['layers']} blocks"
    if options.get("embed_dim") in _VITS and options["depth"] != _VITS[options["embed_dim"]][0]:
        return f"{options['depth']} blocks"
    return None if options.get("qkv_bias", True) else "no qkv.bias"


def _vit(weights: Weights, backbone: FoundBackbone) -> tuple[EncoderSpec, Weights]:
    projection, positions = weights["patch_embed.proj.weight"], weights["pos_embed"]
    width, patch, side = projection.shape[0], projection.shape[3], math.isqrt(positions.shape[1])
    if "register_tokens" in weights:
        weights["reg_token"] = weights.pop("register_tokens")
        weights = with_unplaced_registers(weights)
        positions = weights["pos_embed"]
    depth = _count_blocks(weights, "blocks")
    usual_depth, heads = _VITS.get(width) or (depth, _heads_of_unusual(width))
    if backbone.layout.is_published and usual_depth / 2 < depth < usual_depth:
        depth = usual_depth  # a few absent blocks are damage, to be named, and not a design
    options: dict[str, Any] = {
        "img_size": side * patch,
        "patch_size": patch,
        "embed_dim": width,
        "depth": depth,
        "num_heads": heads_of_layout(backbone) or heads,
        "mlp_ratio": _ratio(weights["blocks.0.mlp.fc1.weight"].shape[0], width),
    }
    if not any(key.endswith(".qkv.bias") for key in weights):
        options["qkv_bias"] = False
    if any(key.endswith(".ls1.gamma") for key in weights):
        options["init_values"] = 1.0
    if "reg_token" in weights:
        options["reg_tokens"] = weights["reg_token"].shape[1]
    if positions.shape[1] == side**2:
        options["no_embed_class"] = True
    if "fc_norm.weight" in weights:
        options |= {"global_pool": "avg", "class_token": "cls_token" in weights}
    # DINOv2 stores positions for 518 px, and is used at 224.
    size = 224 if (patch, side) == (14, 37) else side * patch
    spec = EncoderSpec(
        "vit_base_patch16_224", options, size=size, antialias_positions="reg_token" in weights
    )
    return spec, weights


def _heads_of_unusual(width: int) -> int:
    heads = next(n for n in range(max(1, width // _HEAD_WIDTH), 0, -1) if width % n == 0)
    console.warn(
        f"No published ViT has width {width}, so its number of attention heads ({heads}) is a "
        "guess, and a wrong one spoils the features. To set it, give a folder in timm's layout."
    )
    return heads


def _ratio(hidden: int, width: int) -> float:
    """timm rounds width · ratio down, which must not lose a unit."""
    return hidden / width if int(hidden / width * width) == hidden else (hidden + 0.5) / width


def _resnet(weights: Weights, arch: str | None) -> EncoderSpec:
    stages = [f"layer{number}" for number in (1, 2, 3, 4)]
    bottleneck = sum(".conv3." in key for key in weights) > 1
    layers = [_count_blocks(weights, stage) for stage in stages]
    if arch in _RESNETS and _RESNETS[arch][0] == bottleneck:
        layers = _RESNETS[arch][1]
    named = [name for name, shape in _RESNETS.items() if shape == (bottleneck, layers)]
    options: dict[str, Any] = {} if named else {"layers": layers}

    last, expansion = ("conv3", 4) if bottleneck else ("conv2", 1)
    channels = [weights[f"{stage}.0.{last}.weight"].shape[0] // expansion for stage in stages]
    if channels != [64, 128, 256, 512]:
        options["channels"] = channels
    middle = weights["layer4.0.conv2.weight"].shape
    if bottleneck and (middle[0], middle[1]) != (channels[3], channels[3]):  # ResNeXt, or wide
        options |= {
            "cardinality": middle[0] // middle[1],
            "base_width": middle[1] * 64 // channels[3],
        }
    if "layer4.0.downsample.2.weight" in weights:
        options["avg_down"] = True

    stem = weights["layer1.0.conv1.weight"].shape[1]
    is_deep = any(key in weights for key in ("conv1.0.weight", "conv1.3.weight"))
    is_small = not is_deep and weights["conv1.weight"].shape[3] == 3
    if is_deep or (is_small and stem != 64):  # timm's other stem has 64 channels, always
        tiered = is_deep and weights["conv1.0.weight"].shape[0] != stem // 2
        options |= {"stem_type": "deep_tiered" if tiered else "deep", "stem_width": stem // 2}
    architecture = named[0] if named else "resnet50" if bottleneck else "resnet18"
    return EncoderSpec(architecture, options, size=32 if is_small else 224, small_stem=is_small)


def _count_blocks(weights: Mapping[str, Tensor], stage: str) -> int:
    """A stray key or two make no block, so that they are the ones to be refused."""
    found = (re.match(rf"{stage}\.(\d{{1,3}})\.", key) for key in weights)
    sizes = Counter(int(match[1]) for match in found if match)
    return 1 + max((block for block, keys in sizes.items() if keys > 2), default=0)


def _from_torchvision(key: str) -> str:
    for theirs, ours in _TORCHVISION_VIT_NAMES.items():
        key = key.replace(theirs, ours)
    return key
