"""The one way in for an image, whether it is a file, bytes, a PIL image or an array."""

import io
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from twinlens.core.settings.reading import MAX_PIXELS, parse_bands, parse_value_range
from twinlens.data.datasets import formats
from twinlens.data.datasets.sources import ImageRef, open_file
from twinlens.data.images import decoders
from twinlens.data.images.decoded import Decoded, UnreadableImage, require_pixels_within
from twinlens.data.images.rendering import ValueRange, render
from twinlens.errors import InputError

__all__ = ["Source", "UnreadableImage", "read_image"]

Source = ImageRef | str | os.PathLike[str] | bytes | BinaryIO | Image.Image | np.ndarray

# A PIL image loads on first use, and a caller may pass the same one many times.
_loading = threading.Lock()


def read_image(
    source: Source,
    *,
    bands: str | int | Sequence[int] | None = None,
    value_range: ValueRange | None = None,
    max_pixels: int = MAX_PIXELS,
) -> Image.Image:
    """An image as a viewer shows it: upright, 8-bit RGB, with transparency over white.

    Args:
        source: A path, a file's bytes, a PIL image, or an array shaped (height, width) or
            (height, width, bands).
        bands: One to three bands to show, counted from 1. Needed with more than three.
        value_range: The stored values to show as black and white in a 16-bit or float image.
            By default, 16-bit data that fills its range is divided by 257, an array that runs
            within 0 to 1 or 0 to 255 keeps that range, and the rest is stretched from its lowest
            value to its highest.
        max_pixels: Larger images are refused before they are decoded.

    Raises:
        InputError: The image cannot be read. The message says why.
    """
    chosen = parse_bands(bands)
    shown = parse_value_range(value_range)
    with named_errors(source):
        image = render(decode_source(source, max_pixels, bands=chosen), chosen, shown)
    # A plain copy, so that no later step finds metadata and turns the image again.
    plain = image.copy()
    plain.info = {}
    return plain


def decode_source(
    source: Source,
    max_pixels: int,
    shrink: decoders.Shrink | None = None,
    bands: tuple[int, ...] | None = None,
) -> Decoded:
    if isinstance(source, Image.Image):
        require_pixels_within(*source.size, max_pixels)
        with _loading:
            return decoders.from_pillow(source, "TIFF" if source.format == "TIFF" else "PIL image")
    if hasattr(source, "cpu"):  # a tensor, on any device; NumPy has no bfloat16
        tensor: Any = source.cpu().detach()
        source = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    if hasattr(source, "__array__") and not isinstance(source, str | bytes):  # numpy's text has it
        return decoders.from_array(np.asanyarray(source), max_pixels)
    with open_source(source) as file:
        return decoders.decode(file, max_pixels, shrink, bands)


def open_source(source: object) -> BinaryIO:
    if isinstance(source, ImageRef):
        return source.open()
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if not path.is_file():
            raise UnreadableImage("it is not a file" if path.exists() else "there is no such file")
        if unsupported := formats.unsupported_reason(path.name):
            raise UnreadableImage(unsupported)
        return open_file(str(path))
    if isinstance(source, io.IOBase) and not isinstance(source, io.TextIOBase):
        return io.BytesIO(source.read())
    raise UnreadableImage("give a path, bytes, a PIL image or an array")


def _name_of(source: Source) -> str:
    if isinstance(source, ImageRef):
        return source.name
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return f"the {type(source).__name__}"


@contextmanager
def named_errors(source: Source) -> Iterator[None]:
    """Whatever goes wrong with one image becomes an UnreadableImage that names it."""
    try:
        yield
    except UnreadableImage as error:
        raise type(error)(error.reason, _name_of(source)) from error.__cause__
    except InputError:
        raise
    except MemoryError as error:
        raise UnreadableImage("there is not enough memory to decode it", _name_of(source)) from error
    except (OSError, ValueError, SyntaxError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise UnreadableImage(reason[:1].lower() + reason[1:], _name_of(source)) from error
