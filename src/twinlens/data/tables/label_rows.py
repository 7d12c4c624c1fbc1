"""A table's rows to labelled images."""

import re
from collections.abc import Callable
from pathlib import Path

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system.console import listed_briefly
from twinlens.data.datasets import formats
from twinlens.data.datasets.sources import ImageSet
from twinlens.data.datasets.text import composed, plain_path
from twinlens.data.tables.collecting import (
    BY,
    WHAT_LABELS_IS,
    Collector,
    LabelledImage,
    Labels,
    Unmatched,
)
from twinlens.data.tables.columns import Columns, Implied, NoColumns, cell, find_columns
from twinlens.data.tables.matching import Matcher
from twinlens.data.tables.sheets import Row, Sheet
from twinlens.data.tables.tag_cells import joins_by_spaces, tag_reader
from twinlens.data.tables.tags import NO_TAGS, TAG_SEPARATOR
from twinlens.data.tables.tools import cvat
from twinlens.data.tables.tools.one_hot import from_columns
from twinlens.data.tables.tools.paths import UPLOAD_PREFIX, ToolPaths
from twinlens.data.tables.tools.reading import read_label_sheets
from twinlens.data.tables.workbooks import UNCOMPUTED
from twinlens.errors import InputError

NOT_UNICODE = "is not Unicode"
_FOOTER = re.compile(r"(?:grand |sub)?(?:totals?|sum|count)\b[^./\\]*", re.IGNORECASE)


def read_table(
    source: Path,
    images: ImageSet | None,
    reading: ReadingSettings,
    collector: Collector,
    implied: Implied | None,
) -> None:
    matcher = Matcher(images, source if source.is_dir() else source.parent, reading)
    labels, paths = collector.labels, ToolPaths(matcher, images)
    sheets = read_label_sheets(source, reading, bool(implied), collector.tags, collector.flag)
    where, sheet, columns = _choose_sheet(source, sheets, paths, implied, collector.tags)
    labels.notices += [*sheet.notices, *columns.notices]
    labels.header, labels.tool = columns.header, sheet.tool
    rows = _labelled_rows(columns, where, labels, collector.keep_blank)
    if sheet.guessed_encoding:
        labels.warnings += _encoding_warnings(where, columns, rows)
    spelled = _label_reader(where, sheet, columns, collector)
    # A table whose every path holds from its own folder was written from there.
    from_table = all(matcher.from_table(cell(row, columns.path)) for row in rows)
    overruled, loosely = None, []
    for row in rows:
        path, label = cell(row, columns.path), spelled(columns.label_of(row))
        found = paths.find(path)
        if sheet.tool == cvat.TOOL:  # which names an image from whatever folder its task had
            found = list(dict.fromkeys([*found, *paths.namesakes(path)]))
        if len(found) > 1 and from_table and len(matcher.from_table(path)) == 1:
            found, overruled = matcher.from_table(path), path
        if len(found) == 1:
            group = composed(cell(row, columns.group)) if columns.group is not None else ""
            item = LabelledImage(found[0], composed(label), group or None)
            collector.add(item, f"row {row.number}{row.annotator and BY}{row.annotator}")
            if _file_name(path) != _file_name(found[0].name):
                loosely.append((path, found[0].name))
        elif found:
            labels.problems.append(
                f"Row {row.number} of {where} names {path}, which fits {len(found):,} images, "
                f"such as {found[0].name} and {found[1].name}. Write more of its path"
                + ", or save the export in the folder of its images" * bool(sheet.tool)
                + "."
            )
        elif not label and (sheet.tool or not formats.has_image_suffix(path)):
            continue  # a remark, or a task that nobody did
        elif row is rows[-1] and any(_FOOTER.fullmatch(text) for text in row.cells[:2]):
            labels.notices.append(f"Row {row.number} of {where} is taken as a total, not a label.")
        else:
            labels.unmatched.append(Unmatched(row.number, path))
            labels.problems.append(_no_such_image(row, path, where, matcher))
    if overruled:
        labels.notices.append(
            f"Paths in {where}, such as {overruled}, are read from the table's folder, "
            "though IMAGES has other images by those names."
        )
    for path, name in loosely[:1]:
        how = "without Label Studio's prefix" if UPLOAD_PREFIX.match(path) else "loosely"
        labels.notices.append(
            f"{len(loosely):,} paths in {where} are matched {how}, such as {path} to {name}."
        )
    empty = (cell(row, columns.path) for row in columns.body if not columns.label_of(row))
    labels.blank = [LabelledImage(image, "") for image in map(matcher.by_name, empty) if image]


def _label_reader(
    where: str, sheet: Sheet, columns: Columns, collector: Collector
) -> Callable[[str], str]:
    cells = [*map(columns.label_of, columns.body)]
    heading = cell(Row(0, columns.header), columns.label) if isinstance(columns.label, int) else ""
    if not collector.tags:
        if heading in sheet.with_lists:
            several = next(each for each in cells if TAG_SEPARATOR in each)
            collector.labels.problems.append(
                f"{where} gives some images several labels, such as {several}. Add --tags."
            )
        return str
    if sheet.tool and (count := cells.count(NO_TAGS)):
        collector.labels.notices.append(f"{where} says of {count:,} images that no tag applies.")
    if by_spaces := not sheet.tool and joins_by_spaces(cells, columns.header, heading):
        collector.labels.notices.append(
            f"{where}: spaces are taken to separate the tags. If a tag has spaces of its own, "
            "join the tags with semicolons, or call the column label."
        )
    return tag_reader(by_spaces)


def _file_name(path: str) -> str:
    return composed(plain_path(path).rpartition("/")[2])


def _encoding_warnings(where: str, columns: Columns, rows: list[Row]) -> list[str]:
    texts = (*map(columns.label_of, rows), *(cell(row, columns.path) for row in rows))
    doubtful = list(dict.fromkeys(text for text in texts if not text.isascii()))
    warning = (
        f"{where} {NOT_UNICODE}, and is read as Windows-1252, which gives "
        f"{listed_briefly(doubtful[:3])}. If that is garbled, save it as CSV in UTF-8."
    )
    return [warning] if doubtful else []


def _choose_sheet(
    source: Path, sheets: list[Sheet], paths: ToolPaths, implied: Implied | None, tags: bool
) -> tuple[str, Sheet, Columns]:
    if not sheets:
        raise InputError(f"{source} is empty. {WHAT_LABELS_IS}")
    usable, refusals = [], []

    def columns_of(sheet: Sheet, where: str) -> Columns:
        columns = find_columns(sheet.rows, lambda path: bool(paths.find(path)), where, implied)
        if sheet.name:  # A workbook's cells are never split by mistake.
            columns.width = max(len(row.cells) for row in sheet.rows)
        return columns

    for sheet in sheets:
        where = f"{source}, sheet {sheet.name}" if len(sheets) > 1 else str(source)
        try:
            usable.append((where, sheet, columns_of(sheet, where)))
        except NoColumns as refusal:
            if converted := from_columns(sheet, tags):
                usable.append((where, converted, columns_of(converted, where)))
            else:
                refusals.append(refusal)
    if not usable:
        raise refusals[0]
    filled = [each for each in usable if any(map(each[2].label_of, each[2].body))]
    where, sheet, columns = (filled or usable)[0]
    if len(filled) > 1:
        columns.notices.append(f"Labels are read from {where}, and not from {filled[1][0]}.")
    return where, sheet, columns


def _labelled_rows(columns: Columns, where: str, labels: Labels, keep_blank: bool) -> list[Row]:
    """The rows to match, without comments and repeats of the header."""
    rows = []
    for row in columns.body:
        path, label = cell(row, columns.path), columns.label_of(row)
        comment = row.cells[0].startswith("# ") and not formats.has_image_suffix(path)
        if not (label or (keep_blank and path)) or comment or row.cells == columns.header:
            continue
        if any(row.cells[columns.width :]):
            labels.problems.append(
                f"Row {row.number} of {where} has {len(row.cells)} cells, not {columns.width}. "
                "Put quotation marks around a name that holds the delimiter."
            )
        elif UNCOMPUTED in (path, label):
            labels.problems.append(
                f"Row {row.number} of {where} holds a formula with an error or no saved result. "
                "Repair it in a spreadsheet program, and save."
            )
        else:
            rows.append(row)
    return rows


def _no_such_image(row: Row, path: str, where: str, matcher: Matcher) -> str:
    if not path:
        return f"Row {row.number} of {where} has a label but no path. Add it, or remove the row."
    nearest = matcher.nearest(path)
    return (
        f"Row {row.number} of {where} names {path}, and there is no such image."
        + (f" Did you mean {nearest}?" if nearest else "")
        + " Give its path from the table's folder or from IMAGES, or remove the row."
    )
