"""Finding a table's header, and its columns of paths, labels and groups."""

import math
import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from twinlens.core.system.console import listed_briefly
from twinlens.data.datasets import formats
from twinlens.data.datasets.splits import split_of
from twinlens.data.tables.collecting import WHAT_LABELS_IS
from twinlens.data.tables.matching import Matcher
from twinlens.data.tables.sheets import Row, Sheet, sheet_of
from twinlens.data.tables.slips import GAP
from twinlens.errors import InputError

# In order of preference, in lower case and without spaces or punctuation.
_PATH_NAMES = (
    *("path", "filepath", "imagepath", "imgpath", "relativepath", "fullpath", "filename", "file"),
    *("imagefilename", "imagefile", "imagename", "image", "img", "imgname", "fname", "picture"),
    *("photo", "tile", "imageid", "imgid", "fileid", "name", "id"),
)
LABEL_NAMES = (
    *("label", "labelname", "class", "classname", "classlabel", "category", "categoryname"),
    *("truelabel", "groundtruth", "target", "classification", "annotation", "tag", "species"),
    *("diagnosis", "choice", "type", "labelid", "classid", "categoryid"),
)
GROUP_NAMES = ("group", "groupid")
_PART_NAMES = ("split", "subset", "set", "dataset", "partition", "usage", "phase", "fold")
_OTHER_NAMES = (
    *("confidence", "score", "probability", "reason", "note", "comment", "split", "fold"),
    *("date", "size", "width", "height", "url", "patient", "slide", "review", "unlike"),
)
_INDEX_NAMES = ("", "unnamed0", "index")
HEADER_WITHIN_ROWS, _PROBED_ROWS = 50, 40
_MOST_COLUMNS = 256
_UNLABELLED = "unlabeled"  # Roboflow's column for the images that nobody has looked at
_MEANING = {"0": False, "1": True, "0.0": False, "1.0": True, "false": False, "true": True}

IsImage = Callable[[str], bool]  # whether a cell names one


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
    where: str
    """The file, and the sheet if it has several."""
    sheet: Sheet
    path: int
    label: int | Implied
    group: int | None
    header: list[str]
    """Empty if the table has none."""
    body: list[Row]
    width: int
    """Rows that have more cells than this were split at a delimiter inside a cell."""
    heading: str
    """Of the labels."""
    notices: list[str]
    elsewhere: frozenset[str] = frozenset()
    """The paths in the parts that are not read."""

    def label_of(self, row: Row) -> str:
        if isinstance(self.label, Implied):
            return self.label.label if cell(row, self.path) else ""
        return cell(row, self.label)

    @cached_property
    def names(self) -> list[str]:
        return [name.lower() for name in self.header]

    def confidence_of(self, row: Row) -> float | None:
        """NaN for an empty cell or an NA, and None for other text or without such a column."""
        try:
            text = cell(row, self.names.index("confidence"))
            return math.nan if not text or GAP.fullmatch(text) else float(text.replace(",", "."))
        except ValueError:
            return None


def choose_columns(
    source: Path, sheets: list[Sheet], matcher: Matcher, implied: Implied | None, tags: bool
) -> Columns:
    """Of the first sheet that has labels."""
    if not sheets:
        raise InputError(f"{source} is empty. {WHAT_LABELS_IS}")

    def is_image(text: str) -> bool:
        return bool(text and (formats.has_image_suffix(text) or matcher.find_renamed(text)))

    usable, refusals = [], []
    for sheet in sheets:
        where = f"{source}, sheet {sheet.name}" if len(sheets) > 1 else str(source)
        try:
            usable.append(_columns_of(sheet, is_image, where, implied))
        except NoColumns as refusal:
            refusals.append(refusal)
            if converted := from_one_hot(sheet, tags):
                usable.append(_columns_of(converted, is_image, where, implied))
    if not usable:
        raise refusals[0]
    first, *rest = [each for each in usable if any(map(each.label_of, each.body))] or usable[:1]
    if rest:
        first.notices.append(f"Labels are read from {first.where}, and not from {rest[0].where}.")
    return first


def cell(row: Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""


def names_labels(heading: str) -> bool:
    return bool(columns_named([heading], LABEL_NAMES))


def names_parts(heading: str) -> bool:
    return bool(columns_named([heading], _PART_NAMES))


def _columns_of(sheet: Sheet, is_image: IsImage, where: str, implied: Implied | None) -> Columns:
    """Known header names decide. What is guessed without them, or goes unread, gets a notice."""
    header, body, path = _layout(sheet.rows, is_image, where)
    titles, width = Row(0, header), len(header) or statistics.mode(len(row.cells) for row in body)
    group = next((c for c in columns_named(header, GROUP_NAMES) if c != path), None)
    others = [c for c in range(min(width, _MOST_COLUMNS)) if c not in (path, group)]
    filled = [c for c in others if any(cell(row, c) for row in body)]
    names = {c: cell(titles, c) or f"column {c + 1}" for c in (path, *range(width))}

    labels = [c for c in columns_named(header, LABEL_NAMES) if c != path]
    is_named = labels and path in columns_named(header, _PATH_NAMES)
    twins = [c for c in labels[1:] if _plain(header[c]) == _plain(header[labels[0]])]
    if any(cell(row, c) != cell(row, labels[0]) for c in twins for row in body):
        raise InputError(f"{where} has two columns named {names[labels[0]]}. Rename one of them.")
    if implied and not labels:
        labels = [c for c in others if any(implied.reveals(cell(r, c)) for r in (titles, *body))]
    label = labels[0] if labels else implied or _only_label(header, body, filled, path, where)

    unread, notices = listed_briefly([names[c] for c in filled if c != label]), [*sheet.notices]
    if isinstance(label, Implied):
        if unread and label.label:
            notices.append(f"{where}: all rows are {label.label}; {unread} is not read.")
    elif unread or not is_named:
        titled = f"{listed_briefly([*filter(None, header)])} is taken as the header, and "
        guess = titled if header else "there is no header, and "
        notices.append(
            f"{where}: {'' if is_named else guess}labels are read from {names[label]}"
            f"{f', not {unread}' if unread else ''}. Paths are read from {names[path]}."
        )
    heading = "" if isinstance(label, Implied) else cell(titles, label)
    return Columns(where, sheet, path, label, group, header, body, width, heading, notices)


def _layout(rows: list[Row], is_image: IsImage, where: str) -> tuple[list[str], list[Row], int]:
    """The header, the rows below it, and the column of paths."""
    if (at := _named_header(rows, is_image)) is not None:
        header, body = rows[at].cells, rows[at + 1 :]
        is_numbered = (len(r.cells) == len(header) + 1 and r.cells[0].isdigit() for r in body)
        if body and all(is_numbered) and all(row.cells[-1] for row in body):
            header = ["", *header]  # R gives its row numbers no heading
        return header, body, _named_path(header, body, is_image, where)
    path = _column_of_images(rows, is_image, where)
    first = next(i for i, row in enumerate(rows) if is_image(cell(row, path)))
    while first > 0 and _continues(rows[first - 1], rows[first:], path):
        first -= 1
    is_titled = first > 0 and sum(map(bool, rows[first - 1].cells)) > 1
    return rows[first - 1].cells if is_titled else [], rows[first:], path


def path_columns(header: Sequence[str]) -> list[int]:
    """Those whose headings may name the images, the likeliest first."""
    return columns_named(header, _PATH_NAMES)


def _plain(name: str) -> str:
    """Without case, punctuation, or a remark in brackets."""
    return re.sub(r"\([^(]*\)|\[[^\[]*\]|[\W_]", "", name[:100].lower())


def columns_named(header: Sequence[str], names: Sequence[str]) -> list[int]:
    plain = [_plain(each) for each in header]
    return [at for name in names for at, each in enumerate(plain) if each in (name, f"{name}s")]


def _named_header(rows: list[Row], is_image: IsImage) -> int | None:
    """The row that names both columns, or else the last one above the data that names one."""
    partly = None
    for at, row in enumerate(rows[:HEADER_WITHIN_ROWS]):
        paths, labels = columns_named(row.cells, _PATH_NAMES), columns_named(row.cells, LABEL_NAMES)
        if paths and labels:
            return at
        if len(row.cells) > 1 and any(map(is_image, row.cells)):
            break
        if (paths or labels) and len(row.cells) > 1:
            partly = at
    return partly


def _named_path(header: list[str], body: list[Row], is_image: IsImage, where: str) -> int:
    """Of `id` and `filename`, say, the one that names images."""
    named = columns_named(header, _PATH_NAMES)
    for column in named:
        if any(is_image(cell(row, column)) for row in body[:_PROBED_ROWS]):
            return column
    try:
        return _column_of_images(body, is_image, where, columns_named(header, LABEL_NAMES))
    except NoColumns:
        if not named:
            raise
        return named[0]


def _column_of_images(
    rows: list[Row], is_image: IsImage, where: str, but: Sequence[int] = ()
) -> int:
    sample = rows[: HEADER_WITHIN_ROWS + _PROBED_ROWS]

    def score(column: int) -> tuple[int, int, bool]:
        # Numbers may fit numbered images by chance, so extensions count first.
        texts = {cell(row, column) for row in sample}
        suffixes = sum(map(formats.has_image_suffix, texts))
        fitting = suffixes or sum(map(is_image, texts))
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


def _only_label(
    header: list[str], body: list[Row], filled: list[int], path: int, where: str
) -> int:
    """The one of the `filled` columns that is no index, and whose name means nothing else."""
    others = [c for c in filled if c not in columns_named(header, (*GROUP_NAMES, *_OTHER_NAMES))]
    parts = [
        c for c in columns_named(header, _PART_NAMES) if any(split_of(cell(r, c)) for r in body)
    ]
    others = [c for c in others if c not in parts]
    numbers = {cell(row, c) for c in others[:1] for row in body if cell(row, c).isdigit()}
    is_index = len(others) > 1 and others[0] < path and len(numbers) == len(body)
    if is_index or (header and others[:1] == [0] and _plain(header[0]) in _INDEX_NAMES):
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


def from_one_hot(sheet: Sheet, tags: bool) -> Sheet | None:
    """From a column of 0 and 1 for each class, as Roboflow writes it. None for any other table.
    With `tags`, a row of zeros says that none applies."""
    first = next((at for at, row in enumerate(sheet.rows) if any(map(_is_mark, row.cells))), 0)
    if not first:
        return None
    header, body = sheet.rows[first - 1].cells, sheet.rows[first:]
    columns = {at: [cell(row, at) for row in body] for at, name in enumerate(header) if name}
    marked = [at for at, cells in columns.items() if all(map(_is_mark, cells))]
    others = [at for at, cells in columns.items() if at not in marked and any(cells)]
    # A column that is only partly marks may be a class with a slip in it.
    is_doubtful = any(2 * sum(map(_is_mark, columns[at])) > len(body) for at in others)
    are_flags = {header[at] for at in marked} == {"review", "unlike"}  # of a table of predictions
    if len(marked) < 2 or not others or is_doubtful or are_flags:
        return None
    path = next((at for at in others if formats.has_image_suffix(columns[at][0])), others[0])
    kept = {"path": path} | {name: at for at in others if (name := header[at].lower()) == "group"}
    kept |= {header[at]: at for at in others if names_parts(header[at])}
    records = []
    for row in body:
        own = [header[at] for at in marked if _MEANING[row.cells[at].lower()]]
        given = [name for name in own if name.lower() != _UNLABELLED]
        record = {name: cell(row, at) for name, at in kept.items()}
        records.append((row.number, record | {"label": given or (None if own else [])}))
    found = sheet_of(records, "a column for each class", tags)
    unread = [header[at] for at in others if at not in kept.values()]
    said = f"Each column of 0 and 1 is a class, and {listed_briefly(unread)} is not read."
    notices = (said,) if unread else ()
    return found._replace(name=sheet.name, guessed_encoding=sheet.guessed_encoding, notices=notices)


def _is_mark(text: str) -> bool:
    return text.lower() in _MEANING
