"""From what a user calls an encoder to the encoder."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any

import timm
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from twinlens.core.system import console, failures
from twinlens.encoders.building import (
    encoder_with_weights,
    spec_of_architecture,
    without_classifier,
)
from twinlens.encoders.checkpoint_files import load_checkpoint_file
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.hub import PINNED_LICENCES, PROCESSOR, hub_folder
from twinlens.encoders.spec import EncoderSpec
from twinlens.encoders.transformers_layout import from_transformers
from twinlens.errors import InputError

_WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".tar", ".bin", ".ckpt")


def load_encoder(name: str) -> Encoder:
    """A Hugging Face id, a timm name, a weights file or folder, or FILE@NAME with a timm name."""
    path = Path(name).expanduser()
    if path.is_dir():
        return _load_folder(path, path.resolve().name)
    if path.is_file():
        if path.name == "model.safetensors" and (path.parent / "config.json").is_file():
            return _load_folder(path.parent, path.parent.resolve().name)
        return load_checkpoint_file(path)
    file, _, architecture = name.rpartition("@")
    if file and Path(file).expanduser().is_file():
        return load_checkpoint_file(Path(file).expanduser(), architecture)
    if (file or name).endswith(_WEIGHT_SUFFIXES) or name.startswith((".", "/", "~")):
        raise InputError(f"The encoder {name} does not exist. Check the path.")
    repository = re.sub(r"^hf[-_]hub:", "", name)
    if "/" in repository:
        return _load_folder(hub_folder(repository), repository)
    # Architectures that differ in their activation alone share a repository and its config.json.
    repository = _timm_repository(name)
    return _load_folder(hub_folder(repository), repository, name.partition(".")[0])


def read_safetensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"Cannot read the weights in {path} ({error}). Copy or download the file again."
        ) from error


def _timm_repository(name: str) -> str:
    architecture = spec_of_architecture(name.partition(".")[0]).architecture
    available = timm.list_pretrained(f"{architecture}.*")
    if not available or ("." in name and name not in available):
        offered = f"It has {', '.join(available[:6])}." if available else "Choose another encoder."
        raise InputError(f"timm has no pretrained weights named {name}. {offered}")
    config = timm.models.get_pretrained_cfg(name)
    assert config is not None
    return config.hf_hub_id or f"timm/{architecture}.{config.tag}"


def _load_folder(folder: Path, source: str, architecture: str | None = None) -> Encoder:
    """A folder as the Hub holds them, in the layout of timm or of transformers."""
    if not (folder / "config.json").is_file() or not (folder / "model.safetensors").is_file():
        raise InputError(
            f"{folder} is not an encoder or a finished run: it lacks config.json or "
            "model.safetensors. Give a folder that has both, a weights file, or a finished run."
        )
    config = _read_config(folder / "config.json")
    weights = read_safetensors(folder / "model.safetensors")
    try:
        if "architecture" in config:
            spec, weights = _from_timm(config, weights, architecture or config["architecture"])
        else:
            spec, weights = from_transformers(config, weights, source)
            spec = _with_processor(spec, folder / PROCESSOR, config["model_type"], source)
    except KeyError as error:
        raise InputError(
            f"{folder / 'config.json'} has no {error}, so it describes neither a timm nor a "
            "transformers image model. Choose another encoder."
        ) from error
    licence = PINNED_LICENCES.get(source) or _card_licence(folder / "README.md") or spec.licence
    spec = dataclasses.replace(spec, source=source, licence=licence)
    return encoder_with_weights(spec, weights, source)


def _from_timm(
    config: dict[str, Any], weights: dict[str, Tensor], architecture: str
) -> tuple[EncoderSpec, dict[str, Tensor]]:
    recorded = config.get("pretrained_cfg", config)
    options = {k: v for k, v in config.get("model_args", {}).items() if k != "num_classes"}
    spec = spec_of_architecture(architecture, **options)
    _warn_of_activation(architecture, recorded.get("tag"))
    spec = dataclasses.replace(
        spec,
        mean=tuple(recorded.get("mean", spec.mean)),
        std=tuple(recorded.get("std", spec.std)),
        size=recorded.get("input_size", [spec.size])[-1],
        antialias_positions=True,
        licence=recorded.get("license") or spec.licence,
    )
    return spec, without_classifier(weights, recorded.get("classifier"))


def _warn_of_activation(architecture: str, tag: str | None) -> None:
    name = f"{architecture}.{tag}"
    if "quickgelu" in architecture or name not in timm.list_pretrained(f"{architecture}.*"):
        return
    notes = getattr(timm.models.get_pretrained_cfg(name), "notes", None) or ()
    if "quickgelu" in str(notes).lower():
        right = name.replace("_clip_", "_clip_quickgelu_")
        console.warn(
            f"{name} was trained with QuickGELU, and this name runs it with GELU, which gives "
            f"other features. For the original, give --encoder {right}."
        )


def _with_processor(spec: EncoderSpec, path: Path, kind: str, source: str) -> EncoderSpec:
    if path.is_file():
        processor = _read_config(path)
    else:
        processor = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3} if kind == "vit" else {}
        assumed = "0.5, as in Google's ViTs" if processor else "ImageNet's"
        console.say(
            f"{source} has no {PROCESSOR}, so its pixel mean and deviation are taken to be "
            f"{assumed}. Save its image processor beside it if they differ."
        )
    return dataclasses.replace(
        spec,
        mean=tuple(processor.get("image_mean", spec.mean)),
        std=tuple(processor.get("image_std", spec.std)),
    )


def _card_licence(path: Path) -> str | None:
    card = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    found = re.search(r"^license: *(\S+)", card, flags=re.MULTILINE)
    return found[1] if found else None


def _read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except PermissionError as error:
        raise failures.unreadable(path, error) from error
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot read {path} ({error}). Copy or download it again.") from error
