"""The tables of `predict`, `suggest`, `similar` and `duplicates`: printed, or written safely."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import PathLike
from twinlens.core.system import console, destinations
from twinlens.data.datasets.text import guarded
from twinlens.data.tables.sheets import read_sheets
from twinlens.data.tables.writing import keep_edited
from twinlens.errors import InputError

_MEASURES = re.compile(r"(?:p|area)\(.*\)|score|review", re.DOTALL)  # which a prediction may add


def table_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> console.Table:
    text = io.StringIO()
    cells = ([guarded(str(cell)) for cell in row] for row in (header, *rows))
    csv.writer(text, lineterminator="\n").writerows(cells)
    return console.Table(text.getvalue().removesuffix("\n"))


def require_replaceable(
    out: Path, header: Sequence[str], inputs: Iterable[PathLike], filled: int | None = None
) -> None:
    """Refuse an --out that holds anything but an earlier table of this kind, as it was written.

    The verb fills the first `filled` columns, or all, so anything further right is the user's work.
    """

    def is_earlier_table(path: Path) -> bool:
        with path.open("rb") as file:  # before a large file of another kind is read
            if header[0].encode() not in file.read(64).replace(b"\0", b""):
                return False
        try:
            sheets = read_sheets(path, ReadingSettings(max_table_mb=path.stat().st_size))
        except InputError:
            return False
        rows = [row.cells for sheet in sheets for row in sheet.rows]
        if not rows or [c for c in rows[0] if c in header or not _MEASURES.fullmatch(c)] != [
            *header
        ]:
            return False
        if header[0] == "group" and not all(cells[0].isdigit() for cells in rows[1:]):
            return False  # the user's own groups; those of `duplicates` are numbered
        if any(any(cells[filled or len(rows[0]) :]) for cells in rows[1:]):
            raise InputError(
                f"--out {out} has labels or notes filled in, which would be lost. "
                "Choose another name."
            )
        return True

    destinations.require_replaceable(out, is_earlier_table, inputs)


def keep_corrections(out: Path, rows: Iterable[Sequence[object]]) -> None:
    """Copy a table of predictions aside if a row has another label with the same confidence.

    That was the user's hand, since another model would have given another number.
    """
    if not out.is_file() or not out.stat().st_size:
        return
    label_of = {(guarded(str(path)), str(sure)): guarded(str(c)) for path, c, sure, *_ in rows}
    (sheet,) = read_sheets(out, ReadingSettings(max_table_mb=out.stat().st_size))
    old = ([guarded(cell) for cell in row.cells] for row in sheet.rows if len(row.cells) > 2)
    if any(label_of.get((path, sure), label) != label for path, label, sure, *_ in old):
        keep_edited(out, out.with_stem(f"{out.stem}-edited"))
