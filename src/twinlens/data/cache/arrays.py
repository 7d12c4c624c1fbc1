"""Arrays on disk, read and written by rows, so that resident memory never follows the data.

Records of differing lengths are packed, into one file for each process that wrote them.
"""

import errno
import math
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, DTypeLike

from twinlens.core.system import failures, storage
from twinlens.errors import InputError

INDEX = "index.npy"
"""(records, 3) int64: which pack, the offset in it, and the length."""
Rows = slice | Sequence[int] | np.ndarray
_open_files: weakref.WeakSet["PositionedFile"] = weakref.WeakSet()


class PositionedFile:
    """A file that threads read and write at offsets. Unlike a memory map, it keeps no pages."""

    def __init__(self, path: Path) -> None:
        self.path, self._closing = path, ExitStack()
        self.close = weakref.finalize(self, self._closing.close)
        self._file = self._closing.enter_context(path.open("rb", buffering=0))
        self._is_written = False  # until then, a read-only folder will do
        self._lock = threading.Lock()
        _open_files.add(self)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        while len(buffer):
            with self._lock:
                self._file.seek(offset)
                count = self._file.readinto(buffer) or 0
            if count == 0:
                raise InputError(f"{self.path} is cut short. Restore it, or start the run again.")
            buffer, offset = buffer[count:], offset + count

    def write(self, buffer: memoryview, offset: int) -> None:
        with failures.explained_write_errors(self.path), self._lock:
            if not self._is_written:
                self._file = self._closing.enter_context(self.path.open("r+b", buffering=0))
                self._is_written = True
            self._file.seek(offset)
            while len(buffer):
                buffer = buffer[self._file.write(buffer) :]

    def flush(self) -> None:
        """Make what was written survive a power cut."""
        if self._is_written:
            with failures.explained_write_errors(self.path):
                os.fsync(self._file.fileno())


def close_files_in(place: Path) -> None:
    """Before it is removed or renamed, which Windows refuses while a file there is open."""
    for file in list(_open_files):
        if file.path.is_relative_to(place):
            file.close()


class DiskArray(AbstractContextManager["DiskArray"]):
    """A .npy file. Threads and processes may write disjoint rows at the same time."""

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: np.dtype, start: int) -> None:
        self.path, self.shape, self.dtype = path, shape, dtype
        self._start = start
        self._row_bytes = math.prod(shape[1:]) * dtype.itemsize
        self._file = PositionedFile(path)
        self.flush, self.close = self._file.flush, self._file.close

    @classmethod
    def create(cls, path: Path, shape: Sequence[int], dtype: DTypeLike) -> "DiskArray":
        """A new array of zeros, with its space reserved."""
        shape, dtype = tuple(map(int, shape)), np.dtype(dtype)
        size = math.prod(shape) * dtype.itemsize
        with failures.explained_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            close_files_in(path)
            path.unlink(missing_ok=True)
            storage.require_free_space(
                path.parent,
                size,
                path.name,
                "Free some space, or choose an --out on a larger disk.",
            )
            try:
                with path.open("wb") as file:
                    npy.write_array_header_1_0(file, _header(shape, dtype))
                    file.flush()
                    start = file.tell()
                    _reserve(file.fileno(), start + size)
            except OSError:
                path.unlink(missing_ok=True)
                raise
        return cls(path, shape, dtype, start)

    @classmethod
    def open(cls, path: Path) -> "DiskArray":
        try:
            with path.open("rb") as file:
                if npy.read_magic(file) != (1, 0):
                    raise ValueError("it is not in .npy format 1.0")
                shape, by_columns, dtype = npy.read_array_header_1_0(file)
                start = file.tell()
            if by_columns or dtype.hasobject or not shape:
                raise ValueError("it does not hold rows of numbers")
            if path.stat().st_size < start + math.prod(shape) * dtype.itemsize:
                raise ValueError("it is cut short")
        except Exception as error:  # numpy passes on whatever parsing the header raised
            raise InputError(f"Cannot read {path} ({error}). Restore it from a copy.") from error
        return cls(path, shape, dtype, start)

    def __len__(self) -> int:
        return self.shape[0]

    def __exit__(self, *_: object) -> None:
        self.close()

    def read(self, rows: Rows) -> np.ndarray:
        """A new array of these rows. Each run of consecutive rows is one read."""
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self)))
        index = np.asarray(rows, np.int64)
        flat = index.reshape(-1)
        values = np.empty((*index.shape, *self.shape[1:]), self.dtype)
        if values.size == 0:
            return values
        if flat.min() < 0 or flat.max() >= len(self):
            raise IndexError(f"{self.path} has rows 0 to {len(self) - 1}")
        buffer, size = values.reshape(-1).view(np.uint8).data, self._row_bytes
        starts = [0, *(np.flatnonzero(np.diff(flat) != 1) + 1).tolist()]
        for first, stop in zip(starts, [*starts[1:], len(flat)], strict=True):
            offset = self._start + int(flat[first]) * size
            self._file.read_into(buffer[first * size : stop * size], offset)
        return values

    def write(self, start_row: int, values: ArrayLike) -> None:
        rows = np.ascontiguousarray(values, self.dtype)
        if rows.shape[1:] != self.shape[1:] or not 0 <= start_row <= len(self) - len(rows):
            raise ValueError(f"{rows.shape} does not fit at row {start_row} of {self.shape}")
        offset = self._start + start_row * self._row_bytes
        self._file.write(rows.reshape(-1).view(np.uint8).data, offset)

    def put(self, rows: Mapping[int, np.ndarray]) -> None:
        """Write any rows of floats. The array grows to hold them, with NaN in the gaps."""
        if (count := max(rows, default=0) + 1) > len(self):
            length, self.shape = len(self), (count, *self.shape[1:])
            self.write(length, np.full((count - length, *self.shape[1:]), np.nan, self.dtype))
            self.flush()
            # Only now the header, which NumPy pads so that the length can change in place.
            with failures.explained_write_errors(self.path), self.path.open("r+b") as file:
                npy.write_array_header_1_0(file, _header(self.shape, self.dtype))
        for row, value in rows.items():
            self.write(row, value[None])
        self.flush()


def _header(shape: tuple[int, ...], dtype: np.dtype) -> dict[str, Any]:
    return {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}


def _reserve(descriptor: int, size: int) -> None:
    os.ftruncate(descriptor, size)
    if hasattr(os, "posix_fallocate"):
        try:
            os.posix_fallocate(descriptor, 0, size)
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL, errno.ENOSYS):
                raise


class PackWriter:
    def __init__(self, folder: Path, pack: int) -> None:
        self._pack, path = pack, _pack_path(folder, pack)
        with failures.explained_write_errors(path):
            path.write_bytes(b"")
        self._file = PositionedFile(path)
        self._index = DiskArray.open(folder / INDEX)
        self._end = 0

    def write(self, start_row: int, records: list[bytes]) -> None:
        lengths = np.array([len(record) for record in records], np.int64)
        offsets = self._end + np.cumsum(lengths) - lengths
        self._file.write(memoryview(b"".join(records)), self._end)
        self._index.write(start_row, np.c_[np.full_like(lengths, self._pack), offsets, lengths])
        self._end += int(lengths.sum())

    def flush(self) -> None:
        self._file.flush()
        self._index.flush()

    def close(self) -> None:
        self._file.close()
        self._index.close()


class PackReader:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._index = DiskArray.open(folder / INDEX)
        self._packs: dict[int, PositionedFile] = {}

    def read(self, row: int, most: int = 1 << 31) -> bytes:
        pack, offset, length = self._index.read([row])[0].tolist()
        path = _pack_path(self._folder, pack)
        if not 0 <= length < 1 << 31 or offset < 0 or not (pack in self._packs or path.exists()):
            raise InputError(f"{self._folder} is damaged. Restore it from a copy.")
        if pack not in self._packs:
            self._packs.setdefault(pack, PositionedFile(path))
        record = bytearray(min(length, most))
        self._packs[pack].read_into(memoryview(record), offset)
        return bytes(record)


def add_pack(folder: Path, records: Mapping[int, bytes]) -> None:
    """Give these rows a record, in a new pack. The index grows, with empty records in its gaps."""
    with DiskArray.open(folder / INDEX) as stored:
        index = stored.read(slice(None))
    pack = int(index[:, 0].max(initial=0)) + 1
    index = np.pad(index, [(0, max(max(records) + 1 - len(index), 0)), (0, 0)])
    lengths = np.array([len(record) for record in records.values()], np.int64)
    index[list(records)] = np.c_[np.full_like(lengths, pack), lengths.cumsum() - lengths, lengths]
    close_files_in(folder)
    storage.write_bytes(_pack_path(folder, pack), b"".join(records.values()))
    storage.write_arrays(folder / INDEX, index=index)


def _pack_path(folder: Path, pack: int) -> Path:
    return folder / f"pack-{pack}.bin"
