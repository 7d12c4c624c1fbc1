"""A table file to rows of text, whatever saved it."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets import formats, text
from twinlens.data.datasets.text import unguarded
from twinlens.data.tables.workbooks import read_workbook
from twinlens.errors import InputError

_DELIMITERS = "\t,;| "
_SNIFFED_CHARACTERS, _SNIFFED_ROWS = 1 << 16, 200
_MARKUP = re.compile(
    r'\s*(?:\[\s*)?\{\s*"|\s*\[\s*\]\s*$|\s*<(?:\?xml|!doctype|html|annotations)', re.IGNORECASE
)
_SAVE_AS = "Save it as CSV in UTF-8, or as .xlsx."


class Row(NamedTuple):
    number: int
    """As a spreadsheet or an editor shows it, counted from 1."""
    cells: list[str]
    annotator: str = ""


class Sheet(NamedTuple):
    name: str
    """Empty for a text file."""
    rows: list[Row]
    """Without the empty ones."""
    guessed_encoding: bool = False
    tool: str = ""
    """What it was converted from. In such a sheet an empty label is always no answer."""
    with_lists: frozenset[str] = frozenset()
    """The columns in which several values were joined."""
    notices: tuple[str, ...] = ()


def read_sheets(
    path: Path,
    reading: ReadingSettings,
    may_be_list: bool = False,
    from_markup: Callable[[str], Sheet] | None = None,
) -> list[Sheet]:
    """Every visible sheet of a workbook, or the one table of a text file. All cells are text.

    Spaces split no row of what `may_be_list` of paths, which have spaces of their own.
    `from_markup` reads JSON and XML, which are otherwise refused.
    """
    content = text.read_limited(path, reading)
    if content.startswith(b"PK\x03\x04"):
        sheets = read_workbook(content, path, reading)
        return [Sheet(name, _tidied(cells.items())) for name, cells in sheets.items()]
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old .xls or a password-protected workbook. {_SAVE_AS}")
    decoded = text.decode_text(content)
    if decoded is None:
        fault = "holds NUL bytes, so it is" if b"\0" in content else "is"
        raise InputError(f"{path} {fault} not text in UTF-8, UTF-16 or Windows-1252. {_SAVE_AS}")
    table = decoded.content
    if _MARKUP.match(table[:200]):
        if from_markup is not None:
            return [from_markup(table)]
        raise InputError(f"{path} holds JSON, XML or HTML, not a table. {_SAVE_AS}")
    return [Sheet("", _tidied(_parse(table, path, may_be_list)), decoded.is_guessed)]


def _parse(table: str, path: Path, may_be_list: bool) -> Iterator[tuple[int, list[str]]]:
    # Excel's own way to state the delimiter.
    stated = re.match(r'"?sep=([^\r\n" ])"?[,;\t]*(?=[\r\n])', table, re.IGNORECASE)
    table = table[stated.end() :] if stated else table
    delimiter = stated[1] if stated else _delimiter(table[:_SNIFFED_CHARACTERS])
    delimiter = "," if may_be_list and delimiter == " " else delimiter
    reader = _reader(table, delimiter)
    line, quotes_checked = 1, False
    try:
        for cells in reader:
            if not quotes_checked and any("\n" in cell or "\r" in cell for cell in cells):
                # A stray quotation mark would swallow the rows below it without a word.
                quotes_checked = True
                for _ in _reader(table, delimiter, strict=True):
                    pass
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path} cannot be read from row {line} on ({error}). Check its quotation marks."
        ) from error


def _reader(table: str, delimiter: str, strict: bool = False) -> Any:
    lines = io.StringIO(table, newline="")
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _delimiter(sample: str) -> str:
    """The one that most often sets file names apart, then the one that splits most evenly."""

    def score(delimiter: str) -> tuple[bool, int, int]:
        rows: list[list[str]] = []
        with suppress(csv.Error):
            rows.extend(itertools.islice(_reader(sample, delimiter), _SNIFFED_ROWS))
        rows = [row for row in rows if len(row) > 1]
        widths = [len(row) for row in rows]
        evenly = max(map(widths.count, set(widths)), default=0)
        named = sum(any(formats.has_image_suffix(text.plain_path(c)) for c in row) for row in rows)
        # Spaces are in names and titles, so they separate only where nothing else does.
        return bool(rows) and delimiter != " ", named, evenly

    return max(_DELIMITERS, key=score)


def _tidied(rows: Iterable[tuple[int, list[str]]]) -> list[Row]:
    tidy = (Row(n, [unguarded(text.trimmed(cell)) for cell in cells]) for n, cells in rows)
    return [row for row in tidy if any(row.cells)]
