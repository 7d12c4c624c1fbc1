"""From masks to marks, all by one legend. A run's own maps are known by their colours."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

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
    map_colours,
)
from twinlens.data.marks.meaning import Meaning
from twinlens.data.marks.rasters import (
    AS_PNG,
    BLACK,
    BLANK,
    BLURRED,
    CLEAR,
    MOST_UNNAMED,
    Mask,
    Shade,
    are_objects,
    read_raster,
)
from twinlens.errors import InputError

_MOSTLY = 0.75
_CELLPOSE = re.compile(r"_cp_masks\.[^/]*$")
# Of values that are one part each: more are doubtful as classes, and more still are objects.
_FEW_PARTS, _MANY_PARTS = 4, 8


def read_masks(
    pairs: Sequence[tuple[ImageRef, ImageRef]],
    listed: Legend | None,
    own: Legend | None,
    run: Legend,
    reading: ReadingSettings,
) -> tuple[list[Marks], list[str]]:
    """The marks of each pair of a mask and its image, and notices.

    `run` is the legend of the run's marks, and `own` too if these masks continue them.
    """
    known = {c.colour for c in (*(listed or ()), *run) if c.colour} | {*USUAL_COLOURS}
    readers = [partial(read_raster, file, image, known, reading) for file, image in pairs]
    masks = [read()[0] for read in readers]  # only one is held at its full size
    if any(mask.notice in BLURRED for mask in masks):
        readers = [partial(read, is_blurred=True) for read in readers]
        masks = [read()[0] for read in readers]
    meaning = _known_beforehand(masks, listed, own, run)
    others = [mask for mask in masks if not _is_map(mask, masks, meaning, run)]
    _learn_objects(meaning, others, lambda mask: readers[masks.index(mask)]()[1])
    meaning.learn(others)
    greys, marks, counts = meaning.are_colours(others), [], np.zeros(256, np.int64)
    legend, maps = (
        tuple(dict.fromkeys(meaning.legend)),
        {m.name for m in masks} - {m.name for m in others},
    )
    for mask, read in zip(masks, readers, strict=True):
        drawn = _drawn_classes(mask, legend, run, bool(own)) if mask.name in maps else {}
        numbers = np.array(_numbers(mask, meaning, drawn, greys), np.uint8)[read()[1]]
        counts += counts_of(numbers)
        marks.append(Marks.of(legend, numbers))
    notices = [*dict.fromkeys(mask.notice for mask in masks if mask.notice), *meaning.notices]
    if meaning.is_open and counts[0] > _MOSTLY * counts.sum() and np.count_nonzero(counts) > 2:
        notices.append(
            f"Class 0 covers {counts[0] / counts.sum():.0%} of the masks. If it stands for what "
            f"you left out, give --classes with {NO_MARK} as its first line."
        )
    if meaning.is_open and np.count_nonzero(counts[:UNMARKED]) > 3:
        notices.append("Each value is a class. If they number objects, give --classes one name.")
    return marks, notices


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
    if meaning.legend:
        usual &= {*map_colours(classes_of(run or meaning.legend))}
        return bool(mask.colours & usual) and (
            meaning.is_settled or mask.colours <= {*usual, BLACK}
        )
    # With nothing else to go by, the masks beside it must be such as have no colours for maps.
    others = [each for each in masks if not (each.is_coloured and each.colours <= usual)]
    return mask not in others and {True} == {
        not each.is_coloured or (CLEAR in each.shades and len(each.painted) == 1) for each in others
    }


def _drawn_classes(mask: Mask, legend: Legend, run: Legend, by_name: bool) -> dict[Colour, int]:
    """A map's colours follow the order of the classes, and its palette still knows that order."""
    classes, number_of = classes_of(run or legend), {c.name: c.number for c in legend}
    numbers = [each.number for each in classes]
    if mask.numbers and {*mask.numbers} <= {*numbers}:
        numbers = mask.numbers
    now = {c.number: number_of.get(c.name, c.number) if by_name else c.number for c in classes}
    pairs = zip(USUAL_COLOURS, map(now.__getitem__, numbers), strict=False)
    return {colour: number for colour, number in pairs if number in number_of.values()}


def _learn_objects(
    meaning: Meaning, masks: Sequence[Mask], places: Callable[[Mask], np.ndarray]
) -> None:
    """Cellpose, StarDist and napari give each object a number, and those are no classes."""
    held = [{s.value for s in mask.painted if s.value not in (0, UNMARKED)} for mask in masks]
    counts = [
        len(mask.painted) - 1 if None in own else len(own)
        for mask, own in zip(masks, held, strict=True)
    ]
    is_known = all(
        s.value in meaning.by_value or s.colour in meaning.by_colour or s.value == UNMARKED
        for mask in masks
        for s in mask.painted
    )
    if not (two := meaning.two_classes()) or is_known or ANY_OTHER in meaning.by_value:
        return
    if all(_CELLPOSE.search(mask.name) for mask in masks):
        meaning.take_as_objects(two)
        return
    # Classes are the same in every image, but each image numbers its own objects from 1.
    are_counted = all(own == {*range(1, len(own) + 1)} for own in held)
    are_counted &= len({*counts}) > 1 or len(masks) == 1
    most = max(counts)
    are_likely = most > MOST_UNNAMED or (not meaning.is_open and most >= _FEW_PARTS)
    if (are_likely or (are_counted and most > _FEW_PARTS)) and all(
        mask.has_background and are_objects(places(mask)) for mask in masks
    ):
        if not are_likely and (most <= _MANY_PARTS or len(masks) == 1):
            raise InputError(
                f"The mask {masks[counts.index(most)].name} has {most} values of one part each. "
                "If they number objects, give --classes with the one name of them all. If they "
                "are classes, list them there."
            )
        meaning.take_as_objects(two)


def _numbers(mask: Mask, meaning: Meaning, drawn: Mapping[Colour, int], greys: bool) -> list[int]:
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
    elif meaning.keeps_indexes(mask) if mask.is_coloured else not greys:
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
            f"The mask {mask.name} has {len(mask.shades):,} different values. {AS_PNG}"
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
        f"{NO_MARK} stands for no mark."
    )
