"""Tables as rows of text: from text files, whatever saved them, from workbooks, and from values."""

import csv
import datetime
import io
import itertools
import json
import math
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets import formats, text
from twinlens.data.tables.tags import NO_TAGS, TAG_SEPARATOR
from twinlens.errors import InputError, import_extra

ANNOTATOR = "annotator"  # the key of a record that says who gave it
UNCOMPUTED = "\0formula"
"""Stands for a formula that failed or was saved without its result. No cell can hold it."""

_EXCEL_ROWS = 1 << 20
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell [^>]{0,40}ref="([A-Z]{1,3}\d{1,7}:[A-Z]{1,3}\d{1,7})"')
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >]")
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
    part: str = ""
    """Of an export, such as Train."""
    checksum: str = ""
    """Of the image, in a file that `predict` began."""
    is_guess: bool = False
    """Nothing shows that a person has looked at this label."""


class Sheet(NamedTuple):
    name: str
    """Empty for a text file."""
    rows: list[Row]
    """Without the empty ones."""
    guessed_encoding: bool = False
    tool: str = ""
    """What it was converted from."""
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
    `from_markup` reads JSON and XML.
    """
    content = text.read_limited(path, reading)
    if content.startswith(b"PK\x03\x04"):
        return _read_workbook(content, path, reading)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old .xls or a password-protected workbook. {_SAVE_AS}")
    decoded = text.decode_text(content)
    if decoded is None:
        fault = "holds NUL bytes, so it is" if b"\0" in content else "is"
        raise InputError(f"{path} {fault} not text in UTF-8, UTF-16 or Windows-1252. {_SAVE_AS}")
    table = decoded.content
    if from_markup and _MARKUP.match(table[:200]):
        return [from_markup(table)]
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
    tidy = (Row(n, [text.unguarded(text.trimmed(cell)) for cell in cells]) for n, cells in rows)
    return [row for row in tidy if any(row.cells)]


def _read_workbook(content: bytes, path: Path, reading: ReadingSettings) -> list[Sheet]:
    openpyxl = import_extra("openpyxl", "excel", f"Reading {path}")
    load, sheets = partial(openpyxl.load_workbook, io.BytesIO(content), read_only=True), []
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        parts = [part for part in archive.infolist() if "/media/" not in part.filename]
        text.require_table_size(path, sum(part.file_size for part in parts), reading)
        with warnings.catch_warnings(action="ignore"):  # on styles and extensions, unused here
            for sheet in (s for s in load(data_only=True) if s.sheet_state == "visible"):
                xml = archive.read(sheet._worksheet_path)
                cells = _cells(sheet, load()[sheet.title] if _FORMULA.search(xml) else None)
                for merged in _MERGED.findall(xml):
                    _fill_down(cells, *openpyxl.utils.range_boundaries(merged.decode()))
                sheets.append(Sheet(sheet.title, _tidied(cells.items())))
    except InputError:
        raise
    except Exception as error:  # zip, XML and openpyxl errors of every class
        raise InputError(
            f"{path} is not a readable .xlsx workbook ({error}). Save it as CSV or .xlsx."
        ) from error
    return sheets


def _fill_down(cells: dict[int, list[str]], column: int, top: int, _last: int, bottom: int) -> None:
    """A label in a cell merged over several rows belongs to each of them."""
    first = cells.get(top, [])
    if 0 < column <= len(first):
        for number in range(top + 1, min(bottom, _EXCEL_ROWS) + 1):
            if row := cells.get(number):
                row += [""] * (column - len(row))
                row[column - 1] = first[column - 1]


def _cells(sheet: Any, formulas: Any) -> dict[int, list[str]]:
    """The rows that hold anything, by their number, as Excel shows them."""

    def rows_of(each: Any) -> Any:
        each.reset_dimensions()  # Some programs state a wrong size.
        return itertools.islice(each.iter_rows(), _EXCEL_ROWS)

    cells = {}
    written = rows_of(formulas) if formulas is not None else itertools.repeat(())
    for number, (row, as_written) in enumerate(zip(rows_of(sheet), written, strict=False), 1):
        texts = [_shown(each) for each in row]
        for column, each in enumerate(as_written):
            result = row[column]
            lacks_result = result.value is None and result.data_type == "n"
            if each.data_type == "f" and (lacks_result or result.data_type == "e"):
                texts[column] = UNCOMPUTED
        if any(texts):
            cells[number] = texts
    return cells


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if digits := re.fullmatch(r"(0{1,30})(?:\.(0{1,30}))?", cell.number_format or ""):
            decimals = len(digits[2] or "")
            if round(value, decimals) == value:  # Never merge values that only look alike.
                return f"{value:0{len(digits[0])}.{decimals}f}"
        return str(int(value)) if float(value).is_integer() else f"{value:.15g}"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value)


def plain_value(value: Any) -> Any:
    """In Python's own types, from NumPy, torch, pandas, Polars or Arrow."""
    for way in ("as_py", "to_pylist", "tolist", "to_list"):
        if hasattr(value, way):
            return plain_value(getattr(value, way)())
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def cell_text(value: Any) -> str:
    """A value of JSON, Parquet or Python. Several are joined as tags are. A gap is empty."""
    value = plain_value(value)
    if isinstance(value, list | tuple | set | frozenset):
        return TAG_SEPARATOR.join(sorted(set(map(cell_text, value)) - {""}))
    if isinstance(value, Mapping):
        return json.dumps(value, default=str)
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(value, Real) and not isinstance(value, int):
        number = float(value)  # pandas holds whole numbers so once one is missing
        return "" if math.isnan(number) else str(int(number) if number.is_integer() else number)
    return text.trimmed(str(value))


def sheet_of(
    records: Iterable[tuple[int, Mapping[str, Any]]], tool: str, tags: bool = False
) -> Sheet:
    """Each comes with its place in the file. For `tags`, an empty list says that none applies."""
    records = list(records)
    header = list(dict.fromkeys(key for _, each in records for key in each if key != ANNOTATOR))
    rows, with_lists = [Row(0, header)], set[str]()
    for number, record in records:
        lists = {key: value for key, value in record.items() if isinstance(value, list)}
        with_lists |= {key for key, value in lists.items() if len(set(map(str, value))) > 1}
        cells = [
            NO_TAGS if tags and lists.get(key) == [] else cell_text(record.get(key))
            for key in header
        ]
        rows.append(Row(number, cells, cell_text(record.get(ANNOTATOR))))
    return Sheet("", rows if records else [], tool=tool, with_lists=frozenset(with_lists))
