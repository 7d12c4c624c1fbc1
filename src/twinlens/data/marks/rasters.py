"""One mask's file, as the few shades that were meant and each pixel's place among them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.decoders import Decoded, Samples
from twinlens.data.images.reading import decode_source, named_errors
from twinlens.data.images.rendering import upright
from twinlens.data.marks.marks import UNMARKED, USUAL_COLOURS, Colour, counts_of
from twinlens.errors import InputError

AS_PNG = "Paint on an empty layer, in one flat value for each class, and export that as PNG."
MOST_UNNAMED = 32  # more values are no classes, unless a list names them
BLACK = 0, 0, 0
_WHITE_16_BIT, _CLEAR, _BLANK = 65535, -1, -2
_NEARLY = 32  # grey levels from black or white, as JPEG leaves them


class Shade(NamedTuple):
    """What some of a mask's pixels hold."""

    value: int | None  # a grey level or a palette's index
    colour: Colour | None
    is_clear: bool = False

    @property
    def is_grey(self) -> bool:
        return len(set(self.colour or ())) < 2


CLEAR = Shade(_CLEAR, None, True)  # transparent, or a no-data value of 0: perhaps the background
BLANK = Shade(_BLANK, None)  # never a mark


@dataclass(frozen=True, eq=False)
class Mask:
    name: str
    shades: list[Shade]
    has_palette: bool  # of colours
    numbers: list[int]  # of the classes, if the palette is still that of a map
    notice: str

    @cached_property
    def painted(self) -> list[Shade]:
        return [each for each in self.shades if each not in (CLEAR, BLANK)]

    @property
    def colours(self) -> set[Colour]:
        return {each.colour for each in self.shades if each.colour and not each.is_clear}

    @property
    def is_coloured(self) -> bool:
        return self.has_palette or any(each.value is None for each in self.shades)


def read_raster(
    file: ImageRef, reading: ReadingSettings, most_colours: int = 256
) -> tuple[Mask, np.ndarray]:
    """Also each pixel's place in the shades, upright."""
    with named_errors(file):
        decoded = decode_source(file, reading.max_pixels)
    if decoded.more_pages:
        raise InputError(f"The mask {file.name} has several pages. Save each as a mask of its own.")
    palette = _palette(content := decoded.content)
    is_grey = all(len(set(colour)) == 1 for colour in palette)
    codes, is_colour = _codes(samples := _samples(decoded, palette, is_grey), file)
    if decoded.orientation > 1:
        codes = np.asarray(upright(Image.fromarray(codes.astype(np.int32)), decoded.orientation))
    notice = ""
    if decoded.format == "JPEG":
        if is_colour or not _is_black_and_white(codes):
            raise InputError(f"The mask {file.name} is a JPEG, which blurs its values. {AS_PNG}")
        codes, notice = (codes > 127) * np.uint8(255), "JPEG masks are read as black and white."
    found = np.unique(codes)
    if samples.no_data is not None and found[0] < 0:
        notice = f"The masks declare {samples.no_data:g} as no data."
    if len(found) > (most_colours if is_colour else _WHITE_16_BIT):
        raise InputError(f"The mask {file.name} has {len(found):,} different values. {AS_PNG}")
    places = np.empty(codes.shape, np.min_scalar_type(len(found)))
    for row, own in zip(places, codes, strict=True):  # by rows, as an index takes 8 bytes
        row[:] = np.searchsorted(found, own)
    # A palette's transparent indexes. Pillow gives one, or each index's opacity.
    clear = content.info.get("transparency") if isinstance(content, Image.Image) else None
    clear = [at for at, a in enumerate(clear) if not a] if isinstance(clear, bytes) else [clear]

    def shade(code: int) -> Shade:
        if code < 0:
            return CLEAR if code == _CLEAR else BLANK
        if not is_grey:
            return Shade(code, palette[code], code in clear)
        if is_colour:
            return Shade(None, (code >> 16, code >> 8 & 255, code & 255))
        code = UNMARKED if code == _WHITE_16_BIT else code
        return Shade(code, (code, code, code) if code <= 255 else None)

    # A map has 256 opaque colours: the usual ones in turn at its classes' numbers, and else black.
    numbers = [at for at, colour in enumerate(palette) if colour != BLACK]
    is_map = [palette[at] for at in numbers] == USUAL_COLOURS[: len(numbers)] and clear == [None]
    is_map &= isinstance(content, Image.Image) and len(content.getpalette() or ()) == 3 * 256
    shades = [*map(shade, found.tolist())]
    return Mask(file.name, shades, not is_grey, numbers if is_map else [], notice), places


def _palette(content: Image.Image | Samples) -> list[Colour]:
    """256 colours, or none."""
    if not isinstance(content, Image.Image) or not (flat := content.getpalette()):
        return []
    flat += [0] * (3 * 256 - len(flat))
    return list(zip(flat[::3], flat[1::3], flat[2::3], strict=True))


def _only_shows(greys: list[Colour], indexes: np.ndarray) -> bool:
    """ImageJ's tables invert or stretch the values. A program that shrinks PNGs lists them."""
    levels = [colour[0] for colour in greys]
    used = [levels[at] for at in np.flatnonzero(counts_of(indexes))]
    is_inverted = levels == sorted(levels, reverse=True) and len(set(levels)) > MOST_UNNAMED
    return levels == sorted(levels) or is_inverted or len(set(used)) < len(used)


def _samples(decoded: Decoded, palette: list[Colour], is_grey: bool) -> Samples:
    """The values that were stored, which need not be those that a viewer shows."""
    if isinstance(content := decoded.content, Samples):
        return content
    no_data = content.info.get("no_data") if decoded.format == "TIFF" else None
    if palette:
        values = np.asarray(content.getchannel(0))
        if is_grey and no_data is None and not _only_shows(palette, values):
            values = np.array(palette, np.uint8)[:, 0][values]
        return Samples(values[..., None], no_data=no_data)
    mode = "L" if content.mode in ("1", "L", "LA") else "RGB"
    mode += "A" * content.has_transparency_data
    bands = np.atleast_3d(np.asarray(content.convert(mode)))
    if decoded.format == "TIFF" and content.info.get("true_is_black"):
        bands = ~bands
    if decoded.format == "TIFF" and 1 < decoded.bits < 8:
        bands = bands // (255 // (2**decoded.bits - 1))  # Pillow has stretched them
    return Samples(bands, has_alpha=mode.endswith("A"), no_data=no_data)


def _codes(content: Samples, file: ImageRef) -> tuple[np.ndarray, bool]:
    """One whole number for each pixel, and whether it is a packed colour."""
    values = content.values[..., : content.values.shape[2] - content.has_alpha]
    is_colour = bool((values[..., 1:] != values[..., :1]).any())
    if is_colour and (values.shape[2] != 3 or values.dtype != np.uint8):
        raise InputError(f"The mask {file.name} is neither grey nor 8-bit colour. {AS_PNG}")
    with np.errstate(all="ignore"):  # the largest float may stand for no data
        empty = content.no_data is not None and (values == content.no_data).all(axis=2)
    codes = np.where(empty, 0, values[..., 0]) if np.any(empty) else values[..., 0]
    if codes.dtype.kind == "f" and (np.nan_to_num(codes, posinf=0).clip(0) % 1).any():
        raise InputError(f"The mask {file.name} holds fractions, not class numbers. {AS_PNG}")
    if codes.dtype not in (np.uint8, np.uint16):  # NaN and negative numbers are no marks
        codes = (
            np.where(codes >= 0, codes.astype(np.float32), _BLANK).clip(max=2**30).astype(np.int32)
        )
    if is_colour:
        codes = (codes.astype(np.int32) << 8 | values[..., 1]) << 8 | values[..., 2]
    if np.any(empty):
        codes = np.where(empty, _BLANK if content.no_data else _CLEAR, codes.astype(np.int32))
    if content.has_alpha:
        codes = np.where(content.values[..., -1] == 0, _CLEAR, codes.astype(np.int32))
    return codes, is_colour


def _is_black_and_white(greys: np.ndarray) -> bool:
    """JPEG leaves other greys along the edges, but they fill no square of 5 px."""
    if greys.max() <= 255 - _NEARLY:
        return not greys.any()
    return not ndimage.minimum_filter((greys > _NEARLY) & (greys < 255 - _NEARLY), 5).any()
