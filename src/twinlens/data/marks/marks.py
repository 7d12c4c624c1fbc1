"""One image's marks as a run keeps them, and what the values and colours of its masks mean."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self, cast

import numpy as np
from PIL import Image, ImageColor, PngImagePlugin

UNMARKED = 255
Colour = tuple[int, int, int]

NO_MARK = "unmarked"  # as a class's name
TWO_NAMES = "background", "foreground"
# As a class's value: the pixels that are transparent, or that no other entry has; or none at all.
TRANSPARENT, ANY_OTHER, NO_VALUE = -1, -2, -3
_COLOURS = "#0072b2", "#f0e442", "#d55e00", "#009e73", "#e879d0", "#56e4e9", "#5d3a9b", "#e69f00"
_MORE = (f"hsl({at * 137.5 % 360},70%,{35 + at % 3 * 15}%)" for at in range(UNMARKED))
USUAL_COLOURS = [cast(Colour, ImageColor.getrgb(each)) for each in (*_COLOURS, *_MORE)]


@dataclass(frozen=True)
class MarkClass:
    name: str
    number: int  # in `Marks` and in maps; UNMARKED for what only stands for no mark
    value: int  # in the user's grey or palette masks
    colour: Colour | None = None


Legend = tuple[MarkClass, ...]
"""A class may have several entries. Of two with one value or colour, the first counts."""
LEFT_OUT = MarkClass(NO_MARK, UNMARKED, UNMARKED)
"""In a legend, it keeps later masks of only 0 and 255 from being read as two classes."""
CLEAR_LEFT_OUT = MarkClass(NO_MARK, UNMARKED, TRANSPARENT)
"""What is transparent, or outside all shapes, is unmarked."""


@dataclass(frozen=True)
class Marks:
    legend: Legend
    png: bytes = field(repr=False)

    @classmethod
    def of(cls, legend: Legend, numbers: np.ndarray) -> Self:
        file = io.BytesIO()
        Image.fromarray(numbers).save(file, "PNG")
        return cls(legend, file.getvalue())

    def numbers(self) -> np.ndarray:
        """(height, width) uint8."""
        return np.asarray(PngImagePlugin.PngImageFile(io.BytesIO(self.png)))


def joined_legend(marks: Sequence[Marks]) -> tuple[Legend, list[np.ndarray]]:
    """One legend for marks of several rounds, and a table (256,) from each one's numbers to it.

    Classes are the same if their names are. One that is named by its number alone is that number.
    """
    joined: dict[str, MarkClass] = {}
    tables = {each.legend: np.full(256, UNMARKED, np.uint8) for each in marks}
    for legend, table in tables.items():
        for own in (each for each in legend if each.number != UNMARKED):
            by_number = {each.number: each for each in joined.values()}
            same = joined.get(own.name) or (
                own.name == str(own.value) and by_number.get(own.number)
            )
            if not same:
                free = (n for n in (own.number, *range(UNMARKED)) if n not in by_number)
                same = joined[own.name] = replace(own, number=next(free, UNMARKED))
            table[own.number] = same.number
    ordered = sorted(joined.values(), key=lambda each: each.number)
    return tuple(ordered), [tables[each.legend] for each in marks]


def legend_of_all(marks: Sequence[Marks]) -> Legend:
    """Every entry of every round, the earliest first, under its joined name and number."""
    joined, tables = joined_legend(marks)
    names = {each.number: each.name for each in joined} | {UNMARKED: NO_MARK}
    rounds = {each.legend: table.tolist() for each, table in zip(marks, tables, strict=True)}
    entries = (
        replace(each, name=names[table[each.number]], number=table[each.number])
        for legend, table in rounds.items()
        for each in legend
    )
    return tuple(dict.fromkeys(entries))


def counts_of(numbers: np.ndarray) -> np.ndarray:
    """(256,): the pixels of each number. np.bincount would copy a large mask at 8 bytes each."""
    return np.array(Image.fromarray(numbers).histogram())


def hex_colour(colour: Colour) -> str:
    return "#" + bytes(colour).hex()


def classes_of(legend: Legend) -> Legend:
    """Each class once, by number."""
    first = {each.number: each for each in reversed(legend) if each.number != UNMARKED}
    return tuple(first[number] for number in sorted(first))


def map_colours(classes: Legend) -> list[Colour]:
    """The masks' own, if they tell all the classes apart."""
    own = [each.colour for each in classes if each.colour]
    return own if len(set(own)) == len(classes) else USUAL_COLOURS[: len(classes)]


def is_background(name: str) -> bool:
    return name.strip("_").casefold() == TWO_NAMES[0]


def are_named(legend: Legend) -> bool:
    """Other classes go by their values or colours."""
    return any(
        each.name not in (str(each.value), each.colour and hex_colour(each.colour))
        for each in classes_of(legend)
    )
