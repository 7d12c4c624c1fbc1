"""An image as a caller may give it: a file, bytes, a PIL image or an array."""

import io
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from twinlens.core.settings.reading import MAX_PIXELS, parse_bands, parse_value_range
from twinlens.data.datasets import formats
from twinlens.data.datasets.sources import ImageRef, open_file
from twinlens.data.images import decoders, ranges
from twinlens.data.images.decoders import Decoded, Samples, UnreadableImage, require_pixels_within
from twinlens.data.images.ranges import ValueRange, Values
from twinlens.data.images.rendering import deep_values, render, upright
from twinlens.errors import InputError

_SUFFIXES = {"JPEG": "jpg", "JPEG 2000": "jp2", None: "png"}  # what is no image will be skipped
_USUAL = 0.9
_ROUNDING = 0.07  # of a level, which float16 leaves
_OF_PNG = "1", "L", "LA", "P", "RGB", "RGBA"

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
            value to its highest. A few odd values change none of these.
        max_pixels: Larger images are refused before they are decoded.

    Raises:
        InputError: The image cannot be read. The message says why.
    """
    chosen = parse_bands(bands)
    shown = parse_value_range(value_range)
    with named_errors(source):
        decoded = decode_source(source, max_pixels, bands=chosen)
        if decoded.format == "array" and (values := deep_values(decoded, chosen, "auto")):
            shown = shown or ranges.customary_range(values)
        image = render(decoded, chosen, shown)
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
    with _open_source(source) as file:
        return decoders.decode(file, max_pixels, shrink, bands)


def _open_source(source: object) -> BinaryIO:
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
        raise UnreadableImage(
            "there is not enough memory to decode it", _name_of(source)
        ) from error
    except (OSError, ValueError, SyntaxError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise UnreadableImage(reason[:1].lower() + reason[1:], _name_of(source)) from error


def is_pixels(source: object) -> bool:
    return isinstance(source, Image.Image) or getattr(source, "ndim", 0) in (2, 3)


def _deep_arrays(sources: Iterable[Any], max_pixels: int) -> Iterator[Values]:
    """Without the black ones, which fit any range."""
    for source in sources:
        if is_pixels(source) and not isinstance(source, Image.Image):
            with named_errors(source):
                content = decode_source(source, max_pixels).content
            assert isinstance(content, Samples)
            if content.values.dtype != np.uint8 and content.values.any():
                yield Values(content.values)


def customary_range(sources: Iterable[Any], max_pixels: int) -> ValueRange | None:
    """0 to 1 or 0 to 255, if nine in ten of the arrays are such pictures."""
    kinds, ranks = [*ranges.CUSTOMS, None], []  # each holds those before it
    for values in _deep_arrays(sources, max_pixels):
        own = ranges.customary_range(values) if values.stored.shape[2] in (1, 3) else None
        ranks.append(kinds.index(own if own in kinds else None))
    return kinds[int(np.quantile(ranks, _USUAL, method="lower"))] if ranks else None


def fit_8_bits(sources: Iterable[Any], shown: ValueRange, max_pixels: int) -> bool:
    """Whether the arrays lose nothing as bytes in this customary range."""
    scaled = (e.stored * np.float32(255 / shown[1]) for e in _deep_arrays(sources, max_pixels))
    with np.errstate(all="ignore"):
        return all((np.abs(each - each.round().clip(0, 255)) < _ROUNDING).all() for each in scaled)


def as_file(source: Any, shown: ValueRange | None, max_pixels: int) -> tuple[str, bytes]:
    """The suffix and the bytes of a file that reads back the same.

    Arrays become 8-bit in the range `shown`, or keep their values.
    """
    if not is_pixels(source):
        with _open_source(source) as file:
            stored = file.read()
        kind = formats.format_of(stored[: formats.HEAD_BYTES])
        return _SUFFIXES.get(kind) or str(kind).lower(), stored
    decoded, buffer = decode_source(source, max_pixels), io.BytesIO()
    content = decoded.content
    if isinstance(content, Samples):
        values, bands = content.values, content.values.shape[2]
        if bands not in (1, 3) or (values.dtype != np.uint8 and shown is None):
            import tifffile

            colours = 3 if bands - content.has_alpha == 3 else 1
            tifffile.imwrite(
                buffer,
                values[..., 0] if bands == 1 else values,
                photometric="rgb" if colours == 3 else "minisblack",
                planarconfig="contig" if bands > 1 else None,
                extrasamples=["unassalpha" if content.has_alpha else "unspecified"]
                * (bands - colours),
                extratags=[(274, "H", 1, decoded.orientation, False)],
                metadata=None,
            )
            return "tif", buffer.getvalue()
    if isinstance(content, Image.Image) and content.mode in _OF_PNG:
        picture = upright(content, decoded.orientation)
    else:
        picture = render(decoded, None, shown)
    picture.save(buffer, "PNG", compress_level=1)
    return "png", buffer.getvalue()
