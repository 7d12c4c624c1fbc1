"""Encoders from bare weight files: the backbone among the heads, and the ViT or ResNet it is."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from timm.models import get_pretrained_cfg
from torch import Tensor

from twinlens.core.system import console
from twinlens.encoders.building import empty_encoder, filled, spec_of_architecture
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.names import Said
from twinlens.encoders.spec import EncoderSpec, Pooling, mlp_ratio, working_size
from twinlens.encoders.timm_layout import timm_weights
from twinlens.encoders.transformers_layout import with_unplaced_registers
from twinlens.encoders.weight_files import read_weights
from twinlens.errors import InputError

_NON_COMMERCIAL = "CC-BY-NC-4.0, if these are the authors' weights"
Weights = dict[str, Tensor]

# Width → depth and heads of the published ViTs. No shape shows the number of heads.
_VITS = {192: (12, 3), 384: (12, 6), 768: (12, 12), 1024: (24, 16), 1280: (32, 16), 1408: (40, 16)}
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


@dataclass(frozen=True)
class KeyLayout:
    name: str
    prefix: str = ""  # of the backbone's keys, after DistributedDataParallel's "module."
    beside: str = "(?!)"  # a pattern for the keys that are known not to be the backbone's
    licence: str = "unknown"
    pooling: Pooling = "cls"


PLAIN = KeyLayout("a plain state dict")
SIMSIAM = KeyLayout("SimSiam's layout", "encoder.", r"predictor\.", _NON_COMMERCIAL)
MOCO = KeyLayout("MoCo's layout", "encoder_q.", r"encoder_k\.|queue(_ptr)?$")
MOCO_V3 = KeyLayout(
    "MoCo v3's layout", "base_encoder.", r"(momentum_encoder|predictor)\.", _NON_COMMERCIAL
)
# MSN's authors evaluate the class token from before the final norm.
MSN = KeyLayout("MSN's layout", licence=_NON_COMMERCIAL, pooling="cls-prenorm")

_CONTAINERS = ("target_encoder", "state_dict", "model_state_dict", "model")
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")
# Classifiers and projectors.
_HEAD = re.compile(
    r"(fc|head|heads\.head)(\.(\d+|fc\d|bn\d))?"
    r"\.(weight|bias|running_mean|running_var|num_batches_tracked)"
)


@dataclass(frozen=True)
class FoundBackbone:
    layout: KeyLayout
    weights: dict[str, Tensor]  # unknown keys stay in, for strict loading to name them
    arch: str | None  # the architecture, in the authors' words, if the file gives it
    is_classifier: bool  # under timm's names, as timm saves it


def _find_backbone(content: Any, path: Path) -> FoundBackbone:
    top = content if isinstance(content, Mapping) else {}
    container = next((key for key in _CONTAINERS if isinstance(top.get(key), Mapping)), None)
    state = top if container is None else top[container]
    others = [str(key) for key, value in state.items() if not isinstance(value, Tensor)]
    if others or not state:
        held = f"entries that are not weights ({', '.join(others[:5])})" if others else "no weights"
        raise InputError(
            f"{path} holds {held}. Give a state dict, alone or under one of the keys "
            f"{', '.join(_CONTAINERS)}."
        )
    state = {_WRAPPERS.sub("", str(key)): value for key, value in state.items()}
    layout = MSN if container == "target_encoder" else _layout_of(state)
    weights = {}
    for key, value in state.items():
        inner = key.removeprefix(layout.prefix)
        if not re.match(layout.beside, key) and not _HEAD.fullmatch(inner):
            # A key from outside the backbone must not pass for one of its weights.
            is_inside = key.startswith(layout.prefix)
            weights[inner if is_inside else f"{key} outside {layout.prefix[:-1]}"] = value
    arch = top.get("arch")
    # DeiT and MAE, which do use ImageNet's statistics, put theirs under "model".
    is_classifier = layout is PLAIN and "head.weight" in state and container != "model"
    return FoundBackbone(layout, weights, arch if isinstance(arch, str) else None, is_classifier)


def _layout_of(state: Mapping[str, Tensor]) -> KeyLayout:
    for layout in (MOCO, MOCO_V3, SIMSIAM):
        blocks = (f"{layout.prefix}layer1.", f"{layout.prefix}blocks.")
        if any(key.startswith(blocks) for key in state):
            return layout
    return PLAIN


def _infer_architecture(backbone: FoundBackbone, path: Path) -> tuple[EncoderSpec, Weights]:
    """A spec, and the weights under timm's names. Strict loading then checks every key."""
    weights = {key: value for key, value in backbone.weights.items() if key != "mask_token"}
    if any(key.startswith("encoder.layers.encoder_layer_") for key in weights):
        weights = {_from_torchvision(key): value for key, value in weights.items()}
    if "storage_tokens" in weights:
        raise InputError(
            f"{path} looks like DINOv3, whose shapes do not show all of it. Give its timm name "
            f"too, as in {path}@vit_small_patch16_dinov3_qkvb.lvd1689m."
        )
    try:
        if any(re.match(r"blocks\.\d+\.attn\.", key) for key in weights):
            return _vit(dict(weights), backbone)
        if any(re.match(r"layer\d\.\d+\.conv", key) for key in weights):
            return _resnet(weights, backbone.arch), weights
    except KeyError as error:
        raise InputError(f"The weight {error.args[0]} is missing from {path}.") from error
    except (IndexError, ArithmeticError) as error:
        raise InputError(f"The shapes in {path} fit no ViT or ResNet.") from error
    keys = ", ".join(list(weights)[:3])
    raise InputError(f"{path} is no ViT or ResNet that twinlens knows; its keys begin {keys}.")


def _heads_of_layout(backbone: FoundBackbone) -> int | None:
    """MoCo v3's ViT-S has twice the usual attention heads."""
    token = backbone.weights.get("cls_token")
    is_small = token is not None and token.shape[-1:] == (384,)
    return 12 if is_small and backbone.layout is MOCO_V3 else None


def _unpublished_shape(spec: EncoderSpec) -> str | None:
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
    usual_depth, heads = _VITS.get(width) or (depth, None)
    if backbone.layout is not PLAIN and usual_depth / 2 < depth < usual_depth:
        depth = usual_depth  # a few absent blocks are damage, to be named, and not a design
    options: dict[str, Any] = {
        "img_size": side * patch,
        "patch_size": patch,
        "embed_dim": width,
        "depth": depth,
        "num_heads": _heads_of_layout(backbone) or heads,
        "mlp_ratio": mlp_ratio(weights["blocks.0.mlp.fc1.weight"].shape[0], width),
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
    size, antialias = working_size(side * patch), "reg_token" in weights
    spec = EncoderSpec("vit_base_patch16_224", options, size=size, antialias_positions=antialias)
    return spec, weights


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


def load_checkpoint_file(path: Path, said: Said) -> Encoder:
    """The encoder in a weights file. Without a timm architecture, the shapes decide it."""
    architecture, heads, statistics = said
    backbone = _find_backbone(read_weights(path), path)
    layout, remedy = backbone.layout, f"If it is another timm model, write {path}@NAME."
    try:
        if architecture is None:
            spec, weights = _infer_architecture(backbone, path)
        else:
            spec, weights = _named_architecture(backbone, architecture), backbone.weights
        spec = replace(spec, source=path.name, licence=layout.licence, pooling=layout.pooling)
        spec = replace(spec, options=spec.options | heads, **statistics)
        if architecture is None and "num_heads" in spec.options:
            _refuse_guesses(spec, backbone.is_classifier and not statistics, path)
        encoder = empty_encoder(spec)
        weights = timm_weights(encoder, weights) if architecture else weights
        filled(encoder, weights, str(path))
    except InputError as error:
        raise InputError(f"{error} {remedy}") from error
    for key, value in weights.items():
        if not value.isfinite().all():
            raise InputError(f"{key} in {path} is not finite. Give an earlier checkpoint.")
    if architecture is not None:
        return encoder
    kind = spec.architecture + (f" with {spec.options}" if spec.options else "")
    kind += " with a 3×3 stem and no max-pool" if spec.small_stem else ""
    assumed = [] if statistics else ["ImageNet's normalisation"]
    if encoder.patch_size:
        kind = f"a ViT/{encoder.patch_size} of width {encoder.width} and depth {encoder.depth}"
        assumed += [] if heads else [f"{spec.options['num_heads']} attention heads"]
    kind += f", assuming {' and '.join(assumed)}" if assumed else ""
    console.say(f"Read {path.name} ({layout.name}) as {kind}. {remedy}")
    if layout is not PLAIN and (oddity := _unpublished_shape(spec)):
        console.warn(
            f"{path.name} has {oddity}, unlike any published model in {layout.name}. "
            "If it is meant to be one of those, whole parts are missing or extra."
        )
    return encoder


def _refuse_guesses(spec: EncoderSpec, lacks_statistics: bool, path: Path) -> None:
    """Of a ViT. Wrong heads or statistics load without a fault, and spoil the features."""
    width, heads = spec.options["embed_dim"], spec.options["num_heads"]
    if heads is None or width % heads:
        raise InputError(
            f"{path} does not show its number of attention heads, and no published ViT of width "
            f"{width} settles it. Write {path}@heads=N, with an N that divides {width}."
        )
    if lacks_statistics:
        raise InputError(
            f"{path} does not show how its pixels were normalised, and timm's classifiers differ "
            f"in that. Write {path}@mean=0.5,std=0.5 for Google's weights and those trained from "
            f"them, or {path}@mean=0.485:0.456:0.406,std=0.229:0.224:0.225 for ImageNet's values."
        )


def _named_architecture(backbone: FoundBackbone, name: str) -> EncoderSpec:
    architecture, _, tag = name.partition(".")
    spec = spec_of_architecture(architecture)
    try:
        get_pretrained_cfg(name)
    except RuntimeError as error:
        raise InputError(f"timm's {architecture} has no tag {tag}. Leave the tag out.") from error
    if backbone.layout is not PLAIN and not tag:
        # The papers all normalise with ImageNet's statistics; timm's first tag may not.
        spec = EncoderSpec(architecture, spec.options, size=spec.size)
    else:
        spec = replace(spec_of_architecture(name), antialias_positions=True)
    if attention_heads := _heads_of_layout(backbone):
        spec = replace(spec, options=spec.options | {"num_heads": attention_heads})
    return spec
