"""An image: where its bytes are, in a file or a shard, and the digest that it is known by."""

import hashlib
import io
import os
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from twinlens.data.datasets import shards
from twinlens.data.datasets.shards import Member
from twinlens.data.images.parallel import map_in_threads
from twinlens.errors import InputError

# Smaller files are fetched in one read, which is what a network mount is good at.
_READ_WHOLE_BYTES = 32 << 20
CHECKSUM_DIGITS = 8


@dataclass(frozen=True, slots=True)
class ImageRef:
    name: str
    """Relative to IMAGES, with "/". In a shard: "shard.tar/member.jpg"."""
    path: str
    """The file or shard: absolute, with links resolved."""
    member: Member | None = None
    found_stamp: str = ""
    """The file's stamp when it was found."""
    contents: str = ""
    """The digest of its bytes once they have been read, or as much of its start as is known."""

    @property
    def place(self) -> str:
        """The file's identity, whatever IMAGES was."""
        return self.path if self.member is None else f"{self.path}/{self.member.name}"

    @property
    def key(self) -> str:
        """The image's identity: copies have the same, and a file that has changed another."""
        return self.contents or self.place

    @property
    def checksum(self) -> int:
        """The CRC-32, or 0 if it is unknown."""
        return int(self.contents[:CHECKSUM_DIGITS] or "0", 16)

    def agrees_with(self, other: "ImageRef") -> bool:
        """Whether their contents are the same, as far as they are known."""
        if not (self.contents and other.contents):  # a stamp begins with the file's size
            return len({each.found_stamp.partition("-")[0] for each in (self, other)} - {""}) < 2
        return self.contents.startswith(other.contents) or other.contents.startswith(self.contents)

    @property
    def stamp(self) -> str:
        """Text that differs between two searches if the file changed between them."""
        return self.found_stamp or stamp_of(Path(self.path).stat())

    def to_json(self) -> list[Any]:
        return [self.name, self.path, self.member, self.found_stamp, self.contents]

    @classmethod
    def from_json(cls, content: list[Any]) -> "ImageRef":
        name, path, member, stamp, contents = content
        return cls(name, path, Member(*member) if member else None, stamp, contents)

    def read_bytes(self) -> bytes:
        if self.member is not None:
            return shards.read_member(self.path, self.member)
        return Path(self.path).read_bytes()

    def open(self) -> BinaryIO:
        return open_file(self.path) if self.member is None else io.BytesIO(self.read_bytes())


@dataclass(frozen=True)
class Skipped:
    name: str
    reason: str

    def like_all_others(self) -> InputError:
        remedy = "twinlens inspect lists the reason for each."
        return InputError(f"None of the images can be read. {self.name}: {self.reason}. {remedy}")

    def refusal(self) -> InputError:
        """The error that --strict makes of it."""
        return InputError(
            f"Cannot read {self.name}: {self.reason}. "
            "Repair or remove it, or leave out --strict to skip it."
        )


@dataclass(frozen=True)
class ImageSet:
    root: Path
    images: list[ImageRef]
    """Sorted by name."""
    skipped: list[Skipped] = field(default_factory=list)
    """What is known to be lost before any decoding: dead links, damaged shards."""


def storage_position(image: ImageRef) -> tuple[str, int]:
    """Sorting by this reads each shard from its start to its end."""
    return image.path, image.member.offset if image.member else 0


def stamp_of(status: os.stat_result) -> str:
    # The change time catches a file replaced by a tool that restores the modification time.
    return f"{status.st_size:x}-{status.st_mtime_ns:x}-{status.st_ctime_ns:x}"


def open_file(path: str) -> BinaryIO:
    file = open(path, "rb", buffering=0)  # noqa: PTH123, SIM115 - no Path object per image
    if os.fstat(file.fileno()).st_size > _READ_WHOLE_BYTES:
        return io.BufferedReader(file)
    with file:
        return io.BytesIO(file.readall())


def gone_among(images: Sequence[ImageRef]) -> list[ImageRef]:
    """Those whose files are no longer there, each once."""
    paths = {path for path in {image.path for image in images} if not Path(path).exists()}
    return list({image.place: image for image in images if image.path in paths}.values())


def contents_of(file: BinaryIO) -> str:
    """24 hex digits: the CRC-32, which a set's fingerprint uses, and 64 bits of the SHA-256."""
    file.seek(0)
    checksum, hashed = 0, hashlib.sha256()
    while chunk := file.read(1 << 22):
        checksum = zlib.crc32(chunk, checksum)
        hashed.update(chunk)
    return f"{checksum:08x}{hashed.hexdigest()[:16]}"


def as_found(image: ImageRef) -> ImageRef:
    """With what its file holds now. One that cannot be opened stays as it is."""
    with suppress(OSError, ValueError):
        stamp = stamp_of(Path(image.path).stat())
        if not image.contents or stamp != image.found_stamp:
            with image.open() as file:
                return replace(image, found_stamp=stamp, contents=contents_of(file))
    return image


def identified(images: Sequence[ImageRef]) -> list[ImageRef]:
    return list(map_in_threads(as_found, images))


def is_intact(image: ImageRef) -> bool:
    """Whether its file is there, and still holds this image."""
    if not (path := Path(image.path)).exists():
        return False
    now = as_found(image)
    return now.found_stamp == stamp_of(path.stat()) and now.agrees_with(image)


def fingerprint_of(images: Iterable[ImageRef], checksums: np.ndarray) -> str:
    """Of names and contents, so copying or moving the images leaves it the same."""
    contents = hashlib.sha256(checksums.astype("<u4").tobytes()).hexdigest()
    return digest([digest(image.name for image in images), contents])


def digest(texts: Iterable[str]) -> str:
    hashed = hashlib.sha256()
    for text in texts:
        hashed.update(text.encode("utf-8", "surrogatepass") + b"\0")
    return hashed.hexdigest()[:32]
