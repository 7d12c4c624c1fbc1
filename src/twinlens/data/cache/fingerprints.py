"""Telling whether two sets of images are the same, wherever they lie."""

import hashlib
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import BinaryIO

import numpy as np

from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.decoded import UnreadableImage
from twinlens.data.images.parallel import map_in_threads


def checksum_of(file: BinaryIO) -> int:
    file.seek(0)
    checksum = 0
    while chunk := file.read(1 << 22):
        checksum = zlib.crc32(chunk, checksum)
    return checksum


def checksums_of(images: Sequence[ImageRef]) -> list[int]:
    def read(image: ImageRef) -> int:
        with suppress(OSError, ValueError, UnreadableImage), image.open() as file:
            return checksum_of(file)
        return 0

    return list(map_in_threads(read, images))


def fingerprint_of(images: Iterable[ImageRef], checksums: np.ndarray) -> str:
    """Of names and contents, so copying or moving the images leaves it the same."""
    contents = hashlib.sha256(checksums.astype("<u4").tobytes()).hexdigest()
    return digest([digest(image.name for image in images), contents])


def digest(texts: Iterable[str]) -> str:
    hashed = hashlib.sha256()
    for text in texts:
        hashed.update(text.encode("utf-8", "surrogatepass") + b"\0")
    return hashed.hexdigest()[:32]
