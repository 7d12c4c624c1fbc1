"""Encoders with random weights, drawn as the papers draw them."""

import dataclasses
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from twinlens.core.settings.backbone import Backbone
from twinlens.encoders.building import build_encoder, spec_of_architecture
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.vit import VitEncoder
from twinlens.errors import InputError


def is_architecture(name: str) -> bool:
    """Whether `name` is a bare timm name, and not pretrained weights, a file or a run."""
    return name.isidentifier() and timm.is_model(name) and not Path(name).exists()


def random_encoder(backbone: Backbone, size: int) -> Encoder:
    """Draw an encoder for images of `size` px from torch's global generator.

    Settings for ViTs leave a ResNet alone, and the other way round, so any encoder fits a recipe.
    """
    spec = dataclasses.replace(
        spec_of_architecture(backbone.name), mean=backbone.mean, std=backbone.std, size=size
    )
    if timm.models.is_model_in_modules(backbone.name, ["resnet"]):
        zero_last_norm = backbone.initialisation in ("zero-last-norm", "moco-v3")
        with torch.device("meta"):
            has_plain_stem = isinstance(build_encoder(spec).backbone.conv1, nn.Conv2d)
        spec = dataclasses.replace(spec, small_stem=backbone.small_stem and has_plain_stem)
        resnet = build_encoder(spec, zero_init_last=zero_last_norm)
        if spec.small_stem and backbone.stem_initialisation == "pytorch":
            resnet.backbone.conv1.reset_parameters()
        return resnet
    if not timm.models.is_model_in_modules(backbone.name, ["vision_transformer", "deit"]):
        return build_encoder(spec)

    shape = {
        "img_size": size,
        "patch_size": backbone.patch_size,
        "embed_dim": backbone.width,
        "depth": backbone.depth,
        "num_heads": backbone.heads,
    }
    options = {key: value for key, value in shape.items() if value is not None}
    try:
        encoder = build_encoder(dataclasses.replace(spec, options=options))
    except AssertionError as error:
        raise InputError(
            f"{backbone.name} cannot be built with {options} ({error}). "
            "Give an encoder.width that encoder.heads divides."
        ) from error
    if isinstance(encoder, VitEncoder) and backbone.initialisation == "msn":
        _start_as_msn(encoder.backbone)
    if isinstance(encoder, VitEncoder) and backbone.initialisation == "moco-v3":
        _start_as_moco_v3(encoder.backbone)
    return encoder


def _start_as_msn(vit: Any) -> None:
    linear_weights = [layer.weight for layer in vit.modules() if isinstance(layer, nn.Linear)]
    for weight in (*linear_weights, vit.cls_token, vit.pos_embed):
        if weight is not None:
            nn.init.normal_(weight, std=0.02)
    nn.init.kaiming_normal_(vit.patch_embed.proj.weight, mode="fan_in")
    _zero_bias(vit.patch_embed.proj)


@torch.no_grad()
def _start_as_moco_v3(vit: Any) -> None:
    """The paper finds that training is steadier when the patch projection stays random."""
    for name, layer in vit.named_modules():
        if isinstance(layer, nn.Linear):
            for weight in layer.weight.chunk(3 if name.endswith("qkv") else 1):
                nn.init.xavier_uniform_(weight)
    projection = vit.patch_embed.proj
    nn.init.xavier_uniform_(projection.weight.flatten(1))
    _zero_bias(projection)
    projection.requires_grad_(False)
    if vit.pos_embed is not None:
        rows, columns = vit.patch_embed.grid_size
        positions = sine_cosine_positions(rows, columns, vit.embed_dim)
        vit.pos_embed.zero_()  # the class token has no position
        vit.pos_embed[0, vit.pos_embed.shape[1] - len(positions) :, : positions.shape[1]] = (
            positions
        )
        vit.pos_embed.requires_grad_(False)


def sine_cosine_positions(rows: int, columns: int, width: int) -> Tensor:
    """Row-major patches, each as sines and cosines of its row, then of its column."""
    frequencies = 10_000 ** -(torch.arange(width // 4) / (width // 4))
    row, column = torch.meshgrid(torch.arange(rows), torch.arange(columns), indexing="ij")
    angles = [axis.reshape(-1, 1) * frequencies for axis in (row, column)]
    return torch.cat([wave(angle) for angle in angles for wave in (torch.sin, torch.cos)], dim=1)


def _zero_bias(layer: nn.Conv2d) -> None:
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
