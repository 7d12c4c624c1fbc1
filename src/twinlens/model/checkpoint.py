"""A checkpoint: one safetensors file, written whole or not at all, and checked on reading.

A state is a tree of dicts and lists. Its tensors are stored under their paths, such as
`method/encoder.backbone.conv1.weight`, and the rest as JSON in the file's header. A note there
lets the file be loaded as an ENCODER.
"""

import json
import os
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from twinlens.core.system.replacing import atomic_file
from twinlens.core.system.storage import check_format_version
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.encoders.building import encoder_with_weights
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.spec import EncoderSpec
from twinlens.errors import InputError
from twinlens.methods.base import Method

FORMAT_VERSION, _NOTE_VERSION = 1, 3
_KEY = "twinlens_encoder"
_METHOD = "method/"  # where a checkpoint keeps the method's tensors


class DamagedCheckpoint(Exception):
    """The file is not what was written."""


def write_checkpoint(path: Path, state: Mapping[str, Any], notes: Mapping[str, str]) -> None:
    """`notes` go into the header for other readers."""
    tensors: dict[str, Tensor] = {}
    tree = json.dumps(_take_tensors(state, (), tensors))
    seen = set()
    for name, tensor in tensors.items():  # safetensors refuses tensors that share memory
        address = tensor.untyped_storage().data_ptr()
        tensors[name] = tensor.clone() if address in seen else tensor
        seen.add(address)
    header = {"format_version": FORMAT_VERSION, "checksum": _checksum(tree, tensors)}
    metadata = {**notes, "twinlens_checkpoint": json.dumps(header), "state": tree}
    with atomic_file(path) as partial:
        partial.touch()
        permissions = partial.stat().st_mode  # safetensors would let only the owner read
        try:
            save_file(tensors, partial, metadata)
        except SafetensorError as error:
            if found := re.search(r"os error (\d+)", str(error)):
                raise OSError(int(found[1]), os.strerror(int(found[1]))) from error
            raise
        with suppress(OSError):  # some file systems have no permissions
            partial.chmod(permissions)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The state that was written. Raises DamagedCheckpoint, or InputError for a newer format."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        header = json.loads(metadata["twinlens_checkpoint"])
        version = int(header["format_version"])
    except (SafetensorError, FileNotFoundError, KeyError, TypeError, ValueError) as error:
        raise DamagedCheckpoint("it cannot be read") from error
    check_format_version({"format_version": version}, FORMAT_VERSION, path)
    tree = metadata.get("state", "")
    if header.get("checksum") != _checksum(tree, tensors):
        raise DamagedCheckpoint("its checksum is wrong")
    return json.loads(tree, object_hook=lambda d: tensors[d["$tensor"]] if "$tensor" in d else d)


@dataclass(frozen=True)
class SavedAs:
    """How the finished model will use the encoder, so that its checkpoints give the same."""

    spec: EncoderSpec
    preprocessing: Preprocessing


def encoder_note(method: Method, saved_as: SavedAs | None) -> dict[str, str]:
    """Header entries that say where the encoder lies among the tensors; none if it is not whole."""
    for name, module in method.named_modules():
        if module is method.result_encoder and isinstance(module, Encoder):
            note = {"format_version": _NOTE_VERSION, "prefix": f"{_METHOD}{name}.backbone."}
            note |= asdict(saved_as) if saved_as else {"spec": asdict(module.spec)}
            return {_KEY: json.dumps(note)}
    return {}


def read_checkpoint_encoder(path: Path) -> tuple[Encoder, Preprocessing] | None:
    """None for any file without the note. A note may leave the preprocessing out."""
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {})[_KEY]
    except (OSError, SafetensorError, KeyError):
        return None
    try:
        note = dict(json.loads(text))
        check_format_version(note, _NOTE_VERSION, path)
        if note["format_version"] == 1:  # later ones lack only fields with defaults
            from twinlens.runs.migrations.models import upgraded_checkpoint_note

            note = upgraded_checkpoint_note(note)
        prefix, spec = note["prefix"].removeprefix(_METHOD), EncoderSpec.from_json(note["spec"])
        preprocessing = Preprocessing.from_json(note.get("preprocessing", {"size": spec.size}))
        tensors = read_checkpoint(path)["method"]
    except (DamagedCheckpoint, KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"The checkpoint {path} is damaged ({error}). Give the one before it, or a copy."
        ) from error
    weights = {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
    return encoder_with_weights(spec, weights, str(path)), preprocessing


def _take_tensors(value: Any, path: tuple[object, ...], tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, Tensor):
        name = "/".join(map(str, path))
        tensors[name] = value.detach().cpu().contiguous()
        return {"$tensor": name}
    if isinstance(value, Mapping):
        return {key: _take_tensors(item, (*path, key), tensors) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_take_tensors(item, (*path, at), tensors) for at, item in enumerate(value)]
    return value


def _checksum(tree: str, tensors: Mapping[str, Tensor]) -> int:
    checksum = zlib.crc32(tree.encode())
    for name in sorted(tensors):
        tensor = tensors[name]
        checksum = zlib.crc32(f"{name}{tensor.dtype}{list(tensor.shape)}".encode(), checksum)
        if tensor.numel():
            checksum = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum
