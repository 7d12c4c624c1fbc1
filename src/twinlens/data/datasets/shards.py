"""Images inside tar, zip and Parquet files, listed once and then read in place, by offset."""

import bisect
import functools
import itertools
import mmap
import struct
import tarfile
import threading
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from twinlens.data.datasets.formats import (
    HEAD_BYTES,
    format_of,
    has_image_suffix,
    is_clutter,
    suffix_of,
)
from twinlens.errors import import_extra

_COMPRESSED_TAR = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
# A member is read into memory whole, so one that claims more than this is refused.
_MOST_MEMBER_BYTES = 2 << 30
_BLOCK, _TAR_MAGIC = tarfile.BLOCKSIZE, slice(257, 262)
# Flags, method, checksum, stored size, size, and the lengths of the name and the extra field.
_ZIP_HEADER = struct.Struct("<6xHH4xIIIHH")
_ZIP_START, _ZIP_SIZES = b"PK\x03\x04", b"PK\x07\x08"
_ENCRYPTED, _SIZES_FOLLOW, _UTF8_NAME = 0x1, 0x8, 0x800
_NAME_COLUMNS = ("path", "image_path", "file_name", "filename", "name")
# Parquet is read a row group at a time. Recent groups are kept, up to this many bytes.
_CACHE_BYTES = 256 << 20

_lock = threading.Lock()
_groups: OrderedDict[tuple[str, int, int], Any] = OrderedDict()


class Member(NamedTuple):
    kind: str
    """tar, zip or parquet."""
    name: str
    offset: int
    """Of the data in a tar, of the member's header in a zip; the row in a Parquet file."""
    size: int = 0
    """Bytes of the image file; 0 in Parquet, where it is not known before reading."""
    stored_size: int = 0
    checksum: int = 0


@dataclass
class Listing:
    members: list[Member] = field(default_factory=list)
    lost: list[tuple[str, str]] = field(default_factory=list)
    """Members that cannot be read, each with the reason."""
    damage: str | None = None
    """What is wrong with the shard, and which part of it is lost."""
    _copies: dict[str, int] = field(default_factory=dict)

    def consider(self, file: BinaryIO, member: Member, fault: str | None) -> None:
        """Keep a member of an archive if its name or its first bytes are an image's."""
        if (name := _visible_name(member.name)) is None:
            return
        if fault:
            if has_image_suffix(name):
                self.lost.append((name, fault))
        elif has_image_suffix(name) or _starts_as_image(file, member):
            self.add(member if name == member.name else member._replace(name=name))
        elif is_shard(name):
            self.lost.append((name, "it is an archive within an archive; unpack the outer one"))

    def add(self, member: Member) -> None:
        """A second member of the same name becomes "name#2"."""
        name = member.name
        while name in self._copies:
            self._copies[member.name] += 1
            name = f"{member.name}#{self._copies[member.name]}"
        self._copies[name] = 1
        if member.size > _MOST_MEMBER_BYTES:
            self.lost.append((name, "it is over 2 GiB, too large to read in a shard; unpack it"))
        else:
            self.members.append(member if name is member.name else member._replace(name=name))

    @property
    def after_last(self) -> str:
        return f" after {self.members[-1].name}" if self.members else ""


def is_shard(name: str) -> bool:
    return name.lower().endswith((".tar", ".zip", ".parquet", *_COMPRESSED_TAR))


def starts_as_shard(path: str) -> bool:
    with suppress(OSError), Path(path).open("rb") as file:
        head = file.read(_BLOCK)
        return head.startswith((_ZIP_START, b"PAR1")) or head[_TAR_MAGIC] == b"ustar"
    return False


def list_members(path: str, name: str) -> Listing:
    """The images in the shard at `path`. Its `name` tells the kind, since a link may hide it."""
    if name.lower().endswith(_COMPRESSED_TAR):
        return Listing(
            damage="a compressed tar cannot be read in place; decompress it to a plain .tar"
        )
    listing = Listing()
    list_into = {"tar": _list_tar, "zip": _list_zip, "parquet": _list_parquet}[suffix_of(name)]
    try:
        gaps = list_into(listing, path)
    except OSError as error:
        return Listing(damage=f"the shard cannot be opened ({error.strerror or error})")
    if gaps:
        more = f" and {len(gaps) - 3} more parts" if len(gaps) > 3 else ""
        listing.damage = (
            f"the shard is damaged or cut short: {'; '.join(gaps[:3])}{more}; "
            f"{len(listing.members):,} images were recovered"
        )
    return listing


def read_member(path: str, member: Member) -> bytes:
    """Raises OSError if the shard no longer holds the member whole."""
    if member.kind == "parquet":
        return _read_row(path, member)
    with Path(path).open("rb") as file:
        content = _read_start(file, member, member.size)
    if len(content) < member.size:
        raise OSError("the shard ends inside this image")
    return content


def _visible_name(stored: str) -> str | None:
    """A member's name with "/" and no leading "./", or None if it is hidden or clutter."""
    parts = [part for part in stored.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    return None if not parts or any(map(is_clutter, parts)) else "/".join(parts)


def _read_start(file: BinaryIO, member: Member, count: int) -> bytes:
    """Not through ZipFile, for which each process would parse the whole directory again."""
    try:
        file.seek(member.offset)
        if member.kind == "tar":
            return file.read(count)
        entry = zipfile.ZipInfo(member.name)
        entry.file_size, entry.compress_size = member.size, member.stored_size
        entry.CRC = member.checksum
        _, entry.compress_type, *_, name, extra = _ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))
        file.seek(name + extra, 1)
        return zipfile.ZipExtFile(file, "r", entry).read(count)
    except Exception as error:  # zlib, bz2, lzma and zipfile each have errors of their own
        raise OSError(f"it cannot be unpacked from the shard ({error})") from error


def _starts_as_image(file: BinaryIO, member: Member) -> bool:
    with suppress(OSError):
        return format_of(_read_start(file, member, min(member.size, HEAD_BYTES))) is not None
    return False


def _list_tar(listing: Listing, path: str) -> list[str]:
    """After a damaged header, it picks up at the next good one. Returns what is lost."""
    gaps, size, start = [], Path(path).stat().st_size, 0
    with Path(path).open("rb") as file:
        while True:
            stop = min(_list_tar_from(file, start, size, listing), size)
            file.seek(stop)
            is_closed = file.read(_BLOCK) == bytes(_BLOCK)
            for start in range(stop + _BLOCK, size, _BLOCK):
                if file.read(_BLOCK)[_TAR_MAGIC] == b"ustar":
                    if not _joins_two_tars(file, stop, start):
                        gaps.append(f"bytes {stop:,} to {start:,}{listing.after_last} are lost")
                    break
            else:
                rest = f"everything{listing.after_last} (from byte {stop:,}) is lost"
                return gaps if is_closed else [*gaps, rest]


def _list_tar_from(file: BinaryIO, start: int, size: int, listing: Listing) -> int:
    """Add the members from byte `start` on. Returns where the good headers end."""
    stop = file.seek(start)
    damage = (tarfile.TarError, ValueError, OverflowError, MemoryError, RecursionError, IndexError)
    with suppress(*damage):
        archive = tarfile.TarFile(fileobj=file, encoding="utf-8")
        while (entry := archive.next()) is not None and entry.size >= 0 and archive.offset > stop:
            stop, fault = archive.offset, None
            archive.members.clear()  # type: ignore[attr-defined]  # or it keeps every header
            if not entry.isreg() or entry.issparse():
                fault = "it is a link or a sparse file in the shard"
            elif entry.offset_data + entry.size > size:
                fault = "the shard ends inside this image"
            if not entry.isdir():
                member = Member("tar", entry.name, entry.offset_data, entry.size)
                listing.consider(file, member, fault)
    return stop


def _joins_two_tars(file: BinaryIO, start: int, stop: int) -> bool:
    """Whether the bytes are an archive's closing zeros, which fill up a record."""
    file.seek(start)
    return (
        stop % tarfile.RECORDSIZE == 0
        and 2 * _BLOCK <= stop - start <= tarfile.RECORDSIZE + _BLOCK
        and not any(file.read(stop - start))
    )


def _list_zip(listing: Listing, path: str) -> list[str]:
    with Path(path).open("rb") as file:
        try:
            entries, is_whole = zipfile.ZipFile(file).infolist(), True
        except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError, struct.error):
            entries, is_whole = list(_entries_without_directory(file)), False
        for entry in entries:
            name = entry.filename
            if not entry.flag_bits & _UTF8_NAME:  # macOS and Linux write UTF-8 without saying so
                with suppress(UnicodeError):
                    name = name.encode("cp437").decode("utf-8")
            sizes = entry.file_size, entry.compress_size, entry.CRC
            fault = "it is encrypted; unpack the zip file" if entry.flag_bits & _ENCRYPTED else None
            if not name.endswith("/"):
                listing.consider(file, Member("zip", name, entry.header_offset, *sizes), fault)
    return [] if is_whole else [f"everything{listing.after_last} is lost"]


def _entries_without_directory(file: BinaryIO) -> Iterator[zipfile.ZipInfo]:
    """Walk the members' own headers: a half-copied zip lacks the directory at its end."""
    with (
        suppress(ValueError, struct.error),  # the file is empty, or ends here
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        at = 0
        while content[at : at + 4] == _ZIP_START:
            flags, _, checksum, stored, size, length, extra = _ZIP_HEADER.unpack_from(content, at)
            name = content[at + _ZIP_HEADER.size : at + _ZIP_HEADER.size + length]
            start = at + _ZIP_HEADER.size + length + extra
            entry = zipfile.ZipInfo(name.decode("utf-8" if flags & _UTF8_NAME else "cp437"))
            entry.header_offset, entry.flag_bits, at = at, flags, start + stored
            if flags & _SIZES_FOLLOW:  # in the first record that states its own distance
                at, stored = start - 1, -2
                while stored != at - start:
                    if (at := content.find(_ZIP_SIZES, at + 1)) < 0:
                        return
                    checksum, stored, size, zip64_size = struct.unpack_from("<4x4I", content, at)
                size = size or zip64_size  # which has 8 bytes for each
                at = content.find(_ZIP_START, at)
            if start + stored > len(content):
                return
            entry.CRC, entry.compress_size, entry.file_size = checksum, stored, size
            yield entry


class _Parquet(NamedTuple):
    file: Any
    image_column: str | None
    name_column: str | None
    first_rows: list[int]  # of each row group


def _list_parquet(listing: Listing, path: str) -> list[str]:
    arrow = import_extra("pyarrow", "parquet", f"Reading {path}")
    errors, gaps = (arrow.ArrowException, OSError, ValueError, MemoryError), []
    with _lock:
        try:
            shard = _opened_parquet(path, Path(path).stat().st_ctime_ns)
        except errors as error:
            return [f"all of it is lost ({error})"]
        if shard.image_column is None:
            return []
        for group, (first, stop) in enumerate(itertools.pairwise(shard.first_rows)):
            try:
                names = [None] * (stop - first)
                if shard.name_column:
                    names = _column(shard.file, group, shard.name_column).to_pylist()
            except errors:
                gaps.append(f"rows {first:,} to {stop - 1:,} are lost")
                continue
            for row, stored in enumerate(names, first):
                listing.add(Member("parquet", _visible_name(stored or "") or f"{row:06d}", row))
    return gaps


def _read_row(path: str, member: Member) -> bytes:
    arrow = import_extra("pyarrow", "parquet", f"Reading {path}")
    changed = Path(path).stat().st_ctime_ns
    try:
        with _lock:
            shard = _opened_parquet(path, changed)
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
def _opened_parquet(path: str, _changed: int) -> _Parquet:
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
    return _Parquet(file, image, name, [0, *itertools.accumulate(sizes)])


def _column(file: Any, group: int, column: str) -> Any:
    return file.read_row_group(group, columns=[column], use_threads=False).flatten().column(0)


def _holds_images(file: Any, column: str) -> bool:
    if file.num_row_groups == 0:
        return False
    values = _column(file, 0, column)[:16].to_pylist()
    return any(isinstance(value, bytes) and format_of(value[:HEAD_BYTES]) for value in values)
