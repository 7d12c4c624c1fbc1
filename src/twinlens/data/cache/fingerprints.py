"""Knowing an image, and a set of images, by its contents, wherever it lies."""

import hashlib
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from twinlens.data.datasets.sources import ImageRef, stamp_of
from twinlens.data.images.decoded import UnreadableImage
from twinlens.data.images.parallel import map_in_threads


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
    with suppress(OSError, ValueError, UnreadableImage):
        stamp = stamp_of(Path(image.path).stat())
        if not image.contents or stamp != image.found_stamp:
            with image.open() as file:
                return replace(image, found_stamp=stamp, contents=contents_of(file))
    return image


def identified(images: Sequence[ImageRef]) -> list[ImageRef]:
    return list(map_in_threads(as_found, images))


def is_intact(image: ImageRef) -> bool:
    """Whether its file is there, and still holds this image."""
    return Path(image.path).exists() and image.agrees_with(as_found(image))


def checksums_of(images: Sequence[ImageRef]) -> list[int]:
    return [image.checksum for image in identified(images)]


def fingerprint_of(images: Iterable[ImageRef], checksums: np.ndarray) -> str:
    """Of names and contents, so copying or moving the images leaves it the same."""
    contents = hashlib.sha256(checksums.astype("<u4").tobytes()).hexdigest()
    return digest([digest(image.name for image in images), contents])


def digest(texts: Iterable[str]) -> str:
    hashed = hashlib.sha256()
    for text in texts:
        hashed.update(text.encode("utf-8", "surrogatepass") + b"\0")
    return hashed.hexdigest()[:32]
