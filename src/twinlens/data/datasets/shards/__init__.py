"""Images inside tar, zip and Parquet files, listed and read in place."""

from pathlib import Path

from twinlens.data.datasets.formats import suffix_of
from twinlens.data.datasets.shards import parquet, tar, zip
from twinlens.data.datasets.shards.members import COMPRESSED_TAR, Listing, Member

__all__ = ["Listing", "Member", "is_shard", "list_members", "read_member", "starts_as_shard"]

_READERS = {"tar": tar, "zip": zip, "parquet": parquet}


def is_shard(name: str) -> bool:
    return suffix_of(name) in _READERS or name.lower().endswith(COMPRESSED_TAR)


def starts_as_shard(path: str) -> bool:
    try:
        with Path(path).open("rb") as file:
            head = file.read(262)
    except OSError:
        return False
    return head.startswith((b"PK\x03\x04", b"PAR1")) or head.endswith(b"ustar")


def list_members(path: str, name: str) -> Listing:
    """The images in the shard at `path`. Its `name` tells the kind, since a link may hide it."""
    if suffix_of(name) not in _READERS:
        return Listing(
            damage="a compressed tar cannot be read in place; decompress it to a plain .tar"
        )
    try:
        return _READERS[suffix_of(name)].list_members(path)
    except OSError as error:
        return Listing(damage=f"the shard cannot be opened ({error.strerror or error})")


def read_member(path: str, member: Member) -> bytes:
    """Raises OSError if the shard no longer holds the member whole."""
    return _READERS[member.kind].read_member(path, member)
