"""From a config of transformers to the timm architecture that computes the same."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from timm.data import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from twinlens.encoders.resnet import four_stages
from twinlens.encoders.spec import Colour, EncoderSpec, mlp_ratio, working_size
from twinlens.errors import InputError

Config = Mapping[str, Any]

# transformers' names, and timm's.
ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_new": "gelu_tanh",
    "quick_gelu": "quick_gelu",
}
_HALF: Colour = (0.5, 0.5, 0.5)
# transformers never antialiases a tower's positions. At 80 px that takes SigLIP 2's accuracy on
# flowers from 89% to 32%, and at 112 px to 66%. At 144 px it makes no difference.
_ANTIALIAS_BELOW = 0.6
_RESNETS = {"basic": "resnet18", "bottleneck": "resnet50"}
# A config leaves out what equals its model's default.
_BASE = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12}
_BASE |= {"num_attention_heads": 12, "image_size": 224, "patch_size": 16}
_DINOV2 = {"patch_size": 14, "mlp_ratio": 4, "layer_norm_eps": 1e-6}
_SIGLIP = {"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}
_DEFAULTS: dict[str, Config] = {
    "vit": {"layer_norm_eps": 1e-12},
    "vit_msn": {"layer_norm_eps": 1e-6},
    "dinov2": _DINOV2,
    "dinov2_with_registers": _DINOV2 | {"patch_size": 16, "num_register_tokens": 4},
    "dinov3_vit": {"hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 6},
    "clip": {"patch_size": 32, "hidden_act": "quick_gelu"},
    "siglip": _SIGLIP,
    "siglip2": _SIGLIP | {"num_patches": 256},
    "resnet": {"hidden_act": "relu"},
}


def family_of(config: Config) -> str:
    """An image tower goes by the name of its two-tower model."""
    return config["model_type"].removesuffix("_vision_model")


def transformers_spec(config: Config, origin: str) -> EncoderSpec:
    """With the pixel statistics that the family's image processor has by default."""
    family = family_of(config)
    if family not in _DEFAULTS:
        raise _refusal(origin, f"a {family} model")
    # Early CLIP configs overrule the first with the second.
    tower = {**config.get("vision_config", config), **(config.get("vision_config_dict") or {})}
    tower = {"hidden_act": "gelu", "layer_norm_eps": 1e-5, **_BASE, **_DEFAULTS[family], **tower}
    for key, usable in _usable_values(family, tower).items():
        if tower.get(key, usable[0]) not in usable:
            raise _refusal(origin, f"a {family} model with {key} {tower[key]}")
    if family == "resnet":
        expansion = 4 if tower["layer_type"] == "bottleneck" else 1
        channels = [width // expansion for width in tower["hidden_sizes"]]
        return EncoderSpec(_RESNETS[tower["layer_type"]], four_stages(tower["depths"], channels))
    if family == "dinov3_vit":
        return _dinov3(tower)
    if family.startswith("siglip"):
        return _siglip(tower, is_naflex=family == "siglip2")
    if family == "clip":
        spec = _vit("vit_base_patch16_clip_224", tower, **_projection(config))
        return replace(
            spec, mean=OPENAI_CLIP_MEAN, std=OPENAI_CLIP_STD, antialias_below=_ANTIALIAS_BELOW
        )
    options = {"qkv_bias": tower.get("qkv_bias", True)}
    if not family.startswith("dinov2"):
        spec = _vit("vit_base_patch16_224", tower, **options)
        return replace(spec, mean=_HALF, std=_HALF) if family == "vit" else spec
    if registers := tower.get("num_register_tokens", 0):
        options |= {"reg_tokens": registers, "no_embed_class": True}
    spec = _vit("vit_small_patch14_dinov2", tower, mlp_ratio=tower["mlp_ratio"], **options)
    return replace(spec, antialias_positions=family == "dinov2_with_registers")


def with_processor(spec: EncoderSpec, processor: Config) -> EncoderSpec:
    """The statistics that do to pixels from 0 to 1 what an image processor does to bytes."""
    processor = {key: value for key, value in processor.items() if value is not None}
    mean, std = processor.get("image_mean", spec.mean), processor.get("image_std", spec.std)
    mean, std = (mean, std) if processor.get("do_normalize", True) else (0, 1)
    factor = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
    scale = round(255 * factor, 6)

    def colour(values: Any) -> Colour:
        red, green, blue = [values] * 3 if isinstance(values, int | float) else values
        return red / scale, green / scale, blue / scale

    return replace(spec, mean=colour(mean), std=colour(std))


def _usable_values(family: str, tower: Config) -> dict[str, list[Any]]:
    """By the settings that could make another network. The first value is the default."""
    usable: dict[str, list[Any]] = {"num_channels": [3], "hidden_act": [*ACTIVATIONS]}
    if family == "resnet":
        strides = ("downsample_in_first_stage", "downsample_in_bottleneck")
        usable |= {"hidden_act": ["relu"], "embedding_size": [64]}
        usable |= {key: [False] for key in strides}
    if family == "dinov3_vit":
        usable |= {"key_bias": [False], "proj_bias": [True], "mlp_bias": [True]}
        usable["value_bias"] = [tower.get("query_bias", True)]
        usable["hidden_act"] = ["silu", "swish"] if tower.get("use_gated_mlp") else ["gelu"]
    return usable | {"use_swiglu_ffn": [False]}


def _refusal(origin: str, kind: str) -> InputError:
    return InputError(
        f"{origin} is {kind}, which twinlens cannot load. From transformers' layout it reads the "
        "ViTs of DINOv2, DINOv3, CLIP and SigLIP, and plain ViTs and ResNets. For another image "
        "model, give its timm name."
    )


def _vit(architecture: str, tower: Config, **more: Any) -> EncoderSpec:
    options = {
        "img_size": tower["image_size"],
        "patch_size": tower["patch_size"],
        "embed_dim": tower["hidden_size"],
        "depth": tower["num_hidden_layers"],
        "num_heads": tower["num_attention_heads"],
        "mlp_ratio": mlp_ratio(tower["intermediate_size"], tower["hidden_size"]),
    }
    if (activation := ACTIVATIONS.get(tower["hidden_act"], "gelu")) != "gelu":
        options["act_layer"] = activation
    size = tower["image_size"] if isinstance(tower["image_size"], int) else tower["image_size"][0]
    eps = tower["layer_norm_eps"]
    return EncoderSpec(architecture, options | more, size=working_size(size), norm_eps=eps)


def _dinov3(tower: Config) -> EncoderSpec:
    return _vit(
        "vit_small_patch16_dinov3",
        tower,
        global_pool="token",
        qkv_bias=tower.get("query_bias", True),
        num_reg_tokens=tower.get("num_register_tokens", 0),
        rope_temperature=tower.get("rope_theta", 100),
        # Any alignment makes timm keep the gate's weights apart, as transformers does.
        **({"swiglu_mlp": True, "swiglu_align_to": 1} if tower.get("use_gated_mlp") else {}),
    )


def _projection(config: Config) -> dict[str, int]:
    """CLIP's classifiers and bare towers are saved without it."""
    whole = ["CLIPModel"] * ("vision_config" in config or config["model_type"] == "clip")
    saved_as = {*(config.get("architectures") or whole)}
    has_one = saved_as & {"CLIPModel", "CLIPVisionModelWithProjection"}
    return {"num_classes": config.get("projection_dim", 512)} if has_one else {}


def _siglip(tower: Config, is_naflex: bool) -> EncoderSpec:
    if is_naflex:
        tower = {**tower, "image_size": math.isqrt(tower["num_patches"]) * tower["patch_size"]}
    pooling = {} if tower.get("vision_use_head", True) else {"global_pool": "avg", "fc_norm": False}
    spec = replace(_vit("vit_base_patch16_siglip_224", tower, **pooling), mean=_HALF, std=_HALF)
    if is_naflex:
        return replace(spec, interpolation="bilinear", antialias_positions=True)
    return replace(spec, antialias_below=_ANTIALIAS_BELOW)
