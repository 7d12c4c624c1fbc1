"""Measurements that a later command would only repeat, kept in the user's cache folder.

A file holds a few numbers under a digest of all that they depend on. Deleting any is safe.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import platformdirs

from twinlens.core.system import storage
from twinlens.errors import TwinlensError

_FORMAT_VERSION = 1
_MOST_FILES = 500


def remembered(key: object, measure: Callable[[], Any]) -> Any:
    """`measure()`, which gives plain JSON, or what it gave for a key that prints the same."""
    if (value := recall(key)) is None:
        remember(key, value := measure())
    return value


def recall(key: object) -> Any:
    if path := _path(key):
        with suppress(TwinlensError):
            return storage.read_versioned_json(path, _FORMAT_VERSION).get("value")
    return None


def remember(key: object, value: object) -> None:
    if path := _path(key):
        with suppress(TwinlensError, OSError):  # it only saves time
            storage.write_json(path, {"format_version": _FORMAT_VERSION, "value": value})
            files = sorted(path.parent.glob("*.json"), key=os.path.getmtime)
            for oldest in files[:-_MOST_FILES]:
                oldest.unlink()


def _path(key: object) -> Path | None:
    """None if TWINLENS_CACHE is set to nothing."""
    folder = os.environ.get("TWINLENS_CACHE", platformdirs.user_cache_dir("twinlens"))
    name = hashlib.sha256(ascii((version("twinlens"), key)).encode()).hexdigest()[:32]
    return Path(folder, "twinlens-measurements", f"{name}.json").expanduser() if folder else None
