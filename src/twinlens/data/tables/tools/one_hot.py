"""A column of 0 and 1 for each class, as Roboflow writes it."""

from twinlens.core.system.console import listed_briefly
from twinlens.data.datasets.formats import has_image_suffix
from twinlens.data.tables.columns import cell
from twinlens.data.tables.sheets import Sheet
from twinlens.data.tables.tools.records import sheet_of

FILE_NAME = "_classes.csv"
_UNLABELLED = "unlabeled"  # Roboflow's column for the images that nobody has looked at
_MEANING = {"0": False, "1": True, "0.0": False, "1.0": True, "false": False, "true": True}


def from_columns(sheet: Sheet, tags: bool) -> Sheet | None:
    """None for any other table. With `tags`, a row of zeros says that none applies."""
    first = next((at for at, row in enumerate(sheet.rows) if any(map(_is_mark, row.cells))), 0)
    if not first:
        return None
    header, body = sheet.rows[first - 1].cells, sheet.rows[first:]
    columns = {at: [cell(row, at) for row in body] for at, name in enumerate(header) if name}
    marked = [at for at, cells in columns.items() if all(map(_is_mark, cells))]
    others = [at for at, cells in columns.items() if at not in marked and any(cells)]
    # A column that is only partly marks may be a class with a slip in it.
    is_doubtful = any(2 * sum(map(_is_mark, columns[at])) > len(body) for at in others)
    if len(marked) < 2 or not others or is_doubtful:
        return None
    path = next((at for at in others if has_image_suffix(columns[at][0])), others[0])
    kept = {header[at].lower(): at for at in others if header[at].lower() == "group"}
    kept = {"path": path} | kept
    records = []
    for row in body:
        own = [header[at] for at in marked if _MEANING[row.cells[at].lower()]]
        given = [name for name in own if name.lower() != _UNLABELLED]
        record = {name: cell(row, at) for name, at in kept.items()}
        records.append((row.number, record | {"label": given or (None if own else [])}))
    found = sheet_of(records, "a column for each class", tags)
    unread = [header[at] for at in others if at not in kept.values()]
    notices = [f"Each column of 0 and 1 is a class, and {listed_briefly(unread)} is not read."]
    return found._replace(
        name=sheet.name, guessed_encoding=sheet.guessed_encoding, notices=(*notices,) * bool(unread)
    )


def _is_mark(text: str) -> bool:
    return text.lower() in _MEANING
