"""Tables that a spreadsheet opens as text, and that twinlens reads back unchanged."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import PathLike
from twinlens.core.system import console, destinations, replacing
from twinlens.core.system.writer import digest_of
from twinlens.data.datasets.text import guarded
from twinlens.data.tables.sheets import read_sheets
from twinlens.errors import InputError


def write_table(
    path: Path,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    opened: replacing.Opener = replacing.atomic_file,
) -> str | None:
    """Write a UTF-8 CSV, atomically, and return its digest. None is an empty cell."""
    with opened(path) as partial:
        with partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            plain = csv.writer(file, lineterminator="\n")
            quoted = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
            plain.writerow(map(guarded, header))
            for row in rows:
                cells = ["" if cell is None else guarded(str(cell)) for cell in row]
                # Some locales split at semicolons and tabs, which would start an unguarded cell.
                splits = any(";" in cell or "\t" in cell or "\r" in cell for cell in cells)
                (quoted if splits else plain).writerow(cells)
        return digest_of(partial)


def table_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> console.Table:
    text = io.StringIO()
    cells = ([guarded(str(cell)) for cell in row] for row in (header, *rows))
    csv.writer(text, lineterminator="\n").writerows(cells)
    return console.Table(text.getvalue().removesuffix("\n"))


def require_replaceable(
    out: Path,
    header: Sequence[str],
    inputs: Iterable[PathLike],
    filled: int | None = None,
    may_add: Callable[[str], bool] = lambda column: False,
    flag: str = "--out",
) -> None:
    """Refuse an --out that holds anything but an earlier table of this kind.

    Such a table has the `header`, and the columns that the verb `may_add`. The verb fills the first
    `filled` columns, or all, so anything further right is the user's work.
    """

    def is_earlier_table(path: Path) -> bool:
        with path.open("rb") as file:  # before a large file of another kind is read
            if header[0].encode() not in file.read(64).replace(b"\0", b""):
                return False
        try:
            found, *rows = _rows_of(path) or [[]]
        except InputError:
            return False
        if [each for each in found if each in header or not may_add(each)] != [*header]:
            return False
        if header[0] == "group" and not all(cells[0].isdigit() for cells in rows):
            return False  # the user's own groups; those of `duplicates` are numbered
        if any(any(cells[filled or len(found) :]) for cells in rows):
            raise InputError(
                f"{flag} {out} has labels or notes filled in, which would be lost. "
                "Choose another name."
            )
        return True

    destinations.require_replaceable(out, is_earlier_table, inputs, flag)


def _rows_of(path: Path) -> list[list[str]]:
    sheets = read_sheets(path, ReadingSettings(max_table_mb=path.stat().st_size))
    return [row.cells for sheet in sheets for row in sheet.rows]
