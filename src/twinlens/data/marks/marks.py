"""One image's marks, as a run keeps them."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from PIL import Image, PngImagePlugin

UNMARKED = 255
Colour = tuple[int, int, int]


@dataclass(frozen=True)
class MarkClass:
    name: str
    number: int  # in `Marks` and in maps; UNMARKED for what only stands for no mark
    value: int  # in the user's grey or palette masks
    colour: Colour | None = None


Legend = tuple[MarkClass, ...]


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


def counts_of(numbers: np.ndarray) -> np.ndarray:
    """(256,): the pixels of each number. np.bincount would copy a large mask at 8 bytes each."""
    return np.array(Image.fromarray(numbers).histogram())


def hex_colour(colour: Colour) -> str:
    return "#" + bytes(colour).hex()
