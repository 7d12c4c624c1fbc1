"""Reading DINOv2, ViT and ResNet checkpoints in the key layout of transformers."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from twinlens.encoders.resnet import four_stages
from twinlens.encoders.spec import EncoderSpec
from twinlens.errors import InputError

_VIT_NAMES = {
    "embeddings.cls_token": "cls_token",
    "embeddings.register_tokens": "reg_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer": "blocks",
    "attention.attention.query": "attn.qkv",
    "attention.output.dense": "attn.proj",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "layernorm": "norm",
}
_RESNET_ARCHITECTURES = {"basic": "resnet18", "bottleneck": "resnet50"}
_NOT_THE_ENCODER = re.compile(r"(classifier|pooler)\.|embeddings\.mask_token")


def from_transformers(
    config: Mapping[str, Any], weights: Mapping[str, Tensor], origin: str
) -> tuple[EncoderSpec, dict[str, Tensor]]:
    """The timm architecture and weights that compute the same as the transformers model."""
    kind = config["model_type"]
    prefix = "vit." if kind == "vit_msn" else f"{kind}."
    unprefixed = {key.removeprefix(prefix): value for key, value in weights.items()}
    encoder = {key: value for key, value in unprefixed.items() if not _NOT_THE_ENCODER.match(key)}
    if kind in ("dinov2", "dinov2_with_registers", "vit", "vit_msn"):
        if config.get("hidden_act", "gelu") == "gelu" and not config.get("use_swiglu_ffn"):
            return _vit_spec(config), _vit_weights(encoder)
    elif kind == "resnet":
        other_strides = any(value for key, value in config.items() if key.startswith("downsample"))
        if config.get("hidden_act", "relu") == "relu" and not other_strides:
            return _resnet_spec(config), {_resnet_name(k): value for k, value in encoder.items()}
    raise InputError(
        f"{origin} is a {kind} model that twinlens cannot load. From transformers' layout it reads "
        "standard DINOv2, ViT and ResNet; for others, give the model's timm name."
    )


def _vit_spec(config: Mapping[str, Any]) -> EncoderSpec:
    width, is_dinov2 = config["hidden_size"], config["model_type"].startswith("dinov2")
    options = {
        "img_size": config["image_size"],
        "patch_size": config["patch_size"],
        "embed_dim": width,
        "depth": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
        "mlp_ratio": config["mlp_ratio"] if is_dinov2 else config["intermediate_size"] / width,
        "qkv_bias": config.get("qkv_bias", True),
    }
    registers = config.get("num_register_tokens", 0)
    if registers:
        options |= {"reg_tokens": registers, "no_embed_class": True}
    return EncoderSpec(
        architecture="vit_small_patch14_dinov2" if is_dinov2 else "vit_base_patch16_224",
        options=options,
        # DINOv2 stores positions for 518 px, and is used at 224.
        size=224 if is_dinov2 and config["image_size"] == 518 else config["image_size"],
        norm_eps=config.get("layer_norm_eps", 1e-12),
        antialias_positions=bool(registers),
    )


def _vit_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    converted = {}
    for key, value in weights.items():
        if re.search(r"\.attention\.(key|value)\.", key):
            continue
        if ".query." in key:
            parts = (key.replace(".query.", f".{part}.") for part in ("query", "key", "value"))
            value = torch.cat([weights[part] for part in parts if part in weights])
        for theirs, ours in _VIT_NAMES.items():
            key = key.replace(theirs, ours)
        converted[key] = value
    return with_unplaced_registers(converted) if "reg_token" in converted else converted


def with_unplaced_registers(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """DINOv2's registers have no position, so timm keeps positions for the patches only."""
    own, patches = weights["pos_embed"].tensor_split([1], dim=1)
    return weights | {"cls_token": weights["cls_token"] + own, "pos_embed": patches}


def _resnet_spec(config: Mapping[str, Any]) -> EncoderSpec:
    expansion = 4 if config["layer_type"] == "bottleneck" else 1
    channels = [width // expansion for width in config["hidden_sizes"]]
    options = four_stages(config["depths"], channels)
    return EncoderSpec(_RESNET_ARCHITECTURES[config["layer_type"]], options)


def _resnet_name(key: str) -> str:
    key = key.replace("embedder.embedder.", "layer.0.")
    key = re.sub(r"encoder\.stages\.(\d)\.layers", lambda m: f"layer{int(m[1]) + 1}", key)
    key = re.sub(r"layer\.(\d)\.convolution", lambda m: f"conv{int(m[1]) + 1}", key)
    key = re.sub(r"layer\.(\d)\.normalization", lambda m: f"bn{int(m[1]) + 1}", key)
    key = key.replace("shortcut.convolution", "downsample.0")
    return key.replace("shortcut.normalization", "downsample.1")
