"""One image's marks as a run keeps them, and their classes as --classes lists them."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image, PngImagePlugin

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.data.datasets import text
from twinlens.errors import InputError

UNMARKED = 255
Colour = tuple[int, int, int]

NO_MARK = "unmarked"  # as a class's name
_WHAT_IT_IS = "Give a text file with one class name a line, from class 0."
_APART = r"[\s,;:=]+"
_RGB = "[,\\s]+".join(rf"(?P<{band}>\d{{1,3}})" for band in "rgb")
_COLOUR = rf"(?:#(?P<hex>[0-9a-f]{{6}})|[(\[]?{_RGB}[)\]]?)"
_VALUE, _NAME = r"(?P<value>[0-9]{1,5})\.?", r"(?P<name>\S.*?)"
# The first that every line fits is taken.
_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf'{_VALUE}\s+{_RGB}(?:\s+[\d.]+){{3}}\s+"{_NAME}"',  # ITK-SNAP's
        rf"{_COLOUR}{_APART}{_NAME}",
        rf"{_VALUE}{_APART}{_NAME}(?:{_APART}{_COLOUR})?",
        rf"{_NAME}{_APART}{_COLOUR}(?::.*)?",  # with CVAT's ending
        rf"{_NAME}{_APART}{_VALUE}",
        rf"{_NAME}(?:{_APART}{_COLOUR})?",
    )
]
_HEADER_WORDS = {"class", "classes", "label", "labels", "name", "names", "id", "index", "value"}
_HEADER_WORDS |= {"colour", "color", "r", "g", "b"}
# An empty line, a comment, or what LabelMe's lists put before class 0.
_PASSED_OVER = re.compile(r"$|#(?![0-9a-fA-F]{6}\b)|__ignore__$")
_LONGEST_LINE = 300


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


def read_class_list(path: Path, reading: ReadingSettings) -> Legend:
    """One name a line from class 0, each perhaps with its number or its colour."""
    decoded = text.decode_text(text.read_limited(path, reading))
    if decoded is None or re.match(r'\s*[\[{<]\s*["{?\[]', decoded.content):
        raise InputError(f"--classes {path} is not plain text. {_WHAT_IT_IS}")
    lines = [text.trimmed(line).rstrip(",;") for line in text.split_lines(decoded.content)]
    lines = [line for line in lines if not _PASSED_OVER.match(line)]
    words = set(re.findall(r"[^\W_]+", "".join(lines[:1]).casefold()))
    if words <= _HEADER_WORDS and words - {"r", "g", "b"}:
        console.say(f"--classes {path}: {lines.pop(0)} is taken as a header.")
    if not 0 < len(lines) <= UNMARKED or max(map(len, lines)) > _LONGEST_LINE:
        raise InputError(
            f"--classes {path} has {len(lines):,} lines, and may have 1 to {UNMARKED} of up to "
            f"{_LONGEST_LINE} characters. {_WHAT_IT_IS}"
        )
    rows = next(filter(None, (_rows_in(form, lines) for form in _FORMS)))
    values = [int(row.get("value") or at) for at, row in enumerate(rows)]
    names, colours = [*map(_name, rows)], [*map(_colour, rows)]
    named = [name for name in names if name != NO_MARK]
    for listed in (named, values, [hex_colour(each) for each in colours if each]):
        if twice := [each for each, count in Counter(listed).items() if count > 1]:
            raise InputError(f"--classes {path} lists {twice[0]} twice. Keep one of them.")
    free = (number for number in range(UNMARKED) if number not in values)
    numbers = [
        UNMARKED if name == NO_MARK else value if value < UNMARKED else next(free)
        for name, value in zip(names, values, strict=True)
    ]
    return tuple(map(MarkClass, names, numbers, values, colours))


def class_list_text(legend: Legend) -> str:
    """For masks of the classes' numbers."""
    return "".join(f"{each.number} {each.name}\n" for each in legend if each.number != UNMARKED)


def _rows_in(form: re.Pattern[str], lines: list[str]) -> list[dict[str, str]] | None:
    """Names such as "grade 1" and "grade 2" keep their numbers."""
    rows = [found.groupdict() for line in lines if (found := form.fullmatch(line))]
    names = [name for name in map(_name, rows) if name != NO_MARK]
    is_ambiguous = form is _FORMS[-2] and (len(set(names)) < len(names) or len(lines) == 1)
    return rows if len(rows) == len(lines) and not is_ambiguous else None


def _name(row: dict[str, str]) -> str:
    name = text.composed(text.trimmed(re.sub(r'^"(.+)"$', r"\1", row["name"])))
    return NO_MARK if name.casefold() == NO_MARK else name


def _colour(row: dict[str, str]) -> Colour | None:
    bands = [min(int(row[band]), 255) for band in "rgb" if row.get(band)]
    bands = bands or [*bytes.fromhex(row.get("hex") or "")]
    return (bands[0], bands[1], bands[2]) if bands else None
