"""Reading weights: one file, or a folder's shards. No code in them is run."""

import argparse
import json
import pickle
import re
import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from twinlens.core.system import failures
from twinlens.errors import InputError

_INDEX = ".index.json"
# A folder's weights, or the list of their shards. The first that is there counts.
WEIGHTS = tuple(
    name + suffix for name in ("model.safetensors", "pytorch_model.bin") for suffix in ("", _INDEX)
)
_TEXT_TOWER = ("text_model.", "text_projection.", "logit_")


def weight_files(folder: Path) -> list[Path]:
    """Those that the image model needs, whether or not each shard is there."""
    first = next((folder / name for name in WEIGHTS if (folder / name).is_file()), None)
    if first is None or not first.name.endswith(_INDEX):
        return [first] if first else []
    places = read_config(first).get("weight_map")
    shards = places.values() if isinstance(places, dict) else ()
    if not shards or not all(isinstance(name, str) and Path(name).name == name for name in shards):
        raise InputError(f"{first} lists no shards beside it. Copy or download it again.")
    assert places is not None
    needed = {name for key, name in places.items() if not key.startswith(_TEXT_TOWER)}
    return [folder / name for name in sorted(needed)]


def has_weights(folder: Path) -> bool:
    files = weight_files(folder)
    return bool(files) and all(file.is_file() for file in files)


def folder_weights(folder: Path) -> dict[str, Tensor]:
    """Without those of a text tower."""
    weights: dict[str, Tensor] = {}
    for file in weight_files(folder):
        if not file.is_file():
            raise InputError(f"{folder} lacks the shard {file.name}. Copy or download it again.")
        found = read_weights(file)
        if not isinstance(found, dict) or not all(map(torch.is_tensor, found.values())):
            raise InputError(f"{file} holds more than weights. Save its state_dict alone.")
        weights |= {key: value for key, value in found.items() if not key.startswith(_TEXT_TOWER)}
    return weights


def read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8-sig")))
    except PermissionError as error:
        raise failures.unreadable(path, error) from error
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot read {path} ({error}). Copy or download it again.") from error


def read_safetensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"Cannot read the weights in {path} ({error}). Copy or download the file again."
        ) from error


def read_weights(path: Path) -> Any:
    """The file's content."""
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
