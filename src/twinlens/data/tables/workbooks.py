"""Excel workbooks, with each cell as the text that Excel shows."""

import datetime
import io
import itertools
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.text import require_table_size
from twinlens.errors import InputError, import_extra

UNCOMPUTED = "\0formula"
"""Stands for a formula that failed or was saved without its result. No cell can hold it."""

_EXCEL_ROWS = 1 << 20
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell [^>]{0,40}ref="([A-Z]{1,3}\d{1,7}:[A-Z]{1,3}\d{1,7})"')
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >]")

Cells = dict[int, list[str]]
"""The rows that hold anything, by their number."""


def read_workbook(content: bytes, path: Path, reading: ReadingSettings) -> dict[str, Cells]:
    """The visible sheets, by name."""
    openpyxl = import_extra("openpyxl", "excel", f"Reading {path}")
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        parts = [part for part in archive.infolist() if "/media/" not in part.filename]
        require_table_size(path, sum(part.file_size for part in parts), reading)
        with warnings.catch_warnings(action="ignore"):  # on styles and extensions, unused here

            def load(results: bool) -> Any:
                return openpyxl.load_workbook(
                    io.BytesIO(content), read_only=True, data_only=results
                )

            sheets = {}
            for sheet in load(results=True).worksheets:
                if sheet.sheet_state == "visible":
                    xml = archive.read(sheet._worksheet_path)
                    formulas = load(results=False)[sheet.title] if _FORMULA.search(xml) else None
                    sheets[sheet.title] = cells = _cells(sheet, formulas)
                    for merged in _MERGED.findall(xml):
                        _fill_down(cells, *openpyxl.utils.range_boundaries(merged.decode()))
            return sheets
    except InputError:
        raise
    except Exception as error:  # zip, XML and openpyxl errors of every class
        raise InputError(
            f"{path} is not a readable .xlsx workbook ({error}). Save it as CSV or .xlsx."
        ) from error


def _cells(sheet: Any, formulas: Any) -> Cells:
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
        return "TRUE" if value else "FALSE"
    if isinstance(value, int | float):
        if digits := re.fullmatch(r"(0{1,30})(?:\.(0{1,30}))?", cell.number_format or ""):
            decimals = len(digits[2] or "")
            if round(value, decimals) == value:  # Never merge values that only look alike.
                return f"{value:0{len(digits[0])}.{decimals}f}"
        return str(int(value)) if float(value).is_integer() else f"{value:.15g}"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value)


def _fill_down(cells: Cells, column: int, top: int, _last_column: int, bottom: int) -> None:
    """A label in a cell merged over several rows belongs to each of them."""
    first = cells.get(top, [])
    if 0 < column <= len(first):
        for number in range(top + 1, min(bottom, _EXCEL_ROWS) + 1):
            if row := cells.get(number):
                row += [""] * (column - len(row))
                row[column - 1] = first[column - 1]
