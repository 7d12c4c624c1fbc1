"""--classes: one name a line from class 0, each perhaps with its number or its colour."""

import re
from collections import Counter
from pathlib import Path

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.data.datasets import text
from twinlens.data.marks.marks import UNMARKED, Colour, Legend, MarkClass, hex_colour
from twinlens.errors import InputError

NO_MARK = "unmarked"  # as a class's name
_LABELME_IGNORE = "__ignore__"  # which its lists put before class 0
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
_COMMENT = re.compile(r"#(?![0-9a-f]{6}\b)", re.IGNORECASE)
_LONGEST_LINE = 300


def read_class_list(path: Path, reading: ReadingSettings) -> Legend:
    decoded = text.decode_text(text.read_limited(path, reading))
    if decoded is None or re.match(r'\s*[\[{<]\s*["{?\[]', decoded.content):
        raise InputError(f"--classes {path} is not plain text. {_WHAT_IT_IS}")
    lines = [text.trimmed(line).rstrip(",;") for line in text.split_lines(decoded.content)]
    lines = [
        line for line in lines if line not in ("", _LABELME_IGNORE) and not _COMMENT.match(line)
    ]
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
    if not row.get("hex") and not row.get("r"):
        return None
    red, green, blue = (
        bytes.fromhex(row["hex"])
        if row.get("hex")
        else (min(int(row[band]), 255) for band in "rgb")
    )
    return red, green, blue
