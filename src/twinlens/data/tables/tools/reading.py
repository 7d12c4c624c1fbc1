"""Which tool wrote a file of labels, by its content."""

import json
import os
import zipfile
import zlib
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets import formats, text
from twinlens.data.marks.drawings import explained_faults
from twinlens.data.tables.columns import from_one_hot
from twinlens.data.tables.sheets import Sheet, read_sheets, sheet_of
from twinlens.data.tables.tools import cvat, fiftyone, hugging_face, label_studio
from twinlens.data.tables.tools.cvat import OtherContent
from twinlens.errors import InputError

_ROBOFLOW, _CVAT, _FIFTYONE = "_classes.csv", "annotations.xml", "labels.json"
FILE_NAMES = _ROBOFLOW, "metadata.jsonl", "metadata.csv", "metadata.parquet", _CVAT, _FIFTYONE
_NO_ZIP = KeyError, OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error
_HEADER_WITHIN_ROWS = 50


def export_in(folder: Path) -> Path | None:
    """The file of labels that a tool leaves in its folder, or the folder if it has shards."""
    names = (name for name in FILE_NAMES if name != _FIFTYONE or (folder / "data").is_dir())
    named = next(filter(os.path.isfile, (folder / name for name in names)), None)
    return named or (folder if _shards_in(folder) else None)


def sheet_in(export: Path, reading: ReadingSettings) -> Sheet | None:
    """None if it is empty, or holds shapes."""
    try:
        return next(iter(read_label_sheets(export, reading, False, False)), None)
    except OtherContent:
        return None


def read_label_sheets(
    path: Path, reading: ReadingSettings, may_be_list: bool, tags: bool
) -> list[Sheet]:
    """Without the empty ones."""
    if path.is_dir():
        sheets = [hugging_face.from_parquet(_shards_in(path), path, tags)]
    elif formats.suffix_of(path.name) == "parquet":
        sheets = [hugging_face.from_parquet([path], path.parent, tags)]
    elif formats.suffix_of(path.name) == "zip":
        sheets = [_from_markup(path, tags, _unpacked(path, reading))]
    else:
        sheets = read_sheets(path, reading, may_be_list, partial(_from_markup, path, tags))
    with explained_faults(path):
        return [_converted(sheet, path, tags) for sheet in sheets if sheet.rows]


def _shards_in(folder: Path) -> list[Path]:
    found = sorted(folder.glob("*.parquet")) or sorted(folder.glob("data/*.parquet"))
    return [path for path in found if not formats.is_clutter(path.name)]


def _converted(sheet: Sheet, path: Path, tags: bool) -> Sheet:
    for at, row in enumerate(() if sheet.tool else sheet.rows[:_HEADER_WITHIN_ROWS]):
        keys, body = label_studio.as_exported(row.cells), sheet.rows[at + 1 :]
        if label_studio.is_flat(keys) and body:
            records = [(each.number, dict(zip(keys, each.cells, strict=False))) for each in body]
            return label_studio.from_flat(records, path, in_order=False)
    if path.name == _ROBOFLOW and len(sheet.rows[0].cells) > 2:  # a class may be called "type"
        return from_one_hot(sheet, tags) or sheet
    return sheet


def _unpacked(path: Path, reading: ReadingSettings) -> str:
    """As CVAT hands its export out."""
    try:
        with zipfile.ZipFile(path) as archive:
            text.require_table_size(path, archive.getinfo(_CVAT).file_size, reading)
            return archive.read(_CVAT).decode("utf-8-sig")
    except _NO_ZIP as error:
        raise InputError(
            f"{path} is no export of CVAT for images. Unpack it, and give the labels in it."
        ) from error


def _from_markup(path: Path, tags: bool, content: str) -> Sheet:
    with explained_faults(path):
        if (content := content.strip()).startswith("<"):
            if "<annotations" not in content[:2000]:
                raise OtherContent(
                    f"{path} holds XML or HTML that is no export of CVAT for images. Save the "
                    "labels as CSV in UTF-8."
                )
            return cvat.from_xml(ElementTree.fromstring(content), path)
        first, end = json.JSONDecoder().raw_decode(content)
        if end < len(content):  # JSON lines
            lines = enumerate(text.split_lines(content), 1)
            numbered = [(at, json.loads(line)) for at, line in lines if line.strip()]
            return sheet_of(numbered, "JSON", tags)
        if isinstance(first, dict) and fiftyone.is_export(first):
            return fiftyone.from_json(first, path, tags)
        if isinstance(first, dict) and ("shapes" in first or "categories" in first):
            raise OtherContent(
                f"{path} holds shapes, not labels. To find regions, give it to --masks."
            )
        if isinstance(first, dict) and not label_studio.is_task(first) and "file_name" not in first:
            first = [{"path": key, "label": value} for key, value in first.items()]
        records = first if isinstance(first, list) else [first]
        if records and all(map(label_studio.is_task, records)):
            return label_studio.from_tasks(records, path)
        if records and label_studio.is_flat(list(records[0])):
            return label_studio.from_flat(list(enumerate(records, 1)), path, in_order=True)
        return sheet_of(enumerate(records, 1), "JSON", tags)
