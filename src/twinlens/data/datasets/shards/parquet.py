"""Parquet files with an image column, as Hugging Face data sets have it."""

import bisect
import functools
import itertools
import threading
from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple

from twinlens.data.datasets.formats import HEAD_BYTES, format_of
from twinlens.data.datasets.shards.members import Listing, Member, visible_name
from twinlens.errors import import_extra

# Parquet is read a row group at a time. Recent groups are kept, up to this many bytes.
_CACHE_BYTES = 256 << 20
_NAME_COLUMNS = ("path", "image_path", "file_name", "filename", "name")

_lock = threading.Lock()
_groups: OrderedDict[tuple[str, int, int], Any] = OrderedDict()


class _Shard(NamedTuple):
    file: Any
    image_column: str | None
    name_column: str | None
    first_rows: list[int]
    """Of each row group."""


def list_members(path: str) -> Listing:
    arrow = import_extra("pyarrow", "parquet", f"Reading {path}")
    errors = (arrow.ArrowException, OSError, ValueError)
    listing = Listing()
    with _lock:
        try:
            shard = _opened(path, Path(path).stat().st_ctime_ns)
        except errors as error:
            return Listing(damage=f"the shard is damaged or cut short: all of it is lost ({error})")
        if shard.image_column is None:
            return listing
        lost = []
        for group, (first, stop) in enumerate(itertools.pairwise(shard.first_rows)):
            try:
                names = [None] * (stop - first)
                if shard.name_column:
                    names = _column(shard.file, group, shard.name_column).to_pylist()
            except (*errors, MemoryError):
                lost.append(f"rows {first:,} to {stop - 1:,}")
                continue
            for row, stored in enumerate(names, first):
                name = visible_name(stored) if isinstance(stored, str) else None
                listing.add(Member("parquet", name or f"{row:06d}", row))
    if lost:
        listing.damage = f"the shard is damaged: {', '.join(lost)} are lost"
    return listing


def read_member(path: str, member: Member) -> bytes:
    arrow = import_extra("pyarrow", "parquet", f"Reading {path}")
    changed = Path(path).stat().st_ctime_ns
    try:
        with _lock:
            shard = _opened(path, changed)
            group = bisect.bisect_right(shard.first_rows, member.offset) - 1
            key = (path, changed, group)
            if key not in _groups:
                _groups[key] = _column(shard.file, group, shard.image_column or "")
                while len(_groups) > 2 and sum(g.nbytes for g in _groups.values()) > _CACHE_BYTES:
                    _groups.popitem(last=False)
            _groups.move_to_end(key)
            content = _groups[key][member.offset - shard.first_rows[group]].as_py()
    except (arrow.ArrowException, OSError, ValueError, IndexError) as error:
        raise OSError(f"the shard is damaged here: {str(error).strip()}") from error
    if content is None:
        raise OSError("its row in the shard holds no image bytes")
    return content


@functools.lru_cache(maxsize=4)
def _opened(path: str, _changed: int) -> _Shard:
    parquet = import_extra("pyarrow.parquet", "parquet", f"Reading {path}")
    file = parquet.ParquetFile(path, page_checksum_verification=True)
    leaves = [file.schema.column(i) for i in range(len(file.schema))]
    flat = [leaf for leaf in leaves if leaf.max_repetition_level == 0]
    byte_arrays = [leaf for leaf in flat if leaf.physical_type == "BYTE_ARRAY"]
    texts = [leaf.path for leaf in byte_arrays if leaf.logical_type.type == "STRING"]
    binaries = [leaf.path for leaf in byte_arrays if leaf.path not in texts]
    named = [column for column in binaries if column.split(".")[0] in ("image", "img")]
    image = next(itertools.chain(named, (c for c in binaries if _holds_images(file, c))), None)
    beside = f"{image}".removesuffix(".bytes") + ".path"
    name = next((column for column in (beside, *_NAME_COLUMNS) if column in texts), None)
    sizes = (file.metadata.row_group(i).num_rows for i in range(file.num_row_groups))
    return _Shard(file, image, name, [0, *itertools.accumulate(sizes)])


def _column(file: Any, group: int, column: str) -> Any:
    return file.read_row_group(group, columns=[column], use_threads=False).flatten().column(0)


def _holds_images(file: Any, column: str) -> bool:
    if file.num_row_groups == 0:
        return False
    values = _column(file, 0, column)[:16].to_pylist()
    return any(isinstance(value, bytes) and format_of(value[:HEAD_BYTES]) for value in values)
