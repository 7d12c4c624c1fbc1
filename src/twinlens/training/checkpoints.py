"""Checkpoints: one safetensors file for each, written whole or not at all, and checked on reading.

A state is a tree of dicts and lists. Its tensors are stored under their paths, such as
`method/encoder.backbone.conv1.weight`, and the rest as JSON in the file's header.
"""

import json
import os
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from twinlens.core.system import console
from twinlens.core.system.replacing import atomic_file
from twinlens.core.system.storage import check_format_version

FORMAT_VERSION = 1
_KEPT = 2
_NAME = re.compile(r"step-(\d+)\.safetensors")
# Left by a process that was killed while writing: our scratch name, and that of safetensors.
_SCRATCH = re.compile(r"\.step-\d+\.safetensors\.partial|\.tmp\w{6}")


class DamagedCheckpoint(Exception):
    """The file is not what was written."""


class Checkpoints:
    """A folder with a run's two newest checkpoints."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:08d}.safetensors"

    def steps(self) -> list[int]:
        """Newest first."""
        names = (_NAME.fullmatch(path.name) for path in self.folder.glob("step-*"))
        return sorted((int(name[1]) for name in names if name), reverse=True)

    def save(self, step: int, state: Mapping[str, Any], notes: Mapping[str, str]) -> None:
        for path in self.folder.glob(".*"):
            if _SCRATCH.fullmatch(path.name):
                path.unlink()
        write_checkpoint(self.path(step), state, notes)
        for old in [each for each in self.steps() if each <= step][_KEPT:]:
            self.path(old).unlink()

    def newest(self, before: int | None = None) -> tuple[int, dict[str, Any]] | None:
        """The newest sound checkpoint, of a step under `before` if that is given."""
        steps = [step for step in self.steps() if before is None or step < before]
        for step in steps:
            try:
                return step, read_checkpoint(self.path(step))
            except DamagedCheckpoint as error:
                last = step == steps[-1]
                then = "Training starts again." if last else "Falling back to the one before."
                console.warn(f"The checkpoint {self.path(step)} is damaged ({error}). {then}")
        return None

    def remove(self) -> None:
        self.discard_after(-1)
        with suppress(OSError):
            self.folder.rmdir()

    def discard_after(self, step: int) -> None:
        for newer in self.steps():
            if newer > step:
                self.path(newer).unlink()


def write_checkpoint(path: Path, state: Mapping[str, Any], notes: Mapping[str, str]) -> None:
    """`notes` go into the header for other readers."""
    tensors: dict[str, Tensor] = {}
    tree = json.dumps(_take_tensors(state, "", tensors))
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
    return _put_tensors(json.loads(tree), tensors)


def _take_tensors(value: Any, path: str, tensors: dict[str, Tensor]) -> Any:
    def below(key: object) -> str:
        return f"{path}/{key}" if path else str(key)

    if isinstance(value, Tensor):
        tensors[path] = value.detach().cpu().contiguous()
        return {"$tensor": path}
    if isinstance(value, Mapping):
        return {key: _take_tensors(item, below(key), tensors) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_take_tensors(item, below(at), tensors) for at, item in enumerate(value)]
    return value


def _put_tensors(value: Any, tensors: Mapping[str, Tensor]) -> Any:
    if isinstance(value, list):
        return [_put_tensors(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    if "$tensor" in value:
        return tensors[value["$tensor"]]
    return {key: _put_tensors(item, tensors) for key, item in value.items()}


def _checksum(tree: str, tensors: Mapping[str, Tensor]) -> int:
    checksum = zlib.crc32(tree.encode())
    for name in sorted(tensors):
        tensor = tensors[name]
        checksum = zlib.crc32(f"{name}{tensor.dtype}{list(tensor.shape)}".encode(), checksum)
        if tensor.numel():
            checksum = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum
