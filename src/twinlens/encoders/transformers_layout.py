"""transformers' names for timm's weights, to read its checkpoints and to write them."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

Weights = dict[str, Tensor]


class _Names(NamedTuple):
    """timm's name of a weight or a layer, and transformers'. Braces stand for q, k and v."""

    outer: dict[str, str]
    blocks: str
    inner: dict[str, str]


_MLP = {"mlp.fc1": "mlp.fc1", "mlp.fc2": "mlp.fc2"}
_NORMS = {"norm1": "norm1", "norm2": "norm2"}
_VIT_OUTER = {
    "cls_token": "embeddings.cls_token",
    "reg_token": "embeddings.register_tokens",
    "pos_embed": "embeddings.position_embeddings",
    "patch_embed.proj": "embeddings.patch_embeddings.projection",
    "norm": "layernorm",
}
_VIT_ATTENTION = {"attn.qkv": "attention.attention.{long}", "attn.proj": "attention.output.dense"}
_VIT = {"norm1": "layernorm_before", "norm2": "layernorm_after"}
_VIT |= {"mlp.fc1": "intermediate.dense", "mlp.fc2": "output.dense"}
_DINOV2 = _NORMS | _MLP | {"ls1.gamma": "layer_scale1.lambda1", "ls2.gamma": "layer_scale2.lambda1"}
_DINOV3_OUTER = _VIT_OUTER | {"patch_embed.proj": "embeddings.patch_embeddings", "norm": "norm"}
_DINOV3 = _NORMS | {
    "attn.qkv": "attention.{short}_proj",
    "attn.q_bias": "attention.q_proj.bias",
    "attn.v_bias": "attention.v_proj.bias",
    "attn.proj": "attention.o_proj",
    "gamma_1": "layer_scale1.lambda1",
    "gamma_2": "layer_scale2.lambda1",
    "mlp.fc1": "mlp.up_proj",
    "mlp.fc1_x": "mlp.up_proj",
    "mlp.fc1_g": "mlp.gate_proj",
    "mlp.fc2": "mlp.down_proj",
}
_TOWER_OUTER = {
    "cls_token": "embeddings.class_embedding",
    "pos_embed": "embeddings.position_embedding.weight",
    "patch_embed.proj": "embeddings.patch_embedding",
    "norm_pre": "pre_layrnorm",
    "norm": "post_layernorm",
    "head": "visual_projection",
    "attn_pool.latent": "head.probe",
    "attn_pool.qkv.weight": "head.attention.in_proj_weight",
    "attn_pool.qkv.bias": "head.attention.in_proj_bias",
    "attn_pool.proj": "head.attention.out_proj",
    "attn_pool.norm": "head.layernorm",
} | {f"attn_pool.{name}": f"head.{name}" for name in _MLP}
_TOWER = _MLP | {"norm1": "layer_norm1", "norm2": "layer_norm2"}
_TOWER |= {"attn.qkv": "self_attn.{short}_proj", "attn.proj": "self_attn.out_proj"}
# By how the family's name begins.
_FAMILIES = {
    "vit": _Names(_VIT_OUTER, "encoder.layer", _VIT_ATTENTION | _VIT),
    "dinov2": _Names(_VIT_OUTER, "encoder.layer", _VIT_ATTENTION | _DINOV2),
    "dinov3": _Names(_DINOV3_OUTER, "layer", _DINOV3),
    "clip": _Names(_TOWER_OUTER, "encoder.layers", _TOWER),
    "siglip": _Names(_TOWER_OUTER, "encoder.layers", _TOWER),
}
_WRAPPERS = re.compile(r"^((vit|dinov\w+|resnet|model|vision_model)\.)+")
_NOT_THE_ENCODER = re.compile(r"(classifier|pooler)\.|embeddings\.(mask_token|position_ids)")
_TOWERS = ("clip", "siglip")


def from_transformers(family: str, weights: Mapping[str, Tensor]) -> Weights:
    """Unknown keys stay as they are, for strict loading to name them."""
    left = {_WRAPPERS.sub("", key): value for key, value in weights.items()}
    left = {k: v for k, v in left.items() if not _NOT_THE_ENCODER.match(k) and v.numel()}
    if family == "resnet":
        return {_resnet_name(key): value for key, value in left.items()}
    is_gated, found = any(".gate_proj." in key for key in left), {}
    for ours, theirs in _pairs(family, left):
        if all(key in left for key in theirs) and not (is_gated and ".fc1." in ours):
            parts = [left.pop(key).float() for key in theirs]
            found[ours] = torch.cat(parts) if len(parts) > 1 else parts[0]
    for kind in ("weight", "bias"):
        if (fused := found.pop(f"attn_pool.qkv.{kind}", None)) is not None:
            halves = fused.tensor_split([len(fused) // 3])
            found[f"attn_pool.q.{kind}"], found[f"attn_pool.kv.{kind}"] = halves
    found = in_timms_shapes(found) | left
    is_unplaced = {"cls_token", "reg_token", "pos_embed"} <= found.keys()
    return with_unplaced_registers(found) if is_unplaced else found


def to_transformers(family: str, weights: Mapping[str, Tensor]) -> Weights:
    """A ViT's. Weights that the family has no place for keep their names."""
    left, found = dict(weights), {}
    if family in _TOWERS:
        shapes = {"cls_token": -1, "pos_embed": -2}
        left |= {key: left[key].flatten(0, axis) for key, axis in shapes.items() if key in left}
    for kind in ("weight", "bias"):
        if all(f"attn_pool.{part}.{kind}" in left for part in ("q", "kv")):
            parts = [left.pop(f"attn_pool.{part}.{kind}") for part in ("q", "kv")]
            left[f"attn_pool.qkv.{kind}"] = torch.cat(parts)
    for ours, theirs in _pairs(family, left):
        if ours in left:
            tower = "vision_model." * (family in _TOWERS and ours != "head.weight")
            for key, part in zip(theirs, left.pop(ours).tensor_split(len(theirs)), strict=True):
                found[tower + key] = part
    return found | left


def in_timms_shapes(weights: Weights) -> Weights:
    """Tokens and positions as (1, n, d), and the patches' projection as a convolution."""
    tables: Weights = {key: weights[key] for key in ("cls_token", "pos_embed") if key in weights}
    shaped: Weights = {key: value.reshape(1, -1, value.shape[-1]) for key, value in tables.items()}
    projection = weights.get("patch_embed.proj.weight")
    if projection is not None and projection.ndim == 2:  # NaFlex's, with the colours innermost
        side = math.isqrt(projection.shape[1] // 3)
        shaped["patch_embed.proj.weight"] = projection.unflatten(1, (side, side, 3)).movedim(3, 1)
    return weights | shaped


def with_unplaced_registers(weights: Weights) -> Weights:
    """DINOv2's registers have no position, so timm keeps positions for the patches only."""
    own, patches = weights["pos_embed"].tensor_split([1], dim=1)
    return weights | {"cls_token": weights["cls_token"] + own, "pos_embed": patches}


def _pairs(family: str, weights: Mapping[str, Tensor]) -> Iterator[tuple[str, list[str]]]:
    """Each key that timm may have for these weights, and transformers' keys of its parts."""
    names = next(each for start, each in _FAMILIES.items() if family.startswith(start))
    numbers = {found[1] for key in weights if (found := re.search(r"\.(\d+)\.", key))}
    layers = names.outer | {
        f"blocks.{number}.{ours}": f"{names.blocks}.{number}.{theirs}"
        for number in sorted(numbers)
        for ours, theirs in names.inner.items()
    }
    for ours, theirs in layers.items():
        parts = [theirs.format(long=each, short=each[0]) for each in ("query", "key", "value")]
        for suffix in ("", ".weight", ".bias"):
            yield ours + suffix, [part + suffix for part in dict.fromkeys(parts)]


def _resnet_name(key: str) -> str:
    key = key.replace("embedder.embedder.", "layer.0.")
    key = re.sub(r"encoder\.stages\.(\d)\.layers", lambda m: f"layer{int(m[1]) + 1}", key)
    key = re.sub(r"layer\.(\d)\.convolution", lambda m: f"conv{int(m[1]) + 1}", key)
    key = re.sub(r"layer\.(\d)\.normalization", lambda m: f"bn{int(m[1]) + 1}", key)
    key = key.replace("shortcut.convolution", "downsample.0")
    return key.replace("shortcut.normalization", "downsample.1")
