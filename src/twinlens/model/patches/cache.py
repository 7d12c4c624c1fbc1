"""Patch tokens kept in a run, so that `refit` need not compute them again.

A file is named by the pixels that it was made from, so it is never stale, and any may be deleted.
"""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np

from twinlens.core.system import storage
from twinlens.errors import TwinlensError

FORMAT_VERSION = 1
PATTERN = f"tokens-{'[0-9a-f]' * 32}.npy"
_MOST_BYTES = 2 * 10**9
_SHARE_OF_FREE_DISK = 0.25


class TokenFiles:
    def __init__(self, folder: Path, most_bytes: float) -> None:
        self._folder, self._used = folder, set[Path]()
        free = _SHARE_OF_FREE_DISK * shutil.disk_usage(folder.parent).free
        self._room = min(most_bytes, _MOST_BYTES, free)

    def path(self, maker: str, pixels: np.ndarray) -> Path:
        """`maker` tells apart the encoders, levels and number formats."""
        digest = hashlib.sha256(f"{FORMAT_VERSION} {maker} {pixels.shape}".encode())
        digest.update(pixels.tobytes())
        return self._folder / f"tokens-{digest.hexdigest()[:32]}.npy"

    def read(self, path: Path) -> np.ndarray | None:
        with suppress(OSError, ValueError, EOFError):
            tokens = np.load(path, allow_pickle=False)
            self._take(path, tokens)
            return tokens
        return None

    def write(self, path: Path, tokens: np.ndarray) -> None:
        if tokens.nbytes <= self._room:
            self._take(path, tokens)
            with suppress(TwinlensError):  # a full disk only makes the next refit slower
                storage.write_arrays(path, tokens=tokens)

    def remove_unused(self) -> None:
        for path in set(self._folder.glob(PATTERN)) - self._used:
            with suppress(OSError):
                path.unlink()

    def _take(self, path: Path, tokens: np.ndarray) -> None:
        self._room -= 0 if path in self._used else tokens.nbytes
        self._used.add(path)
