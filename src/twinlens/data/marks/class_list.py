"""--classes: the names of a mask's values or colours, from the lists that people have."""

import csv
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.data.datasets import text
from twinlens.data.marks.marks import NO_MARK, UNMARKED, Colour, Legend, MarkClass, hex_colour
from twinlens.errors import InputError

_WHAT_IT_IS = "Give a text file with one class a line, such as: 1 road"
_AS_A_TABLE = "Write it as a table, with a header such as value,name or name,r,g,b."
_APART, _BYTE = r"[\s,;:=|]+", r"25[0-5]|2[0-4][0-9]|[01]?[0-9]?[0-9]"
_RGB = r"[,;\s]+".join(f"(?P<{band}>{_BYTE})" for band in "rgb")
_OPACITY = r"(?:[,;\s]+(?:255|0|1\.0))?"
_COLOUR = rf"""["']?(?:(?:#|0x)(?P<hex>[0-9a-f]{{6}})(?:ff)?|(?:rgba?)?[(\[]? ?{_RGB}{_OPACITY} ?[)\]]?)["']?"""  # noqa: E501
_VALUE, _NAME = r'"?(?P<value>-?[0-9]{1,5})(?:\.0*|\))?"?', r"(?P<name>\S.*?)"
# Forms of a line, in groups. The first group with a form that every line fits is taken.
_FORMS = [
    [re.compile(form, re.IGNORECASE) for form in group]
    for group in (
        [rf'{_VALUE}\s+{_RGB}(?:\s+[\d.]+){{3}}\s+"{_NAME}"'],  # ITK-SNAP's
        map(_APART.join, itertools.permutations((_VALUE, _NAME, _COLOUR))),
        [rf"{_COLOUR}{_APART}{_NAME}"],
        [rf"{_VALUE}(?:\s+-\s+|{_APART}){_NAME}(?:{_APART}{_COLOUR})?"],
        [rf"{_NAME}{_APART}{_COLOUR}(?::.*)?", rf"{_NAME}:(?:{_RGB})?:[^:]*:[^:]*"],  # CVAT's
        [rf"{_NAME}{_APART}{_VALUE}"],
    )
]
_BARE = re.compile(rf"(?:- )?{_NAME}(?:{_APART}{_COLOUR})?", re.IGNORECASE)
_NUMBER_CELL = re.compile(r"(?:^|[,;\t=|:])\s*-?[0-9]+\s*[,;\t=|:]|[,;\t=|:]\s*[0-9]+$")
# The words of a column's title, the most telling first.
_TITLES = {
    "name": ("name", "title", "label", "class", "category", "description"),
    "value": ("value", "pixel", "grey", "gray", "id", "index", "idx", "code", "label", "class"),
    "colour": ("colour", "color", "rgb", "hex"),
    **{band[0]: (band[0], band) for band in ("red", "green", "blue")},
}
_HEADER_WORDS = {"class", "classes", "label", "labels", "name", "names", "id", "index", "value"}
_HEADER_WORDS |= {"category", "categories", "classname", "pixel", "colour", "color", "r", "g", "b"}
_HOLDERS = "names", "id2label", "classes", "class_names", "labels", "categories"  # in JSON or YAML
_YAML = re.compile(rf"^(?:{'|'.join(_HOLDERS)}) ?:(?:\s*[\[{{#]|\s*\n\s*(?:- |\S+:))", re.MULTILINE)
# An empty line, a comment, a rule, or what LabelMe, QGIS and Excel put before the classes.
_PASSED_OVER = re.compile(r"[-=|:\s]*$|#(?![0-9a-fA-F]{6}\b)|__ignore__$|INTERPOLATION:|sep=.$|```")
_LONGEST_LINE, _MOST_TITLES = 300, 3


class _Row(NamedTuple):
    name: str
    value: int | None = None
    colour: Colour | None = None


def read_class_list(path: Path, reading: ReadingSettings) -> Legend:
    """A class without a value has its place in the list, from 0."""
    told = f"The class list {path}"
    if (decoded := text.decode_text(text.read_limited(path, reading))) is None:
        raise InputError(f"{told} is not plain text. {_WHAT_IT_IS}")
    content = "\n".join(text.split_lines(text.trimmed(decoded.content)))
    is_json = re.match(r'[\[{<]\s*["\'{?\[\d]', content) and content[-1] in "]}>"
    rows = (_of_structure if is_json or _YAML.search(content) else _of_lines)(content, told)
    rows = [row for row in rows if (row.value or 0) >= 0]  # the others are unmarked anyway
    if not 0 < len(rows) <= UNMARKED + 1 or not all(row.name for row in rows):
        raise InputError(f"{told} must name from 1 to {UNMARKED} classes. {_WHAT_IT_IS}")
    values = [at if row.value is None else row.value for at, row in enumerate(rows)]
    # Values or colours may share a name. Lines that are known by their place alone may not.
    bare = [row.name for row in rows if row == _Row(row.name) and row.name != NO_MARK]
    colours = [hex_colour(row.colour) for row in rows if row.colour and row.value is None]
    for listed in (bare, values, colours):
        if twice := [each for at, each in enumerate(listed) if each in listed[:at]]:
            raise InputError(f"{told} lists {twice[0]} twice. Keep one of them.")
    free, numbers = [n for n in range(UNMARKED) if n not in values], {NO_MARK: UNMARKED}
    for row, value in zip(rows, values, strict=True):
        if row.name not in numbers:
            if value >= UNMARKED and not free:
                raise InputError(f"{told} has over {UNMARKED} classes. Merge some of them.")
            numbers[row.name] = value if value < UNMARKED else free.pop(0)
    shared = [row.colour for row in rows]  # a colour that two values have tells nothing
    return tuple(
        MarkClass(name, numbers[name], value, colour if shared.count(colour) == 1 else None)
        for (name, _, colour), value in zip(rows, values, strict=True)
    )


def _of_lines(content: str, told: str) -> list[_Row]:
    whole = [line for line in text.split_lines(content) if not _PASSED_OVER.match(_inner(line))]
    if len(whole) > UNMARKED + 1 + _MOST_TITLES or any(len(e) > _LONGEST_LINE for e in whole):
        raise InputError(
            f"{told} has {len(whole):,} lines, and may have {UNMARKED} of up to {_LONGEST_LINE} "
            f"characters. {_WHAT_IT_IS}"
        )
    lines = [*map(_inner, whole)]
    for at, line in enumerate(lines[:_MOST_TITLES]):
        if _NUMBER_CELL.search(line) or re.match(r"[\d#]", line):
            break
        mark = max("\t;,|", key=whole[at].count)
        titles, *cells = (
            next(csv.reader([e], delimiter=mark, skipinitialspace=True)) for e in whole[at:]
        )
        words = set(_words(line))
        is_header = words <= _HEADER_WORDS and bool(words - {"r", "g", "b"})
        rows = _of_table(titles, cells, told) if mark in line else None
        if not rows and (rows := _in_one_form(lines[at + 1 :], told)):
            # Above numbered lines, another is a title, unless it may be their class 0.
            is_numbered = all(_NUMBER_CELL.search(e) or e[0].isdigit() for e in lines[at + 1 :])
            is_whole = mark in line or any(row.value == 0 for row in rows)
            rows = rows if is_header or (is_numbered and is_whole) else None
        if rows or (is_header and not _in_one_form(lines[at + 2 :], told)):
            console.say(f"{told}: {line} is taken as a header.")
            rows = rows or _as_names(lines[at + 1 :], told)
            if mark in line and (
                odd := [r.name for r in rows if mark in r.name and r == _Row(r.name)]
            ):
                raise InputError(f"{told} has the line {odd[0]}, unlike its header. Correct it.")
            return rows
        if len(lines) == at + 2 or (at == 0 and _in_one_form(lines, told)):
            break
    return _in_one_form(lines, told) or _as_names(lines, told)


def _inner(line: str) -> str:
    """Without a spreadsheet's empty cells, or its quotation marks around the whole line."""
    return re.sub(r'^"([^"]*)"$', r"\1", text.trimmed(text.trimmed(line).strip(",;|")))


def _as_names(lines: Sequence[str], told: str) -> list[_Row]:
    rows = [_row(**found.groupdict()) for line in lines if (found := _BARE.fullmatch(line))]
    if odd := next((row.name for row in rows if _NUMBER_CELL.search(row.name)), None):
        raise InputError(f"{told} has the line {odd}, and not all are of that form. {_AS_A_TABLE}")
    return rows


def _in_one_form(lines: Sequence[str], told: str) -> list[_Row] | None:
    def doubts(rows: list[_Row]) -> tuple[int, bool]:
        """Numbers are seldom part of a name. Of four in a row, the value is the one that rises."""
        values = [row.value or 0 for row in rows]
        return sum(c.isdigit() for row in rows for c in row.name), values != sorted(values)

    for group in _FORMS if lines else ():
        if found := sorted((rows for form in group if (rows := _rows_in(form, lines))), key=doubts):
            if any(rows != found[0] and doubts(rows) == doubts(found[0]) for rows in found):
                raise InputError(f"{told} does not show which number is the value. {_AS_A_TABLE}")
            return found[0]
    return None


def _rows_in(form: re.Pattern[str], lines: Sequence[str]) -> list[_Row] | None:
    found = [each for each in itertools.takewhile(bool, map(form.fullmatch, lines)) if each]
    rows = [_row(**each.groupdict()) for each in found]
    if len(rows) < len(lines) or any(_NUMBER_CELL.search(row.name) for row in rows):
        return None
    if (place := form.groupindex.get("value")) is None:
        return rows
    values, names = {row.value or 0 for row in rows}, [r.name for r in rows if r.name != NO_MARK]
    if len(values) < len(rows) and (place > 1 or all(row.colour for row in rows)):
        return None
    if all(each.groupdict().get("b") == "255" for each in found) and max(values) > len(rows):
        return None  # red, green, blue and opacity
    # Names such as "grade 1" and "grade 2" keep their numbers.
    is_in_name = any(each.string[each.end("name") : each.start("value")] == " " for each in found)
    return None if is_in_name and (len({*names}) < len(names) or len(rows) == 1) else rows


def _of_table(titles: list[str], cells: list[list[str]], told: str) -> list[_Row] | None:
    """Columns are known by their titles and by what they hold. Others are passed over."""
    if not cells or any("".join(row[len(titles) :]).strip() or len(row) < 2 for row in cells):
        return None
    columns = [
        [text.trimmed(c) for c in each] for each in itertools.zip_longest(*cells, fillvalue="")
    ]
    forms = dict.fromkeys("rgb", _BYTE) | {"value": _VALUE, "colour": f"{_COLOUR}|[0-9a-f]{{6}}|"}
    free, chosen = dict(zip(titles, columns, strict=False)), dict[str, list[str]]()
    for role in ("r", "g", "b", "value", "colour", "name"):
        odd = {
            title: [cell for cell in column if not re.fullmatch(forms.get(role, ".+"), cell, re.I)]
            for title, column in free.items()
            if {*_words(title)} & {*_TITLES[role]}
        }
        fitting = {title: free[title] for title in odd if not odd[title]}
        named = ([t for t in fitting if word in _words(t)] for word in _TITLES[role])
        best = next(filter(None, named), [])
        for title in odd if not best else ():
            # A column of names may be called "class", and one of colours may hold their names.
            if (role != "colour" and title.casefold() == role) or 2 * len(odd[title]) <= len(cells):
                raise InputError(f"{told} has {odd[title][0]!r} under {title}. Correct that cell.")
        if role == "value" and len({tuple(fitting[title]) for title in best}) > 1:
            raise InputError(f"{told} has both {best[0]} and {best[1]}. Keep the masks' one.")
        if best:
            chosen[role] = free.pop(min(best, key=len))
    # Numbers under an unknown title may be the values.
    has_numbers = any(cell[:1].isdigit() for column in free.values() for cell in column)
    if "name" not in chosen or ("value" not in chosen and has_numbers):
        return None
    return [
        _row(**dict(zip(chosen, row, strict=True))) for row in zip(*chosen.values(), strict=True)
    ]


def _words(title: str) -> list[str]:
    return [word.casefold() for word in re.findall(r"[A-Z]+(?![a-z])|[^\W_][^\W_A-Z]*", title)]


def _of_structure(content: str, told: str) -> list[_Row]:
    """JSON or YAML: names, values and colours as a list or a mapping, as in YOLO's data.yaml."""
    try:
        try:
            found = json.loads(content)
        except ValueError:
            found = yaml.load(content, yaml.BaseLoader)  # it builds only texts, lists and mappings
        if isinstance(found, dict):
            holders = (found[key] for key in _HOLDERS if isinstance(found.get(key), list | dict))
            found = next(holders, found)
        entries = [*itertools.islice(_entries(found), UNMARKED + 2)]
    except (yaml.YAMLError, RecursionError, TypeError) as error:
        raise InputError(
            f"{told} holds no list of classes that can be read. {_WHAT_IT_IS}"
        ) from error
    if all(each.keys() == {"name"} for each in entries):
        return [_row(**each) for each in entries if each["name"] != "__ignore__"]
    titles = [*{title: None for each in entries for title in each}]
    if rows := _of_table(titles, [[each.get(t, "") for t in titles] for each in entries], told):
        return rows
    raise InputError(f"{told} does not give each class a name. {_WHAT_IT_IS}")


def _entries(found: Any) -> Iterator[dict[str, str]]:
    """Each class's cells, by their titles."""

    def cell(held: Any) -> str:
        if isinstance(held, list) and len(held) <= 4:
            return ",".join(str(each) for each in held if not isinstance(each, list | dict))
        return "" if isinstance(held, list | dict | None) else str(held)[:_LONGEST_LINE]

    if not isinstance(found, list | dict):
        raise TypeError
    is_keyed = isinstance(found, dict)
    are_values = is_keyed and all(re.fullmatch(_VALUE, key) for key in found)
    for key, held in found.items() if isinstance(found, dict) else (("", e) for e in found):
        own = {"value" if are_values else "name": key} if is_keyed else {}
        if isinstance(held, dict):
            yield own | {title: cell(each) for title, each in held.items()}
        elif "name" not in own:
            yield own | {"name": cell(held)}
        elif re.fullmatch(f"{_VALUE}|{_COLOUR}", cell(held), re.I):
            yield own | {"value" if re.fullmatch(_VALUE, cell(held)) else "colour": cell(held)}
        else:
            raise TypeError


def _row(name: str, value: str | None = None, colour: str = "", **bands: str | None) -> _Row:
    name = text.composed(text.trimmed(re.sub(r"""^(["'])(.+)\1$""", r"\2", name)))
    if colour:
        found = re.fullmatch(_COLOUR, colour, re.I)
        bands = found.groupdict() if found else {"hex": colour}
    rgb = [int(bands.get(band) or -1) for band in "rgb"]
    rgb = rgb if min(rgb) >= 0 else [*bytes.fromhex(bands.get("hex") or "")]
    return _Row(
        NO_MARK if name.casefold() in (NO_MARK, "__ignore__") else name,
        int(re.findall("-?[0-9]+", value)[0]) if value else None,
        (rgb[0], rgb[1], rgb[2]) if rgb else None,
    )
