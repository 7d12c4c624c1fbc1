"""What the values in a set of masks mean. That is decided for them all together, and said."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system.console import listed_briefly
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.decoders import Samples
from twinlens.data.images.reading import decode_source, named_errors
from twinlens.data.images.rendering import upright
from twinlens.data.marks.marks import (
    NO_MARK,
    UNMARKED,
    Colour,
    Legend,
    MarkClass,
    Marks,
    counts_of,
    hex_colour,
)
from twinlens.errors import InputError

_AS_PNG = "Export it as PNG, with one flat value for each class and no smoothed edges."
_WHITE_16_BIT, _TRANSPARENT = 65535, -1
_MOST_UNNAMED = 32  # more are smoothed edges, or a number for each object
LEFT_OUT = MarkClass(NO_MARK, UNMARKED, UNMARKED)
"""In a legend, it keeps later masks of only 0 and 255 from being read as two classes."""
_TWO_NAMES = "background", "foreground"
_BLACK = 0, 0, 0
_MOSTLY = 0.75
_VISIBLY_APART = 8  # grey levels that were chosen to be seen, and are no class numbers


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


@dataclass(frozen=True)
class _Meaning:
    legend: Legend
    numbers: Mapping[Shade, int]  # any other is unmarked
    notice: str = ""


def read_masks(
    files: Sequence[ImageRef], given: Legend | None, reading: ReadingSettings
) -> tuple[list[Marks], list[str]]:
    """Each file's marks, and notices."""
    first_in: dict[Shade, str] = {}
    of_palettes: set[Shade] = set()
    for file in files:
        raster = _read_raster(file, reading)
        first_in = dict.fromkeys(raster.shades, file.name) | first_in
        of_palettes.update(raster.shades if raster.has_palette else ())
    meaning = _meaning(first_in, of_palettes, given)
    marks, counts = [], np.zeros(256, np.int64)
    for file in files:  # read again, so that only one is held at its full size
        raster = _read_raster(file, reading)
        table = [meaning.numbers.get(each, UNMARKED) for each in raster.shades]
        numbers = np.array(table, np.uint8)[raster.places]
        counts += counts_of(numbers)
        marks.append(Marks.of(meaning.legend, numbers))
    notices = [meaning.notice] if meaning.notice else []
    if counts[0] > _MOSTLY * counts.sum() and np.count_nonzero(counts) > 2 and not given:
        notices.append(
            f"Class 0 covers {counts[0] / counts.sum():.0%} of the masks. If it stands for what "
            f"you left out, give --classes with {NO_MARK} as its first line."
        )
    if np.count_nonzero(counts[:UNMARKED]) > 3 and not given:
        notices.append("Each value is a class. If they number objects, make all the objects 1.")
    return marks, notices


def _meaning(first_in: dict[Shade, str], of_palettes: set[Shade], given: Legend | None) -> _Meaning:
    shades = {each: name for each, name in first_in.items() if each != CLEAR}
    if not given and len({s.colour or s.value for s in shades}) > _MOST_UNNAMED:
        raise InputError(
            f"The masks have {len(shades):,} different values, as in "
            f"{next(iter(shades.values()))}. Give one flat value for each class: no smoothed "
            "edges, and no number for each object. If these are classes, name them with --classes."
        )
    if CLEAR in first_in and len(shades) == 1 and (two := _two_classes(given)):
        (back, front), (shade,) = two, shades
        front = replace(front, value=shade.value or front.value, colour=shade.colour)
        notice = f"The masks have one colour, so transparent pixels are taken as {back.name}."
        return _Meaning((back, front), {CLEAR: back.number, shade: front.number}, notice)
    named = {each.colour for each in given or () if each.colour}
    colours, indexes = {s.colour for s in of_palettes}, {s.value for s in of_palettes}
    if (named and all(s.colour in named for s in shades)) or any(s.value is None for s in shades):
        meaning = _by_colour(shades, given)
    elif len(indexes) == len(of_palettes) > len(colours):  # the palette says nothing
        meaning = _by_value(shades, {s: s.value for s in shades}, given)
    elif all(colour and len(set(colour)) == 1 for colour in colours):
        # A program that shrinks grey PNGs gives them a palette, in any order.
        greys = {s: s.colour[0] if s.colour else s.value for s in shades}
        meaning = _by_value(shades, greys, given)
    elif len(indexes) == len(of_palettes):
        meaning = _by_value(shades, {s: s.value for s in shades}, given)
        own = {meaning.numbers.get(s): s.colour for s in of_palettes}
        legend = (replace(c, colour=c.colour or own.get(c.number)) for c in meaning.legend)
        meaning = replace(meaning, legend=tuple(legend))
    else:  # the palettes disagree
        meaning = _by_colour(shades, given)
    clear = "Transparent pixels are unmarked. " if CLEAR in first_in else ""
    return replace(meaning, notice=f"{clear}{meaning.notice}".strip())


def _two_classes(given: Legend | None) -> Legend | None:
    """The background and the other. A single name is the other's."""
    if given is None or len(given) == 1:
        names = _TWO_NAMES[0], given[0].name if given else _TWO_NAMES[1]
        return tuple(map(MarkClass, names, (0, 1), (0, 1))) if names[0] != names[1] else None
    return tuple(sorted(given, key=lambda each: each.value)) if len(given) == 2 else None


def _by_value(
    first_in: dict[Shade, str], value_of: Mapping[Shade, int | None], given: Legend | None
) -> _Meaning:
    values = sorted({value for value in value_of.values() if value is not None})
    plain, notice = [value for value in values if value != UNMARKED], ""
    listed = {each.value for each in given or ()}
    if UNMARKED in values and UNMARKED not in listed and plain in ([], [0]):
        if two := _two_classes(given):
            given = replace(two[0], value=0), replace(two[1], value=UNMARKED)
            notice = f"The masks hold only 0 and 255, so 255 is a class: {two[1].name}."
    elif (
        given
        and [each.value for each in given] == list(range(len(given)))
        and values[:1] == [0]
        and len(given) in (len(plain), len(values))
        and min(np.diff(values[: len(given)]), default=0) >= _VISIBLY_APART
    ):
        given = tuple(replace(each, value=values[at]) for at, each in enumerate(given))
        notice = "The masks' values are matched to --classes in their order: "
        notice += f"{listed_briefly([f'{each.value} is {each.name}' for each in given])}."
    legend = given or tuple(MarkClass(str(v), v, v) for v in plain if v < UNMARKED)
    number_of = {each.value: each.number for each in legend}
    for shade, value in value_of.items():
        if value not in number_of and value != UNMARKED:
            remedy = (
                f"The classes are {listed_briefly([f'{c.value} ({c.name})' for c in legend])}. "
                f"List them all in --classes, from class 0; the name {NO_MARK} stands for no mark."
                if given
                else f"Number the classes from 0 to {UNMARKED - 1}."
            )
            raise InputError(
                f"The mask {first_in[shade]} holds {value}, which is no class. {remedy}"
            )
    if UNMARKED in values and UNMARKED not in number_of:
        notice += " 255 is taken as unmarked. To make it a class, number the lines of --classes,"
        notice += " as in: 255 NAME"
        legend = (*legend, LEFT_OUT)
    numbers = {shade: number_of[value] for shade, value in value_of.items() if value in number_of}
    return _Meaning(legend, numbers, notice.strip())


def _by_colour(first_in: dict[Shade, str], given: Legend | None) -> _Meaning:
    colours, notice = sorted({each.colour or _BLACK for each in first_in}), ""
    voc = {_voc_colour(number): number for number in range(256)}
    if not given:
        given = tuple(MarkClass(hex_colour(c), at, at, c) for at, c in enumerate(colours))
        notice = "Each colour is a class. Name them in --classes, with lines such as: "
        notice += f"water {given[-1].name}"
    elif not any(each.colour for each in given):
        if {voc.get(colour) for colour in colours} <= {UNMARKED, *(c.value for c in given)}:
            given = tuple(replace(each, colour=_voc_colour(each.value)) for each in given)
            notice = "The masks' colours are read as PASCAL VOC's."
        elif len(given) == len(colours) == 2 and colours[0] == _BLACK:
            given = tuple(replace(c, colour=rgb) for c, rgb in zip(given, colours, strict=True))
            notice = f"Black is taken as {given[0].name}."
    number_of = {_voc_colour(UNMARKED): UNMARKED} | {c.colour: c.number for c in given if c.colour}
    for shade, name in first_in.items():
        if (colour := shade.colour or _BLACK) not in number_of:
            raise InputError(
                f"The mask {name} has the colour {hex_colour(colour)}, and no class has. The masks "
                f"have {listed_briefly([*map(hex_colour, colours)])}. Write each after its name in "
                f"--classes, as in: NAME {hex_colour(colour)}"
            )
    return _Meaning(given, {each: number_of[each.colour or _BLACK] for each in first_in}, notice)


def _voc_colour(number: int) -> Colour:
    """The number's bits are dealt out to red, green and blue, from their highest bit down."""
    red, green, blue = (
        sum((number >> 3 * turn + band & 1) << 7 - turn for turn in range(3)) for band in range(3)
    )
    return red, green, blue


def _read_raster(file: ImageRef, reading: ReadingSettings) -> Raster:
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
            red, green, blue = palette[3 * code : 3 * code + 3] or _BLACK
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
        bands = np.atleast_3d(np.asarray(content.convert(mode)))
        content = Samples(bands, has_alpha=mode.endswith("A"))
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
