"""A file's bytes to stored pixels, with the decoder that its content calls for."""

import importlib.util
import io
import logging
import os
import struct
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile

from twinlens.core.settings.values import PixelArea
from twinlens.data.datasets import formats
from twinlens.errors import InputError

MOST_BANDS = 32  # an axis that is longer may as well be the height or the width

Shrink = Callable[[int, int], float]
"""From an image's width and height to the factor by which the caller will at least shrink it."""

_ORIENTATION_TAG = 274
_ZEROS, _END_OF_JPEG = bytes(16), b"\xff\xd9"
_ANIMATED_FORMATS = ("PNG", "GIF", "WebP", "AVIF")
_HEIC_MODULES = ("pillow_heif", "pi_heif")  # the same decoder, with and without an encoder
_PILLOW_PLUGINS = {"WebP": "WebP", "JPEG 2000": "Jpeg2K", "PNM": "Ppm"}  # the rest are as "Jpeg"
_PNG_SIGNATURE_BYTES, _PNG_CHUNK = 8, struct.Struct(">I4s")
_PILLOW_LIMIT = threading.Lock()
_PNG_METADATA = (b"iCCP", b"tEXt", b"zTXt", b"iTXt")

# A damaged file is reported once, in skipped.csv, and not also by logging's last resort.
for _library in ("tifffile", "imagecodecs", "PIL"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


class UnreadableImage(InputError):
    """One image cannot be used. `reason` is the clause that skipped.csv shows."""

    def __init__(self, reason: str, name: str = "the image") -> None:
        super().__init__(f"Cannot read {name}: {reason}.")
        self.reason, self.name = reason, name

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (self.reason, self.name)


class BandsNeeded(UnreadableImage):
    """The image is sound, but --bands must say what to show of it."""


@dataclass
class Samples:
    """Stored values that Pillow cannot hold: more than 8 bits, or bands that are not colours."""

    values: np.ndarray
    """(height, width, bands)."""
    has_alpha: bool = False
    """Whether the last band is opacity."""
    premultiplied: bool = False
    no_data: float | None = None
    white_is_zero: bool = False

    def __post_init__(self) -> None:
        if self.values.size == 0:  # as tifffile gives them for a bit depth that it does not know
            raise UnreadableImage("it has no pixels of a type that can be read")


@dataclass
class Decoded:
    content: Image.Image | Samples
    format: str
    size: tuple[int, int]
    """Width and height as stored, before any turn or reduced-size decoding."""
    bits: int = 8
    orientation: int = 1
    """The EXIF orientation still to be applied."""
    more_pages: bool = False
    pixel: PixelArea | None = None
    """As the file states it."""

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.size[1], self.size[0]) if self.orientation >= 5 else self.size


def require_pixels_within(width: int, height: int, max_pixels: int, bands: int = 1) -> None:
    """Refuse before decoding. Every four bands count as one image."""
    if width <= 0 or height <= 0 or bands <= 0:
        raise UnreadableImage("it has no pixels")
    if width * height * max(bands, 4) > 4 * max_pixels:
        layers = f" in {bands} bands" if bands > 4 else ""
        raise UnreadableImage(
            f"it has {width:,} x {height:,} pixels{layers}, over the limit of {max_pixels:,}; "
            "raise --max-pixels to read it"
        )


def has_bands_first(shape: Sequence[int]) -> bool:
    """Whether three axes are (bands, height, width), as torch and rasterio have them."""
    first, height, width = shape
    if width <= 4:
        return False
    return (
        first <= 4 < height or first <= MOST_BANDS < min(height, width) or height == width != first
    )


def alpha_is_plausible(last_band: np.ndarray) -> bool:
    """Deep data that is nowhere near opaque is a band, whatever it is marked as."""
    if last_band.dtype == np.uint8:
        return True
    if last_band.dtype.kind == "f":
        return bool(np.fmin.reduce(last_band, None) >= 0 and np.fmax.reduce(last_band, None) == 1)
    return last_band.dtype == np.uint16 and (last_band.max() >= 1 << 15 or not last_band.any())


def decode(
    file: BinaryIO,
    max_pixels: int,
    shrink: Shrink | None = None,
    bands: tuple[int, ...] | None = None,
) -> Decoded:
    """Decode the first picture of a file. With `shrink`, a JPEG may come at a reduced size.

    If `bands` asks for more than a TIFF's page has, its pages are the bands.
    """
    head = file.read(formats.HEAD_BYTES)
    file.seek(0)
    kind = formats.format_of(head)
    if kind is None:
        raise UnreadableImage(formats.describe_non_image(head))
    try:
        if kind == "HEIC":
            return _decode_heic(file, max_pixels)
        if kind == "TIFF":
            from twinlens.data.images.tiff import decode_tiff

            return decode_tiff(file, max_pixels, max(bands or [1]) > 1)
        if kind == "PNG":
            try:
                return _decode_png(file, max_pixels, bits=head[24])
            except ValueError:  # Pillow's limits on metadata are globals of the caller's program
                return _decode_png(_without_metadata(file), max_pixels, bits=head[24])
        image = open_with_pillow(kind, file, max_pixels)
        if kind == "JPEG 2000":
            return _decode_jpeg_2000(image, file)
        if kind == "PNM":
            return _decode_pnm(image, file)
        return _decode_jpeg(image, file, shrink) if kind == "JPEG" else from_pillow(image, kind)
    except (UnreadableImage, MemoryError):
        raise
    except Exception as error:  # On damaged bytes, decoders raise errors of every class.
        detail = " ".join(str(error).split())[:120] or type(error).__name__
        raise UnreadableImage(f"the {kind} file is damaged or truncated ({detail})") from error


def from_pillow(image: Image.Image, kind: str) -> Decoded:
    # A camera's JPEG holds previews, which are no frames.
    more = kind in _ANIMATED_FORMATS and getattr(image, "is_animated", False)
    image.load()
    size, orientation = image.size, _orientation(image)
    if image.mode[0] not in "IF":
        return Decoded(image, kind, size, 1 if image.mode == "1" else 8, orientation, more)
    values = np.asarray(image)
    # Pillow holds some 16-bit files in 32 bits.
    if values.dtype.kind in "iu" and values.min() >= 0 and values.max() < 1 << 16:
        values = values.astype(np.uint16)
    samples = Samples(values[..., None])
    if isinstance(key := image.info.get("transparency"), int) and values.dtype == np.uint16:
        alpha = np.where(values == key, np.uint16(0), np.uint16(65535))
        samples = Samples(np.dstack([values, alpha]), has_alpha=True)
    return Decoded(samples, kind, size, 8 * values.itemsize, orientation)


def from_array(array: np.ndarray, max_pixels: int) -> Decoded:
    """(height, width), (height, width, bands), or with the bands first."""
    if array.ndim not in (2, 3) or array.dtype.kind not in "buif":
        raise UnreadableImage(
            f"it has shape {array.shape} and type {array.dtype}; "
            "give numbers shaped (height, width) or (height, width, bands)"
        )
    values = np.atleast_3d(array)
    if array.ndim == 3 and has_bands_first(array.shape):
        values = array.transpose(1, 2, 0)
    height, width, bands = values.shape
    require_pixels_within(width, height, max_pixels, bands)
    if np.ma.is_masked(values):
        values = np.ma.filled(values.astype(np.float32), np.nan)
    values = np.asarray(values, values.dtype.newbyteorder("="))
    if values.dtype == bool:
        values = values.astype(np.uint8) * np.uint8(255)
    # Python's own integers become int64, in which nothing says what is opaque.
    elif values.dtype == np.int64 and bands in (2, 4) and values.min() >= 0:
        values = values.astype(np.uint8) if values.max() == 255 else values
    has_alpha = bands in (2, 4) and alpha_is_plausible(values[..., -1])
    return Decoded(Samples(values, has_alpha), "array", (width, height), 8 * values.itemsize)


def open_with_pillow(kind: str, file: BinaryIO, max_pixels: int) -> ImageFile.ImageFile:
    # Not Image.open, whose pixel limit is one global that belongs to the caller's program.
    file.seek(0)
    plugin = _PILLOW_PLUGINS.get(kind, kind.title())
    opener = getattr(importlib.import_module(f"PIL.{plugin}ImagePlugin"), f"{plugin}ImageFile")
    try:
        image = opener(file)
    except Image.DecompressionBombError:  # Some plugins apply it too, so it is lifted briefly.
        file.seek(0)
        with _PILLOW_LIMIT:
            theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
            try:
                image = opener(file)
            finally:
                Image.MAX_IMAGE_PIXELS = theirs
    require_pixels_within(image.width, image.height, max_pixels)
    return image


def _orientation(image: Image.Image) -> int:
    if image.format == "JPEG" and "exif" not in image.info:
        return 1
    try:
        orientation = image.getexif().get(_ORIENTATION_TAG, 1)
    except (SyntaxError, ValueError, OSError, TypeError, struct.error):
        return 1  # Viewers show a picture whose metadata is broken.
    return int(orientation) if orientation in range(1, 9) else 1


def _decode_jpeg(image: ImageFile.ImageFile, file: BinaryIO, shrink: Shrink | None) -> Decoded:
    # A download that reserved its space and stopped ends in zeros, which decode without error.
    scan = file.tell()
    file.seek(-len(_ZEROS), os.SEEK_END)
    if file.read() == _ZEROS:
        file.seek(scan)
        if _END_OF_JPEG not in file.read():
            raise UnreadableImage("the JPEG file is truncated: it ends in zeros")
    image.decodermaxblock = 1 << 22  # Each refill would take the interpreter's lock.
    size, reduced = image.size, None
    if shrink is not None and (factor := shrink(*size)) >= 2:
        reduced = image.draft(None, (max(int(size[0] / factor), 1), max(int(size[1] / factor), 1)))
    decoded = from_pillow(image, "JPEG")
    decoded.size = size
    if reduced is not None and reduced[1][2:] != image.size:
        # The reduced size is rounded up, so its last row and column lie partly outside.
        decoded.content = image.resize(image.size, Image.Resampling.BICUBIC, reduced[1])
    return decoded


def _decode_png(file: BinaryIO, max_pixels: int, bits: int) -> Decoded:
    image = open_with_pillow("PNG", file, max_pixels)
    if bits == 16 and image.mode in ("RGB", "RGBA", "LA"):
        import imagecodecs  # Pillow would keep only the high byte.

        orientation = _orientation(image) if "exif" in image.info else 1
        file.seek(0)
        values = imagecodecs.png_decode(file.read())
        samples = Samples(values, has_alpha=values.shape[2] in (2, 4))
        return Decoded(samples, "PNG", image.size, bits, orientation)
    key = image.info.get("transparency")
    if image.mode == "L" and bits < 8 and isinstance(key, int) and key < 1 << bits:
        # Pillow scales the pixels to 8 bits, but not the transparent value.
        image.info["transparency"] = key * 255 // ((1 << bits) - 1)
    decoded = from_pillow(image, "PNG")
    decoded.bits = bits
    return decoded


def _decode_jpeg_2000(image: ImageFile.ImageFile, file: BinaryIO) -> Decoded:
    file.seek(0)
    content = file.read()
    # The first component's depth lies 42 bytes into the codestream (ISO 15444-1, A.5.1).
    bits = (content[content.index(b"\xff\x4f\xff\x51") + 42] & 0x7F) + 1
    if bits <= 8:
        return from_pillow(image, "JPEG 2000")
    import imagecodecs

    values = np.atleast_3d(imagecodecs.jpeg2k_decode(content))
    has_alpha = values.shape[2] in (2, 4) and alpha_is_plausible(values[..., -1])
    return Decoded(Samples(values, has_alpha), "JPEG 2000", image.size, bits)


def _decode_pnm(image: ImageFile.ImageFile, file: BinaryIO) -> Decoded:
    codec, _, offset, options = image.tile[0]
    if image.mode != "RGB" or codec != "ppm" or not options or int(options[-1]) < 256:
        return from_pillow(image, "PNM")
    file.seek(offset)  # Pillow would keep only 8 bits.
    values = np.frombuffer(file.read(6 * image.width * image.height), ">u2").astype(np.uint16)
    return Decoded(Samples(values.reshape(image.height, image.width, 3)), "PNM", image.size, 16)


def _decode_heic(file: BinaryIO, max_pixels: int) -> Decoded:
    module = next(filter(importlib.util.find_spec, _HEIC_MODULES), None)
    if module is None:
        raise UnreadableImage(
            "HEIC files need the 'heic' extra: pip install \".[heic]\" in a clone"
        )
    # libheif applies the rotation boxes, which the EXIF orientation only repeats.
    pictures = importlib.import_module(module).open_heif(file, convert_hdr_to_8bit=True)
    picture = pictures[pictures.primary_index]
    require_pixels_within(picture.size[0], picture.size[1], max_pixels)
    data = picture.data  # Decoding settles the size and the stride.
    image = Image.frombytes(picture.mode, picture.size, data, "raw", picture.mode, picture.stride)
    if image.mode == "I;16":  # Only colour is converted to 8 bits for us.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return Decoded(
        image, "HEIC", image.size, picture.info.get("bit_depth", 8), 1, len(pictures) > 1
    )


def _without_metadata(file: BinaryIO) -> BinaryIO:
    """A copy of a PNG without its colour profile and texts."""
    file.seek(0)
    kept = [file.read(_PNG_SIGNATURE_BYTES)]
    while len(header := file.read(_PNG_CHUNK.size)) == _PNG_CHUNK.size:
        length, kind = _PNG_CHUNK.unpack(header)
        rest = file.read(length + 4)  # with the checksum
        if kind not in _PNG_METADATA:
            kept += [header, rest]
    return io.BytesIO(b"".join(kept))
