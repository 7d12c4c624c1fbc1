"""LABELS to labelled images: a table, or a folder with one subfolder for each class."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from twinlens.datasets import formats, shards
from twinlens.datasets.discovery import search
from twinlens.datasets.sources import ImageRef, ImageSet
from twinlens.datasets.text import composed, plain_path
from twinlens.errors import InputError
from twinlens.marks.marks import Marks
from twinlens.settings.reading import ReadingSettings
from twinlens.system import console
from twinlens.system.console import listed_briefly
from twinlens.tables.class_folders import layout_warnings
from twinlens.tables.class_names import likely_mistakes
from twinlens.tables.columns import Columns, Implied, NoColumns, cell, find_columns
from twinlens.tables.matching import Matcher
from twinlens.tables.sheets import Row, Sheet, read_sheets
from twinlens.tables.workbooks import UNCOMPUTED

_WHAT_LABELS_IS = "Give a table with path and label columns, or a folder of class folders."
_FILL_IN = "Fill some in."
_NOT_UNICODE = "is not Unicode"
_UPLOAD_PREFIX = re.compile(r"(?:.*/)?(?:[0-9a-f]{8}-)(?=[^/]+$)")  # Label Studio's
_FOOTER = re.compile(r"(?:grand |sub)?(?:totals?|sum|count)\b[^./\\]*", re.IGNORECASE)


class NoLabels(InputError):
    """A table that is sound, but not filled in."""


@dataclass(frozen=True)
class LabelledImage:
    image: ImageRef
    """The set's own reference if the image lies in it; else one named from the set's root."""
    label: str
    group: str | None = None
    """The slide, patient or scene that the image comes from."""
    origin: str | None = field(default=None, compare=False)
    """The table or folder that gave a run this label."""
    marks: Marks | None = None


@dataclass(frozen=True)
class Unmatched:
    row: int
    path: str


@dataclass
class Labels:
    items: list[LabelledImage] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    """What was guessed, and what goes unused."""
    warnings: list[str] = field(default_factory=list)
    """Likely mistakes."""
    blank: list[LabelledImage] = field(default_factory=list)
    """The images that a table lists with an empty label."""
    problems: list[str] = field(default_factory=list)
    """Each a reason to refuse the labels, with its remedy."""
    unmatched: list[Unmatched] = field(default_factory=list)
    header: list[str] = field(default_factory=list)

    def tell(self) -> None:
        for notice in self.notices:
            console.say(notice)
        for warning in self.warnings:
            console.warn(warning)


def read_labels(
    source: Path,
    images: ImageSet | None,
    reading: ReadingSettings,
    *,
    flag: str = "--labels",
    implied: Implied | None = None,
    keep_blank: bool = False,
) -> Labels:
    """Each labelled image once. Rows without a label are passed over, or with `keep_blank` stay
    in their place among the items. Other faults are refused."""
    labels = examine_labels(
        source, images, reading, flag=flag, implied=implied, keep_blank=keep_blank
    )
    if labels.problems:
        more = len(labels.problems) - 1
        rest = f" twinlens inspect --labels lists this fault and {more:,} more." if more else ""
        rest = f" There are {more:,} more such faults." if more and implied else rest
        causes = [each for each in labels.warnings if _NOT_UNICODE in each]
        kind = NoLabels if labels.problems[0].endswith(_FILL_IN) else InputError
        raise kind(" ".join([labels.problems[0] + rest, *causes]))
    return labels


def read_labels_aloud(
    source: Path, images: ImageSet | None, reading: ReadingSettings, flag: str, blanks: bool = False
) -> list[LabelledImage]:
    """With what was read on the console. `blanks` also gives the rows that have no label."""
    labels = read_labels(source, images, reading, flag=flag)
    counts = sorted(Counter(item.label for item in labels.items).items())
    kind = "class folders" if Path(source).is_dir() else "classes"
    console.say(
        f"{flag} {source}: {len(labels.items):,} images in {len(counts):,} {kind}: "
        f"{listed_briefly([f'{name} ({count:,})' for name, count in counts])}."
    )
    labels.tell()
    return labels.items + labels.blank * blanks


def examine_labels(
    source: Path,
    images: ImageSet | None,
    reading: ReadingSettings,
    *,
    flag: str = "--labels",
    implied: Implied | None = None,
    keep_blank: bool = False,
) -> Labels:
    """Like `read_labels`, but lists the faults in single rows instead of refusing the first."""
    source = Path(source).expanduser()
    if not os.path.exists(source):  # noqa: PTH110 - unlike Path.exists, it never raises
        raise InputError(f"{flag} {source} does not exist. {_WHAT_LABELS_IS}")
    collector = _Collector(source, keep_blank)
    if source.is_dir():
        _read_folders(source, Matcher(images, source, reading), reading, collector, flag)
    else:
        _read_table(source, Matcher(images, source.parent, reading), reading, collector, implied)
    labels = collector.labels
    given = [item.label for item in labels.items if item.label]
    if not given and not labels.problems:
        labels.problems.append(
            f"{flag} {source} has no subfolders with images. {_WHAT_LABELS_IS}"
            if source.is_dir()
            else f"{flag} {source} has no rows with both a path and a label. {_FILL_IN}"
        )
    labels.warnings += likely_mistakes(given)
    return labels


class _Collector:
    def __init__(self, source: Path, keep_blank: bool) -> None:
        self.labels, self.keep_blank = Labels(), keep_blank
        self._source = source
        self._first: dict[str, tuple[LabelledImage, str]] = {}

    def add(self, item: LabelledImage, place: str) -> None:
        first, first_place = self._first.setdefault(item.image.key, (item, place))
        if first is item:
            self.labels.items.append(item)
        elif not item.label:
            return
        elif not first.label:
            self.labels.items[self.labels.items.index(first)] = item
            self._first[item.image.key] = item, place
        elif first.label != item.label:
            self.labels.problems.append(
                f"{item.image.name} has two labels in {self._source}: {first.label} in "
                f"{first_place} and {item.label} in {place}. Keep one of them."
            )
        elif first.group != item.group:
            self.labels.problems.append(
                f"{item.image.name} has two groups in {self._source}, in {first_place} and "
                f"{place}. Keep one of them."
            )


def _read_folders(
    source: Path, matcher: Matcher, reading: ReadingSettings, collector: _Collector, flag: str
) -> None:
    found = search([source], reading, once=False)
    if found.skipped and reading.strict:
        raise found.skipped[0].refusal()
    loose, names = 0, []
    for image in found.images:
        folder, inside, _ = image.name.partition("/")
        if not inside or (image.member and shards.is_shard(folder)):
            loose += 1
            continue
        own = matcher.adopt(image, f"{found.root}{os.sep}{image.name}")
        collector.add(LabelledImage(own, composed(folder)), image.name)
        names.append(
            image.name.removesuffix(f"/{image.member.name}") if image.member else image.name
        )
    collector.labels.warnings += layout_warnings(source, names, flag)
    notices = collector.labels.notices
    if loose:
        notices.append(f"{loose:,} images in {source} lie in no class folder and have no label.")
    if found.skipped:
        first = found.skipped[0]
        notices.append(
            f"{len(found.skipped):,} files in {source} cannot be used, "
            f"such as {first.name}: {first.reason}."
        )


def _read_table(
    source: Path,
    matcher: Matcher,
    reading: ReadingSettings,
    collector: _Collector,
    implied: Implied | None,
) -> None:
    labels = collector.labels
    sheets = [sheet for sheet in read_sheets(source, reading, bool(implied)) if sheet.rows]
    where, columns = _choose_sheet(source, sheets, matcher, implied)
    labels.notices += columns.notices
    labels.header = columns.header
    rows = _labelled_rows(columns, where, labels, collector.keep_blank)
    if sheets[0].guessed_encoding:
        labels.warnings += _encoding_warnings(where, columns, rows)
    # A table whose every path holds from its own folder was written from there.
    from_table = all(matcher.from_table(cell(row, columns.path)) for row in rows)
    overruled, loosely = None, []
    for row in rows:
        path, label = cell(row, columns.path), columns.label_of(row)
        found = matcher.find(path) or matcher.find(_UPLOAD_PREFIX.sub("", path, 1))
        if len(found) > 1 and from_table and len(matcher.from_table(path)) == 1:
            found, overruled = matcher.from_table(path), path
        if len(found) == 1:
            group = composed(cell(row, columns.group)) if columns.group is not None else ""
            item = LabelledImage(found[0], composed(label), group or None)
            collector.add(item, f"row {row.number}")
            if _file_name(path) != _file_name(found[0].name):
                loosely.append((path, found[0].name))
        elif found:
            labels.problems.append(
                f"Row {row.number} of {where} names {path}, which fits {len(found):,} images, "
                f"such as {found[0].name} and {found[1].name}. Write more of its path."
            )
        elif not label and not formats.has_image_suffix(path):
            continue  # a remark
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
        how = "without Label Studio's prefix" if _UPLOAD_PREFIX.match(path) else "loosely"
        labels.notices.append(
            f"{len(loosely):,} paths in {where} are matched {how}, such as {path} to {name}."
        )
    empty = (cell(row, columns.path) for row in columns.body if not columns.label_of(row))
    labels.blank = [LabelledImage(image, "") for image in map(matcher.by_name, empty) if image]


def _file_name(path: str) -> str:
    return composed(plain_path(path).rpartition("/")[2])


def _encoding_warnings(where: str, columns: Columns, rows: list[Row]) -> list[str]:
    texts = (*map(columns.label_of, rows), *(cell(row, columns.path) for row in rows))
    doubtful = list(dict.fromkeys(text for text in texts if not text.isascii()))
    warning = (
        f"{where} {_NOT_UNICODE}, and is read as Windows-1252, which gives "
        f"{listed_briefly(doubtful[:3])}. If that is garbled, save it as CSV in UTF-8."
    )
    return [warning] if doubtful else []


def _choose_sheet(
    source: Path, sheets: list[Sheet], matcher: Matcher, implied: Implied | None
) -> tuple[str, Columns]:
    if not sheets:
        raise InputError(f"{source} is empty. {_WHAT_LABELS_IS}")
    usable, refusals = [], []
    for name, rows, _ in sheets:
        where = f"{source}, sheet {name}" if len(sheets) > 1 else str(source)
        try:
            columns = find_columns(rows, lambda path: bool(matcher.find(path)), where, implied)
            if name:  # A workbook's cells are never split by mistake.
                columns.width = max(len(row.cells) for row in rows)
            usable.append((where, columns))
        except NoColumns as refusal:
            refusals.append(refusal)
    if not usable:
        raise refusals[0]
    filled = [each for each in usable if any(each[1].label_of(row) for row in each[1].body)]
    where, columns = (filled or usable)[0]
    if len(filled) > 1:
        columns.notices.append(f"Labels are read from {where}, and not from {filled[1][0]}.")
    return where, columns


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
