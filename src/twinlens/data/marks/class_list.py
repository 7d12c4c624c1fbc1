"""--classes: the names of a mask's values or colours, from the lists that people have."""

import csv
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.data.datasets import text
from twinlens.data.marks.marks import NO_MARK, UNMARKED, Colour, Legend, MarkClass, hex_colour
from twinlens.errors import InputError

_WHAT_IT_IS = "Give a text file with one class a line, such as: 1 road"
_AS_A_TABLE = "Write it as a table, with a header such as value,name or name,r,g,b."
_APART, _BYTE = r"[\s,;:=|]+", r"25[0-5]|2[0-4][0-9]|[01]?[0-9]?[0-9]"
_RGB = r"[,;\s]+".join(f"(?P<{band}>{_BYTE})" for band in "rgb")
_COLOUR = rf'"?(?:#(?P<hex>[0-9a-f]{{6}})(?:ff)?|(?:rgb)?[(\[]?{_RGB}[)\]]?)"?'
_VALUE, _NAME = r'"?(?P<value>-?[0-9]{1,5})(?:\.0*)?"?', r"(?P<name>\S.*?)"
# These would also fit "grade 1" and "grade 2", so they count only if the names still differ.
_SLICER = rf"{_VALUE}\s+{_NAME}\s+{_RGB}\s+\d+"
_VALUE_LAST = rf"{_NAME}{_APART}{_VALUE}"
# The first that every line fits is taken.
_FORMS = (
    rf'{_VALUE}\s+{_RGB}(?:\s+[\d.]+){{3}}\s+"{_NAME}"',  # ITK-SNAP's
    rf"{_VALUE} {_RGB} (?:{_BYTE}) {_NAME}",  # QGIS's .clr
    rf"{_VALUE}{_APART}{_COLOUR}(?:,\d+)?{_APART}{_NAME}",  # QGIS's, with an opacity
    rf"{_COLOUR}{_APART}{_NAME}",  # CamVid's
    _SLICER,
    rf"{_VALUE}(?:\s+-\s+|{_APART}){_NAME}(?:{_APART}{_COLOUR})?",
    rf"{_NAME}{_APART}{_COLOUR}(?::.*)?",  # with CVAT's ending
    rf"{_NAME}:(?:{_RGB})?:[^:]*:[^:]*",  # CVAT's, where a colour may be missing
    _VALUE_LAST,
)
_NAME_ALONE = rf"{_NAME}(?:{_APART}{_COLOUR})?"
# A name never has one: its line was misread, and the classes might shift.
_NUMBER_CELL = re.compile(
    r"(?:^|[,;\t|])\s*(?:-?\d+|#\w{6})\s*[,;\t|=:]|(?:[,;\t|=]|: )\s*(?:\d+|#\w{6})$"
)
# The words of a column's title, the most telling first. Names are looked for last.
_TITLES = {
    **{band[0]: (band[0], band) for band in ("red", "green", "blue")},
    "value": ("value", "pixel", "grey", "gray", "id", "index", "idx", "code", "label", "class"),
    "colour": ("colour", "color", "rgb", "hex"),
    "name": ("name", "title", "label", "class", "category", "description"),
}
_CELLS = dict.fromkeys("rgb", _BYTE) | {"value": _VALUE, "colour": f"{_COLOUR}|", "name": ".+"}
_HEADER_WORDS = {"class", "classes", "label", "labels", "name", "names", "id", "index", "value"}
_HEADER_WORDS |= {"category", "categories", "classname", "pixel", "colour", "color", "r", "g", "b"}
_STRUCTURED = re.compile(r'\A[\[{<]\s*["\'{?\[]|^names ?:', re.MULTILINE)  # JSON, XML or YOLO's
# An empty line, a comment, a rule, or what LabelMe, QGIS and Excel put before the classes.
_PASSED_OVER = re.compile(r"[-=|:\s]*$|#(?![0-9a-fA-F]{6}\b)|__ignore__$|INTERPOLATION:|sep=.$|```")
_LONGEST_LINE, _MOST_ABOVE = 300, 3  # characters, and lines above the classes


class _Row(NamedTuple):
    name: str
    value: int | None
    colour: Colour | None


def read_class_list(path: Path, reading: ReadingSettings) -> Legend:
    """A class without a value has its place in the list, from 0."""
    told = f"The class list {path}"
    rows = _rows_of(_lines_of(path, reading, told), told)
    rows = [row for row in rows if (row.value or 0) >= 0]  # the others are unmarked anyway
    values = [at if row.value is None else row.value for at, row in enumerate(rows)]
    if not rows or not all(row.name for row in rows):
        raise InputError(f"{told} must name from 1 to {UNMARKED} classes. {_WHAT_IT_IS}")
    # Values or colours may share a name. Lines that are known by their place alone may not.
    placed = [row for row in rows if row.value is None]
    names = [row.name for row in placed if not row.colour and row.name != NO_MARK]
    for listed in (names, values, [hex_colour(row.colour) for row in placed if row.colour]):
        if twice := [each for at, each in enumerate(listed) if each in listed[:at]]:
            raise InputError(f"{told} lists {twice[0]} twice. Keep one of them.")
    free, numbers = [n for n in range(UNMARKED) if n not in values], {NO_MARK: UNMARKED}
    for row, value in zip(rows, values, strict=True):
        if row.name not in numbers:
            if value >= UNMARKED and not free:
                raise InputError(f"{told} has over {UNMARKED} classes. Merge some of them.")
            numbers[row.name] = value if value < UNMARKED else free.pop(0)
    colours = [row.colour for row in rows]  # one that two values have tells nothing
    return tuple(
        MarkClass(name, numbers[name], value, colour if colours.count(colour) == 1 else None)
        for (name, _, colour), value in zip(rows, values, strict=True)
    )


def _lines_of(path: Path, reading: ReadingSettings, told: str) -> list[str]:
    if (decoded := text.decode_text(text.read_limited(path, reading))) is None:
        raise InputError(f"{told} is not plain text. {_WHAT_IT_IS}")
    lines = [e for e in text.split_lines(decoded.content) if not _PASSED_OVER.match(_inner(e))]
    if path.suffix.lower() in (".yaml", ".yml") or _STRUCTURED.search("\n".join(lines).lstrip()):
        raise InputError(
            f"{told} is JSON, YAML or XML, which need not number the classes as the masks do: "
            f"YOLO's names leave out the background. {_WHAT_IT_IS}"
        )
    if len(lines) > UNMARKED + 1 + _MOST_ABOVE or any(len(e) > _LONGEST_LINE for e in lines):
        raise InputError(
            f"{told} has {len(lines):,} lines, and may have {UNMARKED} of up to {_LONGEST_LINE} "
            f"characters. {_WHAT_IT_IS}"
        )
    return lines


def _inner(line: str) -> str:
    """Without a spreadsheet's empty cells, or its quotation marks around the whole line."""
    return re.sub(r'^"([^"]*)"$', r"\1", text.trimmed(text.trimmed(line).strip(",;|")))


def _rows_of(lines: list[str], told: str) -> list[_Row]:
    for at, line in enumerate(map(_inner, lines[:_MOST_ABOVE])):
        if _NUMBER_CELL.search(line) or re.match(r"[\d#]", line):
            break
        if rows := _under_header(lines[at], lines[at + 1 :], at == 0, told):
            console.say(f"{told}: {line} is taken as a header.")
            return rows
        if _in_one_form(lines[at:]):
            break
    return _in_one_form(lines) or _as_names(lines, told)


def _under_header(header: str, lines: list[str], is_first: bool, told: str) -> list[_Row]:
    """Nothing if the header may as well be class 0."""
    mark, words = max("\t;,|", key=header.count), set(_words(header))
    has_cells = mark in _inner(header)
    titles, *cells = (
        next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for line in (header, *lines)
    )
    rows = _of_table(titles, cells, told) if has_cells else []
    if rows and (is_first or rows[0].value is not None or rows[0].colour):
        return rows
    is_worded = words <= _HEADER_WORDS and bool(words - {"r", "g", "b"})
    if rows := _in_one_form(lines):
        has_class_0 = len(rows) > 1 and any(row.value == 0 for row in rows)
        return rows if is_worded or has_class_0 or (has_cells and mark in lines[0]) else []
    if is_worded and is_first and not _in_one_form(lines[1:]):
        return _as_names(lines, told)
    return []


def _as_names(lines: Sequence[str], told: str) -> list[_Row]:
    rows = _rows_in(_NAME_ALONE, lines)
    odd = [row.name for row in rows if _NUMBER_CELL.search(row.name)]
    if all(re.search(r'^\d\S*[,;\t]|[,;\t]"?\d', row.name) for row in rows[1:]):  # a table
        odd += [row.name for row in rows[1:]]
    if odd:
        raise InputError(f"{told} has the line {odd[0]}, whose numbers are unclear. {_AS_A_TABLE}")
    return rows


def _in_one_form(lines: Sequence[str]) -> list[_Row]:
    for form in _FORMS:
        rows = _rows_in(form, lines)
        names = [row.name for row in rows if row.name != NO_MARK]
        if form in (_SLICER, _VALUE_LAST) and (len(set(names)) < len(names) or len(rows) == 1):
            continue
        if rows and not any(map(_NUMBER_CELL.search, names)):
            return rows
    return []


def _rows_in(form: str, lines: Sequence[str]) -> list[_Row]:
    """Nothing unless every line fits."""
    rows = []
    for line in lines:
        if not (found := re.fullmatch(form, _inner(line), re.IGNORECASE)):
            return []
        rows.append(_row(**found.groupdict()))
    return rows


def _of_table(titles: list[str], cells: list[list[str]], told: str) -> list[_Row]:
    """Columns are known by their titles and by what they hold. Others are passed over."""
    if not cells or any("".join(row[len(titles) :]).strip() or len(row) < 2 for row in cells):
        return []
    columns = ([*map(text.trimmed, each)] for each in itertools.zip_longest(*cells, fillvalue=""))
    free, chosen = dict(zip(titles, columns, strict=False)), {}
    for role in _TITLES:
        if title := _column_for(role, free, told):
            chosen[role] = free.pop(title)
    # Numbers under an unknown title may be the values.
    has_numbers = any(cell[:1].isdigit() for column in free.values() for cell in column)
    if "name" not in chosen or ("value" not in chosen and has_numbers):
        return []
    return [_row(**{role: chosen[role][at] for role in chosen}) for at in range(len(cells))]


def _column_for(role: str, columns: dict[str, list[str]], told: str) -> str | None:
    for word in _TITLES[role]:
        fitting = []
        for title in (each for each in columns if word in _words(each)):
            odd = [cell for cell in columns[title] if not re.fullmatch(_CELLS[role], cell, re.I)]
            if not odd:
                fitting.append(title)
            elif 2 * len(odd) <= len(columns[title]):  # with more, it is another kind of column
                raise InputError(f"{told} has {odd[0]!r} under {title}. Correct that cell.")
        if role == "value" and len({tuple(columns[title]) for title in fitting}) > 1:
            raise InputError(f"{told} has both {fitting[0]} and {fitting[1]}. Keep the masks' one.")
        if fitting:
            return min(fitting, key=len)
    return None


def _words(title: str) -> list[str]:
    """Also of trainId and class_name."""
    return [word.casefold() for word in re.findall(r"[A-Z]+(?![a-z])|[^\W_][^\W_A-Z]*", title)]


def _row(name: str, value: str | None = None, colour: str = "", **bands: str | None) -> _Row:
    name = text.composed(text.trimmed(re.sub(r'^"(.+)"$', r"\1", name)))
    if found := re.fullmatch(_COLOUR, colour, re.IGNORECASE):
        bands = found.groupdict()
    rgb = [int(level) for band in "rgb" if (level := bands.get(band))]
    rgb = rgb or [*bytes.fromhex(bands.get("hex") or "")]
    return _Row(
        NO_MARK if name.casefold() in (NO_MARK, "__ignore__") else name,
        int(float(value.strip('"'))) if value else None,
        (rgb[0], rgb[1], rgb[2]) if len(rgb) == 3 else None,
    )
