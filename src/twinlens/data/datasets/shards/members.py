"""What the shard readers share: a member's address, and the list of a shard's members."""

from dataclasses import dataclass, field
from typing import NamedTuple

from twinlens.data.datasets.formats import is_clutter

# A member is read into memory whole, so one that claims more than this is refused.
MAX_MEMBER_BYTES = 2 << 30
COMPRESSED_TAR = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".parquet", *COMPRESSED_TAR)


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

    def pass_over(self, name: str) -> None:
        """A member that is no image. Images in an archive within the shard would go unseen."""
        if name.lower().endswith(_ARCHIVE_SUFFIXES):
            self.lost.append((name, "it is an archive within an archive; unpack the outer one"))

    def add(self, member: Member) -> None:
        """Keep a member. A second one of the same name becomes "name#2"."""
        name = member.name
        while name in self._copies:
            self._copies[member.name] += 1
            name = f"{member.name}#{self._copies[member.name]}"
        self._copies[name] = 1
        if member.size > MAX_MEMBER_BYTES:
            self.lost.append((name, "it is over 2 GiB, too large to read in a shard; unpack it"))
        else:
            self.members.append(member if name is member.name else member._replace(name=name))


def visible_name(stored: str) -> str | None:
    """A member's name with "/" and no leading "./", or None if it is hidden or clutter."""
    parts = [part for part in stored.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    return None if not parts or any(map(is_clutter, parts)) else "/".join(parts)
