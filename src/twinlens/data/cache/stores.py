"""What the cache keeps of each decoded image: a square, the whole image, or a thumbnail."""

import io
import math
import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import storage
from twinlens.data.cache.arrays import INDEX, DiskArray, PackReader, PackWriter, Rows
from twinlens.data.datasets.sources import ImageRef, Skipped, contents_of
from twinlens.data.images import decoders
from twinlens.data.images.decoders import Decoded, UnreadableImage
from twinlens.data.images.preprocessing import (
    Preprocessing,
    load_shown,
    resized,
    scaled,
    skipping,
    within,
)
from twinlens.data.images.reading import Source, named_errors

THUMBNAIL_SIDE = 96
THUMBNAIL_BYTES = 4000  # typically
_THUMBNAILS, _FORMAT_VERSION = "thumbnails.json", 1
PIXELS = "pixels.npy"
THUMBNAIL_FILES = re.compile(r"(thumbnails|manifest)\.json|index\.npy|pack-\d+\.bin")
_SHAPE = struct.Struct("<II")
# A panorama is squeezed to this aspect, since one such image sets the size of its whole batch.
_LONGEST_ASPECT = 3
_OWN_THUMBNAIL_BYTES = 6000


@dataclass(frozen=True)
class Store(ABC):
    """Records of any length, in packs, unless a subclass says otherwise."""

    folder: Path
    preprocessing: Preprocessing

    def shrink(self, width: int, height: int) -> float:
        return self.preprocessing.shrink(width, height)

    def create(self, count: int) -> None:
        DiskArray.create(self.folder / INDEX, (count, 3), np.int64).close()

    def writer(self, rank: int) -> "PackWriter | _SquareWriter":
        return PackWriter(self.folder, rank)

    @abstractmethod
    def bytes_per_image(self) -> int: ...

    @abstractmethod
    def encode(self, image: Image.Image, decoded: Decoded, file: BinaryIO) -> bytes: ...


class SquareStore(Store):
    def bytes_per_image(self) -> int:
        return 3 * self.preprocessing.size**2

    def create(self, count: int) -> None:
        size = self.preprocessing.size
        DiskArray.create(self.folder / PIXELS, (count, size, size, 3), np.uint8).close()

    def writer(self, rank: int) -> "_SquareWriter":
        return _SquareWriter(DiskArray.open(self.folder / PIXELS))

    def encode(self, image: Image.Image, decoded: Decoded, file: BinaryIO) -> bytes:
        return self.preprocessing.apply(image).tobytes()


class _SquareWriter:
    def __init__(self, array: DiskArray) -> None:
        self._array, self._blank = array, bytes(3 * array.shape[1] ** 2)
        self.flush, self.close = array.flush, array.close

    def write(self, start_row: int, records: list[bytes]) -> None:
        joined = np.frombuffer(b"".join(record or self._blank for record in records), np.uint8)
        self._array.write(start_row, joined.reshape(-1, *self._array.shape[1:]))


@dataclass(frozen=True)
class WholeStore(Store):
    """The preprocessing's size is the short side."""

    typical_size: tuple[int, int]

    def bytes_per_image(self) -> int:
        return 3 * math.prod(self._kept_size(self.typical_size))

    def encode(self, image: Image.Image, decoded: Decoded, file: BinaryIO) -> bytes:
        kept = resized(image, self._kept_size(decoded.upright_size))
        return _SHAPE.pack(kept.height, kept.width) + kept.tobytes()

    def _kept_size(self, size: tuple[int, int]) -> tuple[int, int]:
        width, height = scaled(size, min(self.preprocessing.size / min(size), 1))
        longest = _LONGEST_ASPECT * self.preprocessing.size
        return min(width, longest), min(height, longest)


class ThumbnailStore(Store):
    def shrink(self, width: int, height: int) -> float:
        return max(width, height) / THUMBNAIL_SIDE

    def bytes_per_image(self) -> int:
        return THUMBNAIL_BYTES

    def encode(self, image: Image.Image, decoded: Decoded, file: BinaryIO) -> bytes:
        # A small JPEG is its own thumbnail, unless it has metadata that a browser would apply
        # or that a shared report should not carry.
        if (
            decoded.format == "JPEG"
            and image is decoded.content
            and max(decoded.size) <= THUMBNAIL_SIDE
            and all(key.startswith(("jfif", "dpi", "progress")) for key in map(str, image.info))
            and isinstance(file, io.BytesIO)
            and len(own := file.getvalue()) <= _OWN_THUMBNAIL_BYTES
        ):
            return own
        return encode_thumbnail(image)


class Encoded(NamedTuple):
    facts: list[int]  # the file's contents in three parts, and its upright width and height
    records: list[bytes]  # one for each store
    more_pages: bool = False


def encode_for(
    stores: Sequence[Store], shown: Preprocessing, max_pixels: int, images: list[ImageRef]
) -> list[Encoded | Skipped]:
    """From one decoding of each image."""

    def shrink(width: int, height: int) -> float:
        return min(store.shrink(width, height) for store in stores)

    def encode(image: ImageRef) -> Encoded | Skipped:
        try:
            with named_errors(image), image.open() as file:
                decoded = decoders.decode(file, max_pixels, shrink, shown.bands)
                picture = shown.render(decoded)
                records = [store.encode(picture, decoded, file) for store in stores]
                contents = struct.unpack(">3I", bytes.fromhex(contents_of(file)))
                return Encoded([*contents, *decoded.upright_size], records, decoded.more_pages)
        except UnreadableImage as error:
            return Skipped(image.name, error.reason)

    return [*map(encode, images)]


@dataclass(frozen=True)
class PixelCache:
    stored_rows: np.ndarray  # that hold the readable images, in their order
    array: DiskArray

    def __len__(self) -> int:
        return len(self.stored_rows)

    def read(self, rows: Rows) -> np.ndarray:
        """(n, size, size, 3) uint8."""
        return self.array.read(self.stored_rows[rows])


@dataclass(frozen=True)
class WholeCache:
    stored_rows: np.ndarray
    records: PackReader

    def __len__(self) -> int:
        return len(self.stored_rows)

    def images(self, rows: Rows) -> list[np.ndarray]:
        """Each (h, w, 3) uint8."""
        records = map(self.records.read, self.stored_rows[rows].tolist())
        return [
            np.frombuffer(each, np.uint8, offset=_SHAPE.size).reshape(*_SHAPE.unpack_from(each), 3)
            for each in records
        ]

    def sizes(self) -> np.ndarray:
        """(n, 2): every image's height and width, without reading its pixels."""
        heads = (self.records.read(row, _SHAPE.size) for row in self.stored_rows.tolist())
        return np.array([*map(_SHAPE.unpack, heads)], np.int64)

    def read(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The images as one array, and their sizes."""
        images = self.images(rows)
        return padded(images), sizes_of(images)


def sizes_of(images: Sequence[np.ndarray]) -> np.ndarray:
    """(n, 2): heights and widths."""
    return np.array([image.shape[:2] for image in images], np.int64).reshape(-1, 2)


def padded(images: Sequence[np.ndarray], size: tuple[int, int] | None = None) -> np.ndarray:
    """(n, H, W, 3) uint8, with zeros below and to the right. By default, as few as will do."""
    height, width = size or sizes_of(images).max(axis=0, initial=0)
    pixels = np.zeros((len(images), height, width, 3), np.uint8)
    for row, image in zip(pixels, images, strict=True):
        row[: image.shape[0], : image.shape[1]] = image
    return pixels


def seal_thumbnails(folder: Path, rows: np.ndarray) -> None:
    """They are opened without the cache, so their index is put in the images' order."""
    storage.write_arrays(folder / INDEX, index=np.load(folder / INDEX)[rows])
    storage.write_json(folder / _THUMBNAILS, {"format_version": _FORMAT_VERSION})


def open_thumbnails(folder: Path) -> PackReader:
    """Row i is the JPEG of the image with that id."""
    storage.read_versioned_json(folder / _THUMBNAILS, _FORMAT_VERSION)
    return PackReader(folder)


def thumbnails_of(
    way: Preprocessing, reading: ReadingSettings, images: list[ImageRef]
) -> list[tuple[bytes, tuple[int, int]] | Skipped]:
    """Each with its image's upright size."""

    def look(image: Source) -> tuple[bytes, tuple[int, int]]:
        shown, size = load_shown(image, way, reading, way.shrink)
        return encode_thumbnail(shown), size

    return [*map(skipping(look, reading), images)]


def encode_thumbnail(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    within(image, THUMBNAIL_SIDE).save(buffer, "JPEG", quality=85, comment=b"")
    return buffer.getvalue()
