"""A table file to rows of text, whatever saved it."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from twinlens.data import text
from twinlens.data.writing import unguarded
from twinlens.errors import InputError
from twinlens.settings.reading import ReadingSettings

_DELIMITERS = ",;\t|"
_SNIFFED_CHARACTERS, _SNIFFED_ROWS = 1 << 16, 200
_SAVE_AS = "Save it as CSV or .xlsx."


class Row(NamedTuple):
    number: int
    """As a spreadsheet or an editor shows it, counted from 1."""
    cells: list[str]


class Sheet(NamedTuple):
    name: str
    """Empty for a text file."""
    rows: list[Row]
    """Without the empty ones."""


def read_sheets(path: Path, reading: ReadingSettings) -> list[Sheet]:
    """Every visible sheet of a workbook, or the one table of a text file. All cells are text."""
    content = text.read_limited(path, reading)
    if content.startswith(b"PK\x03\x04"):
        from twinlens.data.workbooks import read_workbook

        sheets = read_workbook(content, path, reading)
        return [Sheet(name, _tidied(enumerate(rows, 1))) for name, rows in sheets]
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old .xls or a password-protected workbook. {_SAVE_AS}")
    decoded = text.decode_text(content)
    if decoded is None:
        raise InputError(f"{path} is not a table in UTF-8, UTF-16 or Windows-1252. {_SAVE_AS}")
    return [Sheet("", _tidied(_parse(decoded, path)))]


def _parse(table: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    # Excel's own way to state the delimiter.
    stated = re.match(r'"?sep=([^\r\n" ])"?[,;\t]*(?=[\r\n])', table, re.IGNORECASE)
    delimiter = stated[1] if stated else _delimiter(table)
    table = table[stated.end() :] if stated else table
    reader = _reader(table, delimiter)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line and _swallows_rows(cells, delimiter, table, line):
                raise csv.Error("a quotation mark is never closed")
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Row {line} of {path} cannot be read ({error}). Check its quotation marks."
        ) from error


def _reader(table: str, delimiter: str, strict: bool = False) -> "csv._reader":
    lines = io.StringIO(table, newline="")
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _swallows_rows(cells: list[str], delimiter: str, table: str, line: int) -> bool:
    """Whether a cell of several lines is only a stray quotation mark that ran on."""
    try:
        for _ in _reader(table, delimiter, strict=True):
            pass
    except csv.Error:
        return True
    return False


def _delimiter(table: str) -> str:
    """The one that splits the most rows, and into the same number of cells."""

    def score(delimiter: str) -> tuple[int, int]:
        widths = []
        try:
            for cells in itertools.islice(_reader(sample, delimiter), _SNIFFED_ROWS):
                widths.append(len(cells))
        except csv.Error:
            pass
        split = [width for width in widths if width > 1]
        return len(split), max(map(split.count, set(split)), default=0)

    sample = table[:_SNIFFED_CHARACTERS]
    return max(_DELIMITERS, key=score)


def _tidied(rows: Iterator[tuple[int, list[str]]]) -> list[Row]:
    tidy = (Row(n, [unguarded(text.trimmed(cell)) for cell in cells]) for n, cells in rows)
    return [row for row in tidy if any(row.cells)]
