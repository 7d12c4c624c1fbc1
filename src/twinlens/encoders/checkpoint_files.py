"""Encoders from bare weight files: published checkpoints and state dicts."""

import argparse
import dataclasses
import pickle
import re
import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.models import get_pretrained_cfg
from torch import Tensor

from twinlens.core.system import console
from twinlens.encoders.building import (
    encoder_with_weights,
    spec_of_architecture,
    without_classifier,
)
from twinlens.encoders.checkpoint_shapes import (
    FoundBackbone,
    find_backbone,
    heads_of_layout,
    infer_architecture,
    unpublished_shape,
)
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.spec import EncoderSpec
from twinlens.errors import InputError


def load_checkpoint_file(path: Path, architecture: str | None = None) -> Encoder:
    """The encoder in a weights file. Without a timm `architecture`, the shapes decide it."""
    backbone = find_backbone(_read(path), path)
    if architecture is None:
        spec, weights = infer_architecture(backbone, path)
    else:
        spec, weights = _named_architecture(backbone, architecture)
    spec = dataclasses.replace(
        spec, source=path.name, licence=backbone.layout.licence, pooling=backbone.layout.pooling
    )
    try:
        encoder = encoder_with_weights(spec, weights, str(path))
    except InputError as error:
        if architecture is not None:
            raise
        raise InputError(f"{error} If it is another timm model, write {path}@NAME.") from error
    for key, value in weights.items():
        if not value.isfinite().all():
            raise InputError(f"{key} in {path} is not finite. Give an earlier checkpoint.")
    if architecture is None:
        console.say(_assumptions(path, backbone, encoder))
        if backbone.layout.is_published and (oddity := unpublished_shape(spec)):
            console.warn(
                f"{path.name} has {oddity}, unlike any published model in {backbone.layout.name}. "
                "If it is meant to be one of those, whole parts are missing or extra."
            )
    return encoder


def _read(path: Path) -> Any:
    """The file's content. No code in it is run."""
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"  # a header's length, then its JSON
        if is_safetensors or path.suffix == ".safetensors":
            return load_file(path)
        # Training scripts often store their flags beside the weights.
        with torch.serialization.safe_globals([argparse.Namespace]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected pickle protocol")
            return torch.load(path, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        found = re.search(r"GLOBAL (\S+)", str(error))
        if found and isinstance(error, pickle.UnpicklingError):
            raise InputError(
                f"{path} holds a pickled object ({found[1]}), and loading that could run code. "
                "If you trust the file, open it yourself and save its state_dict alone."
            ) from error
        cause = error if isinstance(error, OSError | SafetensorError) else type(error).__name__
        raise InputError(
            f"Cannot read {path} as weights ({cause}). Give a .safetensors or PyTorch file, or "
            "copy or download this one again."
        ) from error


def _named_architecture(
    backbone: FoundBackbone, name: str
) -> tuple[EncoderSpec, dict[str, Tensor]]:
    architecture, _, tag = name.partition(".")
    spec = spec_of_architecture(architecture)
    try:
        config = get_pretrained_cfg(name)
    except RuntimeError as error:
        raise InputError(f"timm's {architecture} has no tag {tag}. Leave the tag out.") from error
    if backbone.layout.is_published and not tag:
        # The papers all normalise with ImageNet's statistics; timm's first tag may not.
        spec = EncoderSpec(architecture, size=spec.size)
    else:
        spec = dataclasses.replace(spec_of_architecture(name), antialias_positions=True)
    if attention_heads := heads_of_layout(backbone):
        spec = dataclasses.replace(spec, options={"num_heads": attention_heads})
    return spec, without_classifier(backbone.weights, getattr(config, "classifier", None))


def _assumptions(path: Path, backbone: FoundBackbone, encoder: Encoder) -> str:
    """What the file was taken for, including all that its shapes cannot show."""
    options = encoder.spec.options
    if encoder.patch_size is None:
        kind = encoder.spec.architecture + (f" with {options}" if options else "")
        kind += " with a 3×3 stem and no max-pool" if encoder.spec.small_stem else ""
        assumed = "ImageNet's normalisation is"
    else:
        kind = f"a ViT/{encoder.patch_size} of width {encoder.width} and depth {encoder.depth}"
        assumed = f"{options['num_heads']} attention heads and ImageNet's normalisation are"
    return (
        f"Read {path.name} ({backbone.layout.name}) as {kind}. {assumed} the convention for "
        f"that, and not recorded in the file; to choose a timm model yourself, write {path}@NAME."
    )
