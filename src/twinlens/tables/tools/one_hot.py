"""A column of 0 and 1 for each class, as Roboflow writes it."""

from twinlens.tables.sheets import Row, Sheet
from twinlens.tables.tools.records import sheet_of

FILE_NAME = "_classes.csv"
_UNLABELLED = "unlabeled"  # Roboflow's column for the images that nobody has looked at
_MEANING = {"0": False, "1": True, "0.0": False, "1.0": True, "false": False, "true": True}


def from_columns(sheet: Sheet, tags: bool) -> Sheet | None:
    """None for any other table. With `tags`, a row of zeros says that none applies."""
    first = next((at for at, row in enumerate(sheet.rows) if _is_marks(row)), 0)
    if not first or not all(map(_is_marks, body := sheet.rows[first:])):
        return None
    names = _filled(sheet.rows[first - 1])[1:]
    if not all(names) or any(len(_filled(row)) != len(names) + 1 for row in body):
        return None
    records = []
    for row in body:
        own = [n for n, mark in zip(names, row.cells[1:], strict=False) if _MEANING[mark.lower()]]
        given = [name for name in own if name.lower() != _UNLABELLED]
        records.append(
            (row.number, {"path": row.cells[0], "label": given or (None if own else [])})
        )
    found = sheet_of(records, "a column for each class", tags)
    return found._replace(name=sheet.name, guessed_encoding=sheet.guessed_encoding)


def _filled(row: Row) -> list[str]:
    return row.cells[: max(at + 1 for at, cell in enumerate(row.cells) if cell)]


def _is_marks(row: Row) -> bool:
    marks = _filled(row)[1:]
    return bool(marks) and all(mark.lower() in _MEANING for mark in marks)
