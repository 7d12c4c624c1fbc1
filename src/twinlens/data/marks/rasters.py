"""A mask file's stored values, before anything is known of what they mean."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.decoders import Samples
from twinlens.data.images.reading import decode_source, named_errors
from twinlens.data.images.rendering import upright
from twinlens.data.marks.marks import UNMARKED, Colour
from twinlens.errors import InputError

_AS_PNG = "Export it as PNG, with one flat value for each class and no smoothed edges."
_WHITE_16_BIT, _TRANSPARENT = 65535, -1


@dataclass(frozen=True)
class Shade:
    """What some of a mask's pixels hold. A transparent pixel has neither."""

    value: int | None  # a grey level or a palette's index
    colour: Colour | None


CLEAR = Shade(None, None)


@dataclass(frozen=True)
class Raster:
    shades: list[Shade]
    places: np.ndarray  # (height, width) uint8: each pixel's place in `shades`
    has_palette: bool = False


def read_raster(file: ImageRef, reading: ReadingSettings) -> Raster:
    with named_errors(file):
        decoded = decode_source(file, reading.max_pixels)
    if decoded.format == "JPEG":
        raise InputError(f"The mask {file.name} is a JPEG, which blurs its values. {_AS_PNG}")
    if decoded.more_pages:
        raise InputError(f"The mask {file.name} has several pages. {_AS_PNG}")
    content = decoded.content
    palette = content.getpalette() if isinstance(content, Image.Image) else None
    codes, is_colour = (np.asarray(content), False) if palette else _codes(content, file)
    found = np.unique(codes)
    if len(found) > 256:
        raise InputError(f"The mask {file.name} has {len(found):,} different values. {_AS_PNG}")
    places = np.empty(codes.shape, np.uint8)
    for row, own in zip(places, codes, strict=True):  # by rows, as an index takes 8 bytes
        row[:] = np.searchsorted(found, own)

    def shade(code: int) -> Shade:
        if palette:
            red, green, blue = palette[3 * code : 3 * code + 3] or (0, 0, 0)
            return Shade(code, (red, green, blue))
        if code == _TRANSPARENT:
            return CLEAR
        if is_colour:
            return Shade(None, (code >> 16, code >> 8 & 255, code & 255))
        code = UNMARKED if code == _WHITE_16_BIT else code
        return Shade(code, (code, code, code) if code <= 255 else None)

    turned = np.asarray(upright(Image.fromarray(places), decoded.orientation))
    return Raster([shade(int(code)) for code in found], turned, bool(palette))


def _codes(content: Image.Image | Samples, file: ImageRef) -> tuple[np.ndarray, bool]:
    """One whole number for each pixel, and whether it is a packed colour."""
    if isinstance(content, Image.Image):
        mode = "L" if content.mode in ("1", "L", "LA") else "RGB"
        mode += "A" * content.has_transparency_data
        content = Samples(
            np.atleast_3d(np.asarray(content.convert(mode))), has_alpha=mode.endswith("A")
        )
    values = content.values[..., : content.values.shape[2] - content.has_alpha]
    is_colour = bool((values[..., 1:] != values[..., :1]).any())
    if is_colour and (values.shape[2] != 3 or values.dtype != np.uint8):
        raise InputError(f"The mask {file.name} is neither grey nor 8-bit colour. {_AS_PNG}")
    codes = values[..., 0]
    if codes.dtype.kind == "f" and (np.nan_to_num(codes) % 1).any():
        raise InputError(f"The mask {file.name} holds fractions, not class numbers. {_AS_PNG}")
    if codes.dtype.kind != "u":  # no data: NaN, or a negative number
        codes = np.where(codes >= 0, codes, UNMARKED).clip(max=2**30).astype(np.int32)
    if is_colour:
        codes = (codes.astype(np.int32) << 8 | values[..., 1]) << 8 | values[..., 2]
    if content.has_alpha:
        codes = np.where(content.values[..., -1] == 0, _TRANSPARENT, codes.astype(np.int32))
    return codes, is_colour
