"""Zip files. Members are read by offset, so that no thread parses the directory again."""

import functools
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from twinlens.data.datasets.formats import HEAD_BYTES, format_of, has_image_suffix
from twinlens.data.datasets.shards.members import MAX_MEMBER_BYTES, Listing, Member, visible_name

_LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")
_ENCRYPTED, _SIZES_FOLLOW, _UTF8_NAME = 0x1, 0x8, 0x800
_CHUNK_BYTES = 1 << 14


class _Header(NamedTuple):
    signature: bytes
    flags: int
    method: int
    checksum: int
    stored_size: int
    size: int
    name_length: int
    extra_length: int


def list_members(path: str) -> Listing:
    listing = Listing()
    with Path(path).open("rb") as file:
        try:
            entries, whole = zipfile.ZipFile(file).infolist(), True
        except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError, struct.error):
            entries, whole = list(_entries_without_directory(file)), False
        for entry in entries:
            name = visible_name(_decoded_name(entry))
            if name is None or entry.is_dir():
                continue
            member = Member(
                "zip", name, entry.header_offset, entry.file_size, entry.compress_size, entry.CRC
            )
            if entry.flag_bits & _ENCRYPTED:
                if has_image_suffix(name):
                    listing.lost.append((name, "it is encrypted; unpack the zip file"))
            elif has_image_suffix(name) or _holds_image(file, member):
                listing.add(member)
            else:
                listing.pass_over(name)
    if not whole:
        after = f" after {listing.members[-1].name}" if listing.members else ""
        listing.damage = (
            f"the shard is damaged or cut short: everything{after} is lost; "
            f"{len(listing.members):,} images were recovered"
        )
    return listing


def read_member(path: str, member: Member) -> bytes:
    with Path(path).open("rb") as file:
        content = _read(file, member, member.size)
    if content is None:
        content = _read_rare_method(path, member)
    if zlib.crc32(content) != member.checksum:
        raise OSError("the shard is damaged here: the checksum is wrong")
    return content


def _read(file: BinaryIO, member: Member, count: int) -> bytes | None:
    """The member's first `count` bytes; None unless it is stored or deflated."""
    header = _header_at(file, member.offset)
    if header is None:
        raise OSError("the shard is damaged here: the header is missing")
    file.seek(header.name_length + header.extra_length, 1)
    if header.method == zipfile.ZIP_STORED or count == 0:
        return file.read(count)
    if header.method != zipfile.ZIP_DEFLATED:
        return None
    try:
        stored = file.read(min(member.stored_size, 2 * count + 1024))
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(stored, count)
    except zlib.error as error:
        raise OSError(f"the shard is damaged here: {error}") from error


def _read_rare_method(path: str, member: Member) -> bytes:
    try:
        archive, entries = _opened(path, Path(path).stat().st_mtime_ns)
        with archive.open(entries[member.offset]) as file:
            return file.read(member.size)
    except Exception as error:  # bz2, lzma and zipfile each have errors of their own
        raise OSError(f"it cannot be unpacked from the shard ({error})") from error


@functools.lru_cache(maxsize=2)
def _opened(path: str, _modified: int) -> tuple[zipfile.ZipFile, dict[int, zipfile.ZipInfo]]:
    archive = zipfile.ZipFile(path)
    return archive, {entry.header_offset: entry for entry in archive.infolist()}


def _header_at(file: BinaryIO, offset: int) -> _Header | None:
    if not 0 <= offset < 1 << 62:
        return None
    file.seek(offset)
    raw = file.read(_LOCAL_HEADER.size)
    if len(raw) < _LOCAL_HEADER.size or not raw.startswith(b"PK\x03\x04"):
        return None
    return _Header(*_LOCAL_HEADER.unpack(raw))


def _holds_image(file: BinaryIO, member: Member) -> bool:
    try:
        return format_of(_read(file, member, min(member.size, HEAD_BYTES)) or b"") is not None
    except OSError:
        return False


def _decoded_name(entry: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 names without saying so."""
    if entry.flag_bits & _UTF8_NAME:
        return entry.filename
    try:
        return entry.filename.encode("cp437").decode("utf-8")
    except UnicodeError:
        return entry.filename


def _entries_without_directory(file: BinaryIO) -> Iterator[zipfile.ZipInfo]:
    """Walk the members' own headers: a half-copied zip lacks the directory at its end."""
    end, offset = file.seek(0, 2), 0
    while header := _header_at(file, offset):
        encoding = "utf-8" if header.flags & _UTF8_NAME else "cp437"
        entry = zipfile.ZipInfo(file.read(header.name_length).decode(encoding, "replace") or ".")
        entry.header_offset, entry.flag_bits = offset, header.flags
        start = file.seek(header.extra_length, 1)
        sizes = header.checksum, header.stored_size, header.size
        offset = start + header.stored_size
        if header.flags & _SIZES_FOLLOW:
            if header.method != zipfile.ZIP_DEFLATED or not (measured := _inflate_to_end(file)):
                return
            sizes = measured
            file.seek(start + sizes[1])
            # The descriptor after the data has 12 to 24 bytes.
            offset = start + sizes[1] + max(file.read(28).find(b"PK\x03\x04", 12), 0)
        entry.CRC, entry.compress_size, entry.file_size = sizes
        if start + entry.compress_size > end:
            return
        yield entry


def _inflate_to_end(file: BinaryIO) -> tuple[int, int, int] | None:
    """Checksum, stored size and size of the deflate stream that starts here."""
    stream = zlib.decompressobj(-zlib.MAX_WBITS)
    checksum = stored_size = size = 0
    while not stream.eof:
        if not (chunk := file.read(_CHUNK_BYTES)) or size > MAX_MEMBER_BYTES:
            return None
        try:
            content = stream.decompress(chunk)
        except zlib.error:
            return None
        checksum = zlib.crc32(content, checksum)
        stored_size += len(chunk)
        size += len(content)
    return checksum, stored_size - len(stream.unused_data), size
