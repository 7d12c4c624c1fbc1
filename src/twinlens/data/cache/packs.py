"""Records of differing lengths, packed into one file for each process that wrote them."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from twinlens.core.system import failures, storage
from twinlens.data.cache.arrays import DiskArray, PositionedFile, close_files_in
from twinlens.errors import InputError

INDEX = "index.npy"
"""(records, 3) int64: which pack, the offset in it, and the length."""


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

    def read(self, row: int) -> bytes:
        pack, offset, length = self._index.read([row])[0].tolist()
        path = _pack_path(self._folder, pack)
        if not 0 <= length < 1 << 31 or offset < 0 or not (pack in self._packs or path.exists()):
            raise InputError(f"{self._folder} is damaged. Restore it from a copy.")
        if pack not in self._packs:
            self._packs.setdefault(pack, PositionedFile(path))
        record = bytearray(length)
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
