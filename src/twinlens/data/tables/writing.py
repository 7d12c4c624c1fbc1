"""Tables that a spreadsheet opens as text, and that twinlens reads back unchanged."""

import csv
import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from twinlens.core.system import console, destinations, replacing, storage
from twinlens.data.datasets.text import guarded


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str | None:
    """Write a UTF-8 CSV, atomically, and return its digest. None is an empty cell."""
    with replacing.atomic_file(path) as partial:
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


def digest_of(path: Path) -> str | None:
    """None if there is no such file."""
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
    except OSError:
        return "unreadable"


def keep_edited(path: Path, name: Path) -> None:
    """Copy a table that is about to be replaced to `name` with a number, and say so."""
    storage.write_bytes(copy := destinations.first_unused(name), path.read_bytes())
    console.say(f"{path} was edited, and is about to be replaced. A copy is kept in {copy}.")
