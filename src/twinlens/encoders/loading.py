"""From what a user calls an encoder to the encoder, which the Hub sends only once."""

import dataclasses
import errno
import json
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import timm
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from twinlens.core.settings.values import DEFAULT_ENCODER
from twinlens.core.system import console, failures
from twinlens.encoders.building import (
    encoder_with_weights,
    spec_of_architecture,
    without_classifier,
)
from twinlens.encoders.checkpoint_files import load_checkpoint_file
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.spec import EncoderSpec
from twinlens.encoders.transformers_layout import from_transformers
from twinlens.errors import InputError, TwinlensError

# The default encoder is Apache-2.0 from this revision on.
PINNED_REVISIONS = {DEFAULT_ENCODER: "ed25f3a31f01632728cabb09d1542f84ab7b0056"}
PINNED_LICENCES = {DEFAULT_ENCODER: "Apache-2.0"}
PROCESSOR = "preprocessor_config.json"
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS, errno.ENOTDIR)
_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_OPTIONAL_FILES = (PROCESSOR, "README.md")
_ABSENT = {
    _CONFIG: "Unknown encoder {}: there is no such file or folder, and the Hugging Face Hub offers "
    "no config.json under that name. Check the spelling, or log in if the model is gated.",
    _WEIGHTS: "The model {} exists, but offers no model.safetensors: its weights are gated, or in "
    "a form that is not supported, such as pytorch_model.bin or shards. Save it as one safetensors "
    "file and give that folder, or choose another encoder.",
}
_WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".tar", ".bin", ".ckpt")


def load_encoder(name: str) -> Encoder:
    """A Hugging Face id, a timm name, a weights file or folder, or FILE@NAME with a timm name."""
    path = Path(name).expanduser()
    if path.is_dir():
        return _load_folder(path, path.resolve().name)
    if path.is_file():
        if path.name == _WEIGHTS and (path.parent / _CONFIG).is_file():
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
    if not (folder / _CONFIG).is_file() or not (folder / _WEIGHTS).is_file():
        raise InputError(
            f"{folder} is not an encoder or a finished run: it lacks config.json or "
            "model.safetensors. Give a folder that has both, a weights file, or a finished run."
        )
    config = _read_config(folder / _CONFIG)
    weights = read_safetensors(folder / _WEIGHTS)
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


def hub_folder(name: str) -> Path:
    """The cached folder of `owner/model` or `owner/model@revision`.

    A model that is already cached is used without touching the network.
    """
    from huggingface_hub import try_to_load_from_cache

    repository, _, revision = name.partition("@")
    wanted = revision or PINNED_REVISIONS.get(repository)
    cached = partial(try_to_load_from_cache, repository, revision=wanted)
    with suppress(ValueError):  # a malformed name, which the download refuses
        if isinstance(config := cached(_CONFIG), str) and isinstance(cached(_WEIGHTS), str):
            # transformers caches a model without its processor, which holds the pixel statistics.
            if cached(PROCESSOR) is None and b'"model_type"' in Path(config).read_bytes():
                with suppress(TwinlensError):  # the loader then says what it assumes
                    _download(repository, PROCESSOR, Path(config).parent.name)
            return Path(config).parent
    _download(repository, _CONFIG, wanted)
    console.say(f"Downloading {repository}; later runs need no network.")
    for file in _OPTIONAL_FILES:
        _download(repository, file, wanted)
    return Path(str(_download(repository, _WEIGHTS, wanted))).parent


def _download(repository: str, file: str, revision: str | None) -> str | None:
    """None for an optional file that the model lacks. The client retries a broken connection."""
    from huggingface_hub import constants, errors, hf_hub_download

    try:
        return hf_hub_download(repository, file, revision=revision)
    except Exception as error:  # the HTTP library's errors share no narrower base
        cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else None
        status = getattr(getattr(cause or error, "response", None), "status_code", None)
        if status in (401, 403, 404) and file in _OPTIONAL_FILES:
            return None
        is_refused = isinstance(error, errors.GatedRepoError | errors.HFValidationError)
        if status in (401, 404) or is_refused:
            raise InputError(_ABSENT[file].format(repository)) from error
        if getattr(error, "errno", None) in _DISK_FAULTS or "os error 28" in str(error):
            raise TwinlensError(
                f"Cannot store the encoder {repository} in {constants.HF_HUB_CACHE} "
                f"({getattr(error, 'strerror', error)}). Free some space there, or set HF_HOME "
                "to a folder that you can write to."
            ) from error
        fault = f"HTTP {status}" if status else " ".join(str(cause or error).split())[:200]
        raise InputError(
            f"Could not download the encoder {repository} from {constants.ENDPOINT} ({fault}), and "
            "it is not cached. Connect to the network, check your proxy, SSL_CERT_FILE and "
            "HF_HUB_OFFLINE, and try again, or give --encoder a local weights file or folder."
        ) from error
