"""Writing and reading what twinlens stores, each with its format's version."""

import json
import os
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from twinlens.core.system.failures import unreadable
from twinlens.core.system.replacing import Opener, atomic_file
from twinlens.errors import InputError

_DAMAGE = (OSError, EOFError, LookupError, TypeError, AttributeError, ValueError, RecursionError)


def write_bytes(path: Path, content: bytes, opened: Opener = atomic_file) -> None:
    with opened(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str, opened: Opener = atomic_file) -> None:
    write_bytes(path, text.encode("utf-8", errors="backslashreplace"), opened)


def write_arrays(path: Path, **arrays: Any) -> None:
    """Several in one .npz, or one in a .npy."""
    with atomic_file(path) as partial, partial.open("wb") as file:
        if len(arrays) == 1:
            np.save(file, *arrays.values())
        else:
            np.savez(file, **arrays)


def write_json(path: Path, content: Any, opened: Opener = atomic_file) -> None:
    text = json.dumps(content, indent=2, ensure_ascii=False, default=os.fspath)
    write_text(path, text + "\n", opened)


def read_versioned_json(path: Path, newest: int) -> dict[str, Any]:
    """Read a JSON object that twinlens wrote, refusing a format newer than `newest`."""
    with explained_damage(path):
        content = json.loads(path.read_text(encoding="utf-8"))
    check_format_version(content if isinstance(content, dict) else {}, newest, path)
    return content


def read_cache(path: Path) -> dict[str, np.ndarray]:
    """An .npz that only saves time, so it is empty if missing or damaged."""
    with suppress(Exception), np.load(path, allow_pickle=False) as stored:
        return dict(stored)
    return {}


@contextmanager
def explained_damage(path: Path) -> Iterator[None]:
    """For reading what twinlens wrote, which may no longer be as it was."""
    try:
        yield
    except PermissionError as error:
        raise unreadable(path, error) from error
    except (*_DAMAGE, zlib.error) as error:
        cause = (
            f"it has no {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        )
        raise InputError(f"Cannot read {path} ({cause[:200]}). Restore it from a copy.") from error


def check_format_version(content: Mapping[str, Any], newest: int, path: Path) -> None:
    version = content.get("format_version")
    if not isinstance(version, int):
        raise InputError(
            f"{path} has no whole-number format_version, so twinlens did not write it. "
            "Give a path that twinlens wrote."
        )
    if version > newest:
        raise InputError(
            f"{path} has format_version {version}, and this twinlens reads up to {newest}. "
            "Upgrade twinlens to open it."
        )


def require_free_space(folder: Path, needed_bytes: int, purpose: str, remedy: str) -> None:
    existing = next(p for p in (folder.absolute(), *folder.absolute().parents) if p.exists())
    free = shutil.disk_usage(existing).free
    if needed_bytes > free:
        raise InputError(
            f"{purpose} needs {needed_bytes / 1e9:.2f} GB in {folder}, "
            f"which has {free / 1e9:.2f} GB free. {remedy}"
        )
