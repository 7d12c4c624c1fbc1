"""From masks to marks, all by one legend. A run's own maps are known by their colours."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import ndimage

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system.console import listed_briefly
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.marks.marks import (
    ANY_OTHER,
    NO_MARK,
    TRANSPARENT,
    UNMARKED,
    USUAL_COLOURS,
    Colour,
    Legend,
    Marks,
    are_named,
    classes_of,
    counts_of,
    hex_colour,
    is_background,
    map_colours,
)
from twinlens.data.marks.meaning import Meaning
from twinlens.data.marks.rasters import (
    AS_PNG,
    BLACK,
    BLANK,
    CLEAR,
    MOST_UNNAMED,
    Mask,
    Shade,
    read_raster,
)
from twinlens.errors import InputError

_MOSTLY, _NEARLY_ALL = 0.75, 0.9
_CELLPOSE = re.compile(r"_cp_masks\.[^/]*$")
_IF_OBJECTS = "If the values number objects, give --classes a file with the objects' one name."


def read_masks(
    files: Sequence[ImageRef],
    listed: Legend | None,
    own: Legend | None,
    run: Legend,
    reading: ReadingSettings,
) -> tuple[list[Marks], list[str]]:
    """Each file's marks, and notices.

    `run` is the legend of the run's marks, and `own` too if these masks continue them.
    """
    masks = {read_raster(file, reading)[0]: file for file in files}
    meaning = _known_beforehand([*masks], listed, own, run)
    others = [mask for mask in masks if not _is_map(mask, [*masks], meaning, run)]
    two = meaning.two_classes()
    if two and _number_objects({each: masks[each] for each in others}, meaning, reading):
        meaning.take_as_objects(two)
    meaning.learn(others)
    legend, marks, counts = tuple(dict.fromkeys(meaning.legend)), [], np.zeros(256, np.int64)
    for mask, file in masks.items():  # read again, so that only one is held at its full size
        drawn = {} if mask in others else _drawn_classes(mask, legend, run, bool(own))
        table = np.array(_numbers(mask, meaning, drawn), np.uint8)
        numbers = table[read_raster(file, reading)[1]]
        counts += counts_of(numbers)
        marks.append(Marks.of(legend, numbers))
    notices = [mask.notice for mask in masks if mask.notice]
    return marks, [*notices, *meaning.notices, *_doubts(meaning, counts)]


def _doubts(meaning: Meaning, counts: np.ndarray) -> Iterator[str]:
    """Of readings that no mask can confirm. `counts` has the pixels of each number."""
    if len(classes := classes_of(meaning.legend)) < 2:
        return
    first, last, share = classes[0], classes[-1], counts[0] / counts.sum()
    if meaning.is_open and len(classes) > 2 and last.value > 0:
        yield f"Each of the {len(classes)} values is taken as a class. {_IF_OBJECTS}"
    if share <= _MOSTLY:
        return
    if meaning.is_open and np.count_nonzero(counts) > 2:
        yield (
            f"Class 0 covers {share:.0%} of the masks. If it stands for what you left out, give "
            f"--classes with {NO_MARK} as its first line."
        )
    elif not (meaning.is_settled or counts[last.number] or is_background(first.name)):
        yield (
            f"{first.name} covers {share:.0%} of the masks, and {last.name} nothing. If the class "
            "list leaves out the background, as YOLO's do, put that first."
        )


def _known_beforehand(
    masks: Sequence[Mask], listed: Legend | None, own: Legend | None, run: Legend
) -> Meaning:
    """A list overrules the run, but one of the run's own classes also means what the run did."""
    classes = classes_of(run)
    if not listed:
        colours = {*map_colours(classes)}
        has_maps = any(mask.is_coloured and mask.colours <= colours for mask in masks)
        legend = own or (run if has_maps else ())
        return Meaning(legend, bool(legend), not own and not are_named(legend))
    if [(c.name, c.number) for c in classes_of(listed)] != [(c.name, c.number) for c in classes]:
        return Meaning(listed, False, False)
    colours_of = {each.number: each.colour for each in classes}
    first = [replace(each, colour=each.colour or colours_of.get(each.number)) for each in listed]
    if any(each.value != at or each.colour for at, each in enumerate(listed)):
        return Meaning((*first, *run), True, False)
    # It has only names, so what their values are may have been decided by the first masks.
    if own and {c.value for c in listed if c.number == UNMARKED} <= {c.value for c in own}:
        return Meaning(run, True, False)
    return Meaning(tuple(first), False, False)


def _is_map(mask: Mask, masks: Sequence[Mask], meaning: Meaning, run: Legend) -> bool:
    """One in twinlens's colours. A map in the masks' own colours is read as they are."""
    if not mask.is_coloured:
        return False
    usual = {*USUAL_COLOURS} - meaning.by_colour.keys()
    others = [each for each in masks if not (each.is_coloured and each.colours <= usual)]
    if mask.has_palette and not (run or others):  # these colours are popular: trust the indexes
        return False
    if meaning.legend:
        usual &= {*map_colours(classes_of(run or meaning.legend))}
        return bool(mask.colours & usual) and (
            meaning.is_settled or mask.colours <= {*usual, BLACK}
        )
    # With nothing else to go by, the masks beside it must be such as have no colours for maps.
    are_plain = all(not e.is_coloured or (CLEAR in e.shades and len(e.painted) < 2) for e in others)
    return bool(others) and are_plain and mask not in others


def _drawn_classes(mask: Mask, legend: Legend, run: Legend, by_name: bool) -> dict[Colour, int]:
    """A map's colours follow the order of the classes, and its palette still knows that order."""
    classes, number_of = classes_of(run or legend), {c.name: c.number for c in legend}
    numbers = [each.number for each in classes]
    if mask.numbers and {*mask.numbers} <= {*numbers}:
        numbers = mask.numbers
    now = {c.number: number_of.get(c.name, c.number) if by_name else c.number for c in classes}
    pairs = zip(USUAL_COLOURS, map(now.__getitem__, numbers), strict=False)
    return {colour: number for colour, number in pairs if number in number_of.values()}


def _number_objects(
    masks: Mapping[Mask, ImageRef], meaning: Meaning, reading: ReadingSettings
) -> bool:
    """Cellpose, StarDist and napari give each object a number. A few may as well be organs or
    layers, so it takes Cellpose's file names, a list of one name, or more than can be classes.
    """
    values, known = {s.value for mask in masks for s in mask.painted}, meaning.by_value
    is_left_out = UNMARKED in values and UNMARKED - 1 not in values
    if None in values or values <= known.keys() or ANY_OTHER in known or is_left_out:
        return False
    if all(_CELLPOSE.search(mask.name) for mask in masks):
        return True
    if not {1, 2} <= values or (meaning.legend and 0 not in known and len(known) > 1):
        return False
    if meaning.has_one_name:
        return "," not in meaning.legend[0].name  # or else it is several names on one line
    fullest = max(masks, key=lambda mask: len(mask.painted))
    count, highest = len(fullest.painted), fullest.painted[-1].value or 0
    if count <= MOST_UNNAMED or count < _NEARLY_ALL * highest:
        return False
    places = read_raster(masks[fullest], reading)[1]
    parts = [
        ndimage.label(places[box] == at, np.ones((3, 3)))[1]
        for at, box in enumerate(ndimage.find_objects(places), 1)
    ]
    return parts.count(1) >= _NEARLY_ALL * len(parts)  # a smoothed edge's greys are scattered


def _numbers(mask: Mask, meaning: Meaning, drawn: Mapping[Colour, int]) -> list[int]:
    """For each of its shades. `drawn` has a map's colours."""
    by_value, shades = meaning.by_value, mask.painted
    by_number = {each.number: each.number for each in meaning.legend} | {UNMARKED: UNMARKED}
    other, clear = by_value.get(ANY_OTHER), by_value.get(TRANSPARENT, UNMARKED)

    def read(table: Mapping[Any, int], keys: Iterable[Any]) -> dict[Shade, int]:
        return {s: table[key] for s, key in zip(shades, keys, strict=True) if key in table}

    values = [each.value for each in shades]
    coloured = read(meaning.by_colour | dict(drawn), (each.colour for each in shades))
    valued, numbered = read(by_value, values), read(by_number, values)
    if drawn:  # what was erased is unmarked, and another colour may be a number that it lacked
        clear, other = UNMARKED, None
        is_in_order = all(numbered.get(each) == number for each, number in coloured.items())
        found = {s: n for s, n in numbered.items() if is_in_order and not s.is_clear} | coloured
    elif meaning.has_values(mask):  # a map without its palette holds the classes' numbers
        are_numbers = meaning.is_settled and len(valued) < len(numbered) == len(shades)
        found = numbered if are_numbers and other is None else valued
    else:
        found = coloured
    is_by_value = found is valued
    found = {s: clear for s in shades if s.is_clear and not is_by_value} | found
    if other is None and (odd := next((each for each in shades if each not in found), None)):
        raise _refusal(mask, odd, meaning.legend, is_by_value)
    found |= {CLEAR: clear, BLANK: UNMARKED}
    return [found.get(each, other or 0) for each in mask.shades]


def _refusal(mask: Mask, shade: Shade, legend: Legend, is_by_value: bool) -> InputError:
    if len(mask.shades) > MOST_UNNAMED + len(legend):
        return InputError(
            f"The mask {mask.name} has {len(mask.shades):,} different values. {AS_PNG} "
            f"{_IF_OBJECTS}"
        )
    if shade.colour and not is_by_value:
        return InputError(
            f"The mask {mask.name} has the colour {hex_colour(shade.colour)}, and no class has. "
            f"It has {listed_briefly(sorted(map(hex_colour, mask.colours)))}. Paint with the "
            "classes' colours, or write each after its name in --classes, as in: "
            f"NAME {hex_colour(shade.colour)}"
        )
    listed = dict.fromkeys(
        f"{c.value if c.value >= 0 else c.number} ({c.name})"
        for c in legend
        if c.value != TRANSPARENT
    )
    return InputError(
        f"The mask {mask.name} holds {shade.value}, which is no class. The classes are "
        f"{listed_briefly([*listed])}. List them all in --classes, with the background; the name "
        f"{NO_MARK} stands for no mark. {_IF_OBJECTS}"
    )
