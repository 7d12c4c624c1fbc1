"""Plain tar files, as WebDataset writes them."""

import tarfile
from pathlib import Path
from typing import BinaryIO

from twinlens.data.datasets.formats import HEAD_BYTES, format_of, has_image_suffix
from twinlens.data.datasets.shards.members import Listing, Member, visible_name

_BLOCK = tarfile.BLOCKSIZE
_MAGIC, _MAGIC_OFFSET = b"ustar", 257
_SEARCH_BYTES = 2048 * _BLOCK


def list_members(path: str) -> Listing:
    """List a tar, picking up again at the next good header after a damaged one."""
    listing, gaps = Listing(), []
    size = Path(path).stat().st_size
    with Path(path).open("rb") as file:
        start: int | None = 0
        while start is not None:
            stop = _list_from(file, start, size, listing)
            file.seek(min(stop, size))
            closed = file.read(_BLOCK) == bytes(_BLOCK)
            start = _next_header(file, stop + _BLOCK) if stop < size else None
            after = f" after {listing.members[-1].name}" if listing.members else ""
            if start is None and not closed:
                gaps.append(f"everything{after} (from byte {min(stop, size):,}) is lost")
            # Tars joined end to end have only zeros between them.
            elif start is not None and not _only_zeros(file, stop, start):
                gaps.append(f"bytes {stop:,} to {start:,}{after} are lost")
    if gaps:
        more = f" and {len(gaps) - 3} more parts" if len(gaps) > 3 else ""
        listing.damage = (
            f"the shard is damaged or cut short: {'; '.join(gaps[:3])}{more}; "
            f"{len(listing.members):,} images were recovered"
        )
    return listing


def read_member(path: str, member: Member) -> bytes:
    with Path(path).open("rb") as file:
        file.seek(member.offset)
        content = file.read(member.size)
    if len(content) < member.size:
        raise OSError("the shard ends inside this image")
    return content


def _list_from(file: BinaryIO, start: int, size: int, listing: Listing) -> int:
    """Add the members from byte `start` on. Returns where the good headers end."""
    stop = start
    file.seek(start)
    try:
        archive = tarfile.TarFile(fileobj=file, encoding="utf-8")
        while (entry := archive.next()) is not None and entry.size >= 0 and archive.offset > stop:
            stop = archive.offset
            archive.members.clear()  # type: ignore[attr-defined]  # or it keeps every header
            name = visible_name(entry.name)
            if name is None or entry.isdir():
                continue
            if not entry.isreg() or entry.issparse():
                if has_image_suffix(name):
                    listing.lost.append((name, "it is a link or a sparse file in the shard"))
            elif entry.offset_data + entry.size > size:
                if has_image_suffix(name):
                    listing.lost.append((name, "the shard ends inside this image"))
            elif has_image_suffix(name) or _holds_image(file, entry):
                listing.add(Member("tar", name, entry.offset_data, entry.size))
            else:
                listing.pass_over(name)
    except (tarfile.TarError, ValueError, OverflowError, MemoryError, RecursionError, IndexError):
        pass  # The caller sees that the archive does not close at `stop`.
    return stop


def _holds_image(file: BinaryIO, entry: tarfile.TarInfo) -> bool:
    file.seek(entry.offset_data)
    return format_of(file.read(min(entry.size, HEAD_BYTES))) is not None


def _next_header(file: BinaryIO, start: int) -> int | None:
    file.seek(start)
    while chunk := file.read(_SEARCH_BYTES):
        at = chunk.find(_MAGIC)
        while at >= 0:
            if at % _BLOCK == _MAGIC_OFFSET:
                return start + at - _MAGIC_OFFSET
            at = chunk.find(_MAGIC, at + 1)
        start += len(chunk)
    return None


def _only_zeros(file: BinaryIO, start: int, stop: int) -> bool:
    """Whether the bytes are an archive's closing zeros, which fill up a record."""
    file.seek(start)
    return (
        stop % tarfile.RECORDSIZE == 0
        and 2 * _BLOCK <= stop - start <= tarfile.RECORDSIZE + _BLOCK
        and not any(file.read(stop - start))
    )
