"""A folder of examples: its parts, and in each the class folders or a tool's file of labels."""

import os
import posixpath
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets import shards
from twinlens.data.datasets.discovery import search
from twinlens.data.datasets.sources import ImageSet
from twinlens.data.datasets.splits import are_alike, part_for, placed
from twinlens.data.datasets.text import composed
from twinlens.data.tables.collecting import LabelledImage, Labels
from twinlens.data.tables.columns import names_labels
from twinlens.data.tables.matching import Matcher
from twinlens.data.tables.sheets import Sheet
from twinlens.data.tables.tools.reading import FILE_NAMES, export_in, sheet_in
from twinlens.errors import InputError


class Entry(NamedTuple):
    name: str  # a file's path in the folder
    part: str
    folders: list[str]  # without the part, and those around all parts
    export: Path | None  # the outermost above it that holds labels
    is_beside: bool = False


def entries_in(
    source: Path,
    names: Sequence[str],
    reading: ReadingSettings,
    has_labels: Callable[[Sheet], bool],
) -> list[Entry]:
    """For these images, and for the files of labels whose images may lie elsewhere."""
    tables = (path for name in FILE_NAMES for path in sorted(source.glob(f"[!.]*/{name}")))
    names = [*names, *(path.relative_to(source).as_posix() for path in tables)]

    whole_parts: dict[Path | None, str] = {None: ""}  # as a task of CVAT has one

    @cache
    def export_over(folder: str) -> Path | None:
        if folder and (outer := export_over(folder.rpartition("/")[0])):
            return outer
        export = export_in(source / folder)
        if not (export and (sheet := sheet_in(export, reading)) and has_labels(sheet)):
            return None
        parts = {row.part for row in sheet.rows[1:]}
        whole_parts[export] = parts.pop() if len(parts) == 1 else ""
        return export

    if export := export_over(""):  # whose rows have parts of their own
        return [Entry(name, "", name.split("/")[:-1], export) for name in names or [""]]
    places = placed(names)
    has_parts = len({place.part for place in places}) > 1
    around = len(PurePosixPath(posixpath.commonpath(names)).parts) if has_parts else 0
    exports = [export_over(name.rpartition("/")[0]) for name in names]
    return [
        Entry(name, part or whole_parts[export], folders[around:], export, is_beside)
        for name, (part, folders, is_beside), export in zip(names, places, exports, strict=True)
    ]


def of_part(
    entries: Sequence[Entry], source: Path, flag: str, is_answered: Callable[[Entry], object]
) -> tuple[list[Entry], list[str]]:
    """Those that the flag reads, and notices."""
    inside = [each for each in entries if not each.is_beside]
    read, notice = part_for(flag, inside, lambda each: each.part, source, is_answered)
    beside = (
        f"{each.name} lies in no part, and is not read." for each in entries if each.is_beside
    )
    return read, [" ".join(filter(None, [notice, next(beside, "")]))] if notice else []


def read_folder(
    source: Path,
    images: ImageSet | None,
    reading: ReadingSettings,
    flag: str,
    read_table: Callable[[Path], Labels],
) -> Labels:
    found = search([source], reading, once=False)
    if found.skipped and reading.strict:
        raise found.skipped[0].refusal()
    by_name = {image.name: image for image in found.images}
    entries = _unless_classes(entries_in(source, [*by_name], reading, _names_classes), source, flag)
    entries, notices = of_part(entries, source, flag, lambda each: each.export or _class_of(each))
    own = [each for each in entries if not each.export and each.name in by_name]
    classed = [each for each in own if _class_of(each)]
    exports = [*dict.fromkeys(each.export for each in entries if each.export)]
    unread = None if exports else export_in(source)
    if unread and len({*map(_class_of, classed)}) < 2:
        return read_table(unread)

    labels, matcher = Labels(source, notices=notices), Matcher(images, source, reading)
    for export in exports:
        _join(labels, read_table(export))
    for each in classed:
        image = matcher.adopt(by_name[each.name], f"{found.root}{os.sep}{each.name}")
        labels.add(LabelledImage(image, composed(_class_of(each))), each.name)
    if deeper := next((e for e in classed if _class_of(e._replace(folders=e.folders[1:]))), None):
        labels.warnings.append(
            f"Only the outermost folders in {source} are classes. The names of deeper ones, such "
            f"as {'/'.join(deeper.folders[:2])}, are not used; if those are the classes, give the "
            "folder that holds them."
        )
    if loose := len(own) - len(classed):
        labels.notices.append(
            f"{loose:,} images in {source} lie in no class folder and have no label."
        )
    for first in found.skipped[:1]:
        labels.notices.append(
            f"{len(found.skipped):,} files in {source} cannot be used, "
            f"such as {first.name}: {first.reason}."
        )
    if unread and unread != source:
        labels.notices.append(f"The class folders are read, since {unread} has no label column.")
    return labels


def _names_classes(sheet: Sheet) -> bool:
    """Other metadata, such as a caption, a camera or a file's type, leaves that to the folders."""
    return any(names_labels(name) and name.lower() != "type" for name in sheet.rows[0].cells)


def _class_of(entry: Entry) -> str:
    return "" if not entry.folders or shards.is_shard(entry.folders[0]) else entry.folders[0]


def _unless_classes(entries: list[Entry], source: Path, flag: str) -> list[Entry]:
    """Folders named train and test that hold only images are classes, if others stand by them."""
    parts = sorted({each.part for each in entries} - {""})
    if not parts or any(each.part and (each.export or each.folders) for each in entries):
        return entries
    if are_alike(parts) and not any(each.folders for each in entries) and not export_in(source):
        raise InputError(
            f"{flag} {source} has the parts {' and '.join(parts)}, and no class folders in them. "
            "Give a table with path and label columns, or put one in each part as metadata.csv."
        )
    return [Entry(each.name, "", each.name.split("/")[:-1], each.export) for each in entries]


def _join(labels: Labels, table: Labels) -> None:
    for item in table.items:
        labels.add(item, str(table.source))
    for name in ("notices", "warnings", "blank", "problems", "unmatched"):
        getattr(labels, name).extend(getattr(table, name))
    labels.header, labels.tool = table.header, table.tool
    labels.garbled = labels.garbled or table.garbled
