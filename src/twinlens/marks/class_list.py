"""--classes: one name a line from class 0, each perhaps with its number or its colour."""

import re
from collections import Counter
from pathlib import Path

from twinlens.datasets import text
from twinlens.errors import InputError
from twinlens.marks.marks import UNMARKED, Colour, Legend, MarkClass, hex_colour
from twinlens.settings.reading import ReadingSettings

NO_MARK = "unmarked"  # as a class's name
_LABELME_IGNORE = "__ignore__"  # which its lists put before class 0
_WHAT_IT_IS = "Give a text file with one class name a line, from class 0."
_APART = r"[\s,;:=]+"
_NUMBERED = re.compile(rf"([0-9]{{1,5}})\.?{_APART}(\S.*)")
# "water #3c1098", "water 60 16 152", or CVAT's "water:60,16,152::".
_RGB = "[, ]+".join([r"(\d{1,3})"] * 3)
_COLOURED = re.compile(
    rf"(.*?[^\s,;:=]){_APART}(?:#([0-9a-f]{{6}})|{_RGB}(?::.*)?)",
    re.IGNORECASE,
)
_LONGEST_LINE = 300


def read_class_list(path: Path, reading: ReadingSettings) -> Legend:
    decoded = text.decode_text(text.read_limited(path, reading))
    if decoded is None or re.match(r'\s*[\[{<]\s*["{?\[]', decoded.content):
        raise InputError(f"--classes {path} is not plain text. {_WHAT_IT_IS}")
    lines = [text.trimmed(line).rstrip(",;") for line in text.split_lines(decoded.content)]
    lines = [line for line in lines if line not in ("", _LABELME_IGNORE) and line[:2] != "# "]
    if not 0 < len(lines) <= UNMARKED or max(map(len, lines)) > _LONGEST_LINE:
        raise InputError(
            f"--classes {path} has {len(lines):,} lines, and may have 1 to {UNMARKED} of up to "
            f"{_LONGEST_LINE} characters. {_WHAT_IT_IS}"
        )
    values = list(range(len(lines)))
    numbered = [found for line in lines if (found := _NUMBERED.fullmatch(line))]
    if len(numbered) == len(lines):
        values, lines = [int(each[1]) for each in numbered], [each[2] for each in numbered]
    elif len(numbered) == len(lines) - 1 > 1 and not _NUMBERED.fullmatch(lines[0]):
        raise InputError(f"--classes {path} seems to begin with a header, {lines[0]}. Remove it.")
    names, colours = zip(*map(_name_and_colour, lines), strict=True)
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


def _name_and_colour(line: str) -> tuple[str, Colour | None]:
    colour = None
    if found := _COLOURED.fullmatch(line):
        red, green, blue = bytes.fromhex(found[2]) if found[2] else map(int, found.groups()[2:])
        if max(red, green, blue) <= 255:
            line, colour = found[1], (red, green, blue)
    name = text.composed(text.trimmed(re.sub(r'^"(.+)"$', r"\1", line)))
    return NO_MARK if name.casefold() == NO_MARK else name, colour
