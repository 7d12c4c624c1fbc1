"""An image that is held in memory, as a file that reads back the same."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from twinlens.data.datasets.formats import HEAD_BYTES, format_of
from twinlens.data.images.decoded import Samples
from twinlens.data.images.reading import decode_source, open_source
from twinlens.data.images.rendering import ValueRange, render, upright

_SUFFIXES = {"JPEG": "jpg", "JPEG 2000": "jp2", None: "png"}  # what is no image will be skipped
_OF_PNG = "1", "L", "LA", "P", "RGB", "RGBA"


def is_pixels(source: object) -> bool:
    return isinstance(source, Image.Image) or getattr(source, "ndim", 0) in (2, 3)


def customary_range(sources: Iterable[Any], max_pixels: int) -> ValueRange | None:
    """0 to 1 or 0 to 255, if all the arrays are such pictures. A black one fits either."""
    ranges = set()
    for source in sources:
        if is_pixels(source) and not isinstance(source, Image.Image):
            content = decode_source(source, max_pixels).content
            assert isinstance(content, Samples)
            if content.values.dtype != np.uint8 and content.values.any():
                ranges.add(content.usual_range if content.values.shape[2] in (1, 3) else None)
    return None if None in ranges else max(filter(None, ranges), default=None)


def as_file(source: Any, shown: ValueRange | None, max_pixels: int) -> tuple[str, bytes]:
    """A suffix and the bytes. Arrays become 8-bit in the range `shown`, or keep their values."""
    if not is_pixels(source):
        with open_source(source) as file:
            stored = file.read()
        kind = format_of(stored[:HEAD_BYTES])
        return _SUFFIXES.get(kind) or str(kind).lower(), stored
    decoded, buffer = decode_source(source, max_pixels), io.BytesIO()
    content = decoded.content
    if isinstance(content, Samples):
        values, bands = content.values, content.values.shape[2]
        if bands not in (1, 3) or (values.dtype != np.uint8 and shown is None):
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
