"""Finding a table's header, and its columns of paths, labels and groups."""

import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from twinlens.core.system.console import listed_briefly
from twinlens.data.datasets import formats
from twinlens.data.tables.sheets import Row
from twinlens.errors import InputError

# In order of preference, in lower case and without spaces or punctuation.
_PATH_NAMES = (
    *("path", "filepath", "imagepath", "imgpath", "relativepath", "fullpath", "filename", "file"),
    *("imagefilename", "imagefile", "imagename", "image", "img", "imgname", "fname", "picture"),
    *("photo", "tile", "imageid", "imgid", "fileid", "name", "id"),
)
_LABEL_NAMES = (
    *("label", "labelname", "class", "classname", "classlabel", "category", "categoryname"),
    *("truelabel", "groundtruth", "target", "classification", "annotation", "tag", "species"),
    *("diagnosis", "choice", "type", "labelid", "classid", "categoryid"),
)
_GROUP_NAMES = ("group", "groupid")
_OTHER_NAMES = (
    *("confidence", "score", "probability", "reason", "note", "comment", "split", "fold"),
    *("date", "size", "width", "height", "url", "patient", "slide"),
)
_INDEX_NAMES = ("", "unnamed0", "index")
_HEADER_WITHIN_ROWS, _PROBED_ROWS = 50, 40
_MOST_COLUMNS = 256


class NoColumns(InputError):
    """The rows do not show which column holds what."""


@dataclass(frozen=True)
class Implied:
    """For a table that may only list images."""

    label: str
    reveals: Callable[[str], bool]
    """Whether a cell shows that its column holds labels after all, whatever its name."""


@dataclass
class Columns:
    path: int
    label: int | Implied
    group: int | None
    header: list[str]
    """Empty if the table has none."""
    body: list[Row]
    width: int
    """Rows that have more cells than this were split at a delimiter inside a cell."""
    notices: list[str] = field(default_factory=list)

    def label_of(self, row: Row) -> str:
        if isinstance(self.label, Implied):
            return self.label.label if cell(row, self.path) else ""
        return cell(row, self.label)


def find_columns(
    rows: list[Row], is_image: Callable[[str], bool], where: str, implied: Implied | None = None
) -> Columns:
    """Known header names decide. Without them, the paths are the column that names images."""
    at = _named_header(rows, is_image)
    if at is None:
        path = _column_of_images(rows, is_image, where)
        first = next(i for i, row in enumerate(rows) if _names_image(cell(row, path), is_image))
        while first > 0 and _continues(rows[first - 1], rows[first:], path):
            first -= 1
        titled = first > 0 and sum(map(bool, rows[first - 1].cells)) > 1
        header, body = rows[first - 1].cells if titled else [], rows[first:]
    else:
        header, body = rows[at].cells, rows[at + 1 :]
        if body and all(len(r.cells) == len(header) + 1 and r.cells[0].isdigit() for r in body):
            header = ["", *header] if all(row.cells[-1] for row in body) else header  # R's style
        path = _named_path(header, body, is_image, where)

    labels = [column for column in _named(header, _LABEL_NAMES) if column != path]
    groups = [column for column in _named(header, _GROUP_NAMES) if column != path]
    width = len(header) or statistics.mode(len(row.cells) for row in body)
    if implied and not labels:
        others = [c for c in range(min(width, _MOST_COLUMNS)) if c != path and c not in groups]
        rows = [Row(0, header), *body]
        labels = [c for c in others if any(implied.reveals(cell(row, c)) for row in rows)][:1]
        if not labels:
            unused = [
                cell(rows[0], c) or f"column {c + 1}"
                for c in others
                if any(cell(row, c) for row in body)
            ]
            said = f"{where}: all rows are {implied.label}; {listed_briefly(unused)} is not read."
            notices = [said] if unused and implied.label else []
            return Columns(path, implied, next(iter(groups), None), header, body, width, notices)
    label = labels[0] if labels else _only_other_column(header, body, width, path, where)
    group = next((column for column in groups if column != label), None)
    columns = Columns(path, label, group, header, body, width)
    for other in labels[1:2]:
        is_twin = _plain(header[other]) == _plain(header[label])
        if is_twin and any(cell(row, label) != cell(row, other) for row in body):
            raise InputError(f"{where} has two columns named {header[label]}. Rename one of them.")
    is_named = label in _named(header, _LABEL_NAMES) and path in _named(header, _PATH_NAMES)
    columns.notices += _guesses(columns, label, is_named, where)
    return columns


def _guesses(columns: Columns, label: int, is_named: bool, where: str) -> list[str]:
    """Nothing, if the header says what each column is."""
    header, used = columns.header, (columns.path, label, columns.group)

    def name(column: int) -> str:
        return (header[column] if column < len(header) else "") or f"column {column + 1}"

    others = [c for c in range(min(columns.width, _MOST_COLUMNS)) if c not in used]
    unused = [name(c) for c in others if any(cell(row, c) for row in columns.body)]
    if is_named and not unused:
        return []
    found = "" if is_named else "there is no header, and "
    if header and not is_named:
        found = f"{listed_briefly(list(filter(None, header)))} is taken as the header, and "
    rest = f", not {listed_briefly(unused)}" if unused else ""
    return [
        f"{where}: {found}labels are read from {name(label)}{rest}. "
        f"Paths are read from {name(columns.path)}."
    ]


def cell(row: Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""


def _plain(name: str) -> str:
    """Without case, punctuation, or a remark in brackets."""
    return re.sub(r"\([^(]*\)|\[[^\[]*\]|[\W_]", "", name[:100].lower())


def _named(header: Sequence[str], names: Sequence[str]) -> list[int]:
    plain = [_plain(each) for each in header]
    return [at for name in names for at, each in enumerate(plain) if each in (name, f"{name}s")]


def _names_image(text: str, is_image: Callable[[str], bool]) -> bool:
    return bool(text) and (formats.has_image_suffix(text) or is_image(text))


def _named_header(rows: list[Row], is_image: Callable[[str], bool]) -> int | None:
    """The row that names both columns, or else the last one above the data that names one."""
    partly = None
    for at, row in enumerate(rows[:_HEADER_WITHIN_ROWS]):
        paths, labels = _named(row.cells, _PATH_NAMES), _named(row.cells, _LABEL_NAMES)
        if paths and labels:
            return at
        if len(row.cells) > 1 and any(_names_image(text, is_image) for text in row.cells):
            break
        if (paths or labels) and len(row.cells) > 1:
            partly = at
    return partly


def _named_path(
    header: list[str], body: list[Row], is_image: Callable[[str], bool], where: str
) -> int:
    """Of `id` and `filename`, say, the one that names images."""
    named = _named(header, _PATH_NAMES)
    for column in named:
        if any(_names_image(cell(row, column), is_image) for row in body[:_PROBED_ROWS]):
            return column
    try:
        return _column_of_images(body, is_image, where, _named(header, _LABEL_NAMES))
    except NoColumns:
        if not named:
            raise
        return named[0]


def _column_of_images(
    rows: list[Row], is_image: Callable[[str], bool], where: str, but: Sequence[int] = ()
) -> int:
    sample = rows[: _HEADER_WITHIN_ROWS + _PROBED_ROWS]

    def score(column: int) -> tuple[int, int, bool]:
        # Numbers may fit numbered images by chance, so extensions count first.
        texts = {cell(row, column) for row in sample}
        suffixes = sum(map(formats.has_image_suffix, texts))
        fitting = suffixes or sum(_names_image(text, is_image) for text in texts)
        return suffixes, fitting, not _counts_rows(sample[1:], column)

    width = min(max((len(row.cells) for row in sample), default=0), _MOST_COLUMNS)
    scores = {column: score(column) for column in range(width) if column not in but}
    best = max(scores, key=scores.__getitem__, default=None)
    if best is None or scores[best][1] == 0:
        raise NoColumns(
            f"{where} has no column that names the images. "
            "Give it the header path,label and one row for each labelled image."
        )
    return best


def _counts_rows(rows: list[Row], column: int) -> bool:
    texts = [cell(row, column) for row in rows]
    return any(texts == [str(start + i) for i in range(len(rows))] for start in (0, 1, 2))


def _continues(row: Row, body: list[Row], path: int) -> bool:
    """Whether a row above the first image is data whose image is missing, and not a header."""
    filled = [text for text in row.cells if text]
    if len(filled) < 2 or filled == [str(i) for i in range(len(filled))]:  # pandas' unnamed columns
        return False
    shares_a_value = any(
        text and text == cell(other, column)
        for other in body[:1000]
        for column, text in enumerate(row.cells)
    )
    return shares_a_value or bool(re.fullmatch(r"\S*[\d/\\]\S*", cell(row, path)[:300]))


def _only_other_column(
    header: list[str], body: list[Row], width: int, path: int, where: str
) -> int:
    others = [c for c in range(width) if c != path and any(cell(row, c) for row in body)]
    others = [c for c in others if c not in _named(header, (*_GROUP_NAMES, *_OTHER_NAMES))]
    if (header and others[:1] == [0] and _plain(header[0]) in _INDEX_NAMES) or (
        len(others) > 1 and others[0] < path and _is_index(body, others[0])
    ):
        others = others[1:]
    if len(others) == 1:
        return others[0]
    if not others:
        raise NoColumns(f"{where} has no labels. Add a column named label, and fill it in.")
    names = ", ".join(header[c] if header else f"column {c + 1}" for c in others[:8])
    raise NoColumns(
        f"{where} does not say which column holds the labels ({names}). "
        "Name the columns path and label in a header row."
    )


def _is_index(body: list[Row], column: int) -> bool:
    texts = [cell(row, column) for row in body]
    return all(map(str.isdigit, texts)) and len(set(texts)) == len(texts)
