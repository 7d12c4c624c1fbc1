"""A table's rows to labelled images."""

import re
from functools import cache
from pathlib import Path

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system.console import listed_briefly
from twinlens.data.datasets import formats
from twinlens.data.datasets.sources import ImageSet
from twinlens.data.datasets.text import composed, plain_path
from twinlens.data.tables.collecting import LabelledImage, Labels, Unmatched
from twinlens.data.tables.columns import Columns, Implied, cell, choose_columns
from twinlens.data.tables.lists import LossyList, listed
from twinlens.data.tables.matching import Matcher
from twinlens.data.tables.namesakes import images_of
from twinlens.data.tables.parts import rows_of_part, sheets_of_part
from twinlens.data.tables.sheets import UNCOMPUTED, Row
from twinlens.data.tables.slips import first_with_tags
from twinlens.data.tables.tags import NO_TAGS, TAG_SEPARATOR, joined_tags, tags_in
from twinlens.data.tables.tools.reading import read_label_sheets
from twinlens.errors import InputError

_PLURALS = "tags", "labels", "attribute_ids"
_FOOTER = re.compile(r"(?:grand |sub)?(?:totals?|sum|count)\b[^./\\]*", re.IGNORECASE)


def read_table(
    source: Path,
    images: ImageSet | None,
    reading: ReadingSettings,
    flag: str,
    implied: Implied | None,
    keep_blank: bool,
    tags: bool,
) -> Labels:
    matcher = Matcher(images, source if source.is_dir() else source.parent, reading)
    sheets = read_label_sheets(source, reading, bool(implied), tags)
    sheets = sheets_of_part(sheets, source, flag)
    columns = choose_columns(source, sheets, matcher, implied, tags)
    return labels_in(rows_of_part(columns, source, flag), matcher, source, flag, keep_blank, tags)


def labels_in(
    columns: Columns, matcher: Matcher, source: Path, flag: str, keep_blank: bool, tags: bool
) -> Labels:
    where, tool = columns.where, columns.sheet.tool
    labels = Labels(source, notices=columns.notices, header=columns.header, tool=tool)
    rows = _labelled_rows(columns, labels, keep_blank)
    paths = [cell(row, columns.path) for row in rows]
    written = [*map(columns.label_of, rows)]
    texts = (text for text in (*written, *paths) if not text.isascii())
    if columns.sheet.guessed_encoding and (doubtful := [*dict.fromkeys(texts)]):
        for text in doubtful:  # a row in UTF-8 would make a second, garbled class
            if "\ufffd" not in (meant := text.encode("cp1252", "replace").decode(errors="replace")):
                raise InputError(
                    f"{where} mixes UTF-8 and Windows-1252, so {meant} reads as {text}. Save each "
                    "table that it was joined from as CSV in UTF-8, and join them again."
                )
        labels.garbled = (
            f"{where} is not Unicode, and is read as Windows-1252, which gives "
            f"{listed_briefly(doubtful[:3])}. If that is garbled, save it as CSV in UTF-8."
        )
        labels.warnings.append(labels.garbled)
    if tags:
        written = _as_tags(rows, columns, labels, flag)
    elif columns.heading in columns.sheet.with_lists:
        several = max(written, key=lambda each: TAG_SEPARATOR in each, default="")
        labels.problems.append(
            f"{where} gives some images several labels, such as {several}. Add --tags."
        )
    # A table whose every path holds from its own folder was written from there.
    is_from_table = cache(lambda: all(map(matcher.from_table, paths)))
    overruled, loosely = None, []
    fitting = images_of(rows, columns, matcher, source, flag)
    for row, path, label, found in zip(rows, paths, written, fitting, strict=True):
        if len(found) > 1 and is_from_table() and len(matcher.from_table(path)) == 1:
            found, overruled = matcher.from_table(path), path
        if len(found) == 1:
            group = composed(cell(row, columns.group)) if columns.group is not None else ""
            item = LabelledImage(found[0], composed(label), group or None, *_guess(row, columns))
            labels.add(item, f"row {row.number}", row.annotator)
            labels.by_row[row.number] = item
            if path != found[0].name and _file_name(path) != _file_name(found[0].name):
                loosely.append(f"{path} to {found[0].name}")
        elif found:
            labels.problems.append(
                f"Row {row.number} of {where} names {path}, which fits {len(found):,} images, "
                f"such as {found[0].name} and {found[1].name}. Write more of its path"
                ", or save the file in the folder of its images."
            )
        elif not label and (tool or not formats.has_image_suffix(path)):
            continue  # a remark, or a task that nobody did
        elif row is rows[-1] and any(_FOOTER.fullmatch(text) for text in row.cells[:2]):
            labels.notices.append(f"Row {row.number} of {where} is taken as a total, not a label.")
        else:
            labels.unmatched.append(Unmatched(row.number, path))
            labels.problems.append(f"Row {row.number} of {where} {_no_such_image(path, matcher)}")
    if overruled:
        labels.notices.append(
            f"Paths in {where}, such as {overruled}, are read from the table's folder, "
            "though IMAGES has other images by those names."
        )
    if loosely:
        labels.notices.append(
            f"{len(loosely):,} paths in {where} are matched loosely, such as {loosely[0]}."
        )
    empty = (cell(row, columns.path) for row in columns.body if not columns.label_of(row))
    labels.blank = [LabelledImage(image, "") for image in map(matcher.by_name.get, empty) if image]
    return labels


def _guess(row: Row, columns: Columns) -> tuple[bool, float | None]:
    """Whether it may be one, and its confidence. That is 1 for a label, but also for a far-off
    score."""
    if "confidence" not in columns.names:
        return row.is_guess, None
    confidence = columns.confidence_of(row)
    if confidence is not None and ("score" in columns.names or not confidence >= 1):
        return True, confidence
    return False, None


def _labelled_rows(columns: Columns, labels: Labels, keep_blank: bool) -> list[Row]:
    """The rows to match, without comments and repeats of the header."""
    rows, where = [], columns.where
    for row in columns.body:
        path, label = cell(row, columns.path), columns.label_of(row)
        comment = row.cells[0].startswith("# ") and not formats.has_image_suffix(path)
        if not (label or (keep_blank and path)) or comment or row.cells == columns.header:
            continue
        if any(row.cells[columns.width :]) and not columns.sheet.name:  # a workbook splits nothing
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


def _as_tags(rows: list[Row], columns: Columns, labels: Labels, flag: str) -> list[str]:
    """Each cell's tags in their one spelling. An empty cell is no answer, and stays empty."""
    cells = [*map(columns.label_of, rows)]
    if labels.tool and (count := cells.count(NO_TAGS)):
        labels.notices.append(f"{columns.where} says of {count:,} images that no tag applies.")
    if not labels.tool and _joins_by_spaces(cells, columns):
        labels.notices.append(
            f"{columns.where}: spaces are taken to separate the tags. If a tag has spaces of its "
            "own, join the tags with semicolons, or call the column label."
        )
        cells = [TAG_SEPARATOR.join(each.split()) for each in cells]
    are_predictions = columns.header[:3] == ["path", "label", "confidence"] and flag != "--add"
    for at, (row, text) in enumerate(zip(rows, cells, strict=True)):
        if are_predictions and not text and cell(row, 2):  # as twinlens writes that none applies
            text = NO_TAGS
        try:
            items = listed(text)
            cells[at] = text and joined_tags(tags_in(text) if items is None else items)
        except LossyList as loss:
            labels.problems.append(f"Row {row.number} of {columns.where} holds {loss}.")
    return cells


def _joins_by_spaces(cells: list[str], columns: Columns) -> bool:
    """As Kaggle's tables do. Under any other heading, a space may be a part of a name."""
    if any(set(each) & set(";,|[{(") for each in cells) or columns.heading.lower() not in _PLURALS:
        return False
    has_spaces = any(len(each.split()) > 1 for each in cells)
    is_kaggles = any(re.fullmatch("image.?name", name, re.IGNORECASE) for name in columns.header)
    return has_spaces and (is_kaggles or bool(first_with_tags(sorted(set(cells)))))


def _file_name(path: str) -> str:
    return composed(plain_path(path).rpartition("/")[2])


def _no_such_image(path: str, matcher: Matcher) -> str:
    if not path:
        return "has a label but no path. Add it, or remove the row."
    nearest = matcher.nearest(path)
    return (
        f"names {path}, and there is no such image.{f' Did you mean {nearest}?' if nearest else ''}"
        " Give its path from the table's folder or from IMAGES, or remove the row."
    )
