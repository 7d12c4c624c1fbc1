"""The files of shapes in a folder or a zip archive, and which tool wrote each."""

import json
import re
import zipfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path, PurePath
from typing import IO
from xml.etree import ElementTree

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets import formats, text
from twinlens.data.marks.drawings import Export, explained_faults
from twinlens.data.marks.tools import cell_counter, coco, cvat, label_studio, labelme, voc
from twinlens.errors import InputError

SUFFIXES = ".json", ".xml"
WHAT_MASKS_IS = (
    "Give a folder of masks, a COCO .json, a CVAT for images .xml, Label Studio's JSON, or a "
    "folder of LabelMe files."
)
WHAT_POINTS_IS = (
    "Give a table with path, x and y, Fiji's or napari's points, a folder of numbered objects, or "
    "an export of COCO, VOC, YOLO, CVAT, Label Studio or LabelMe."
)
_OF_AN_EXPORT = re.compile(
    rb'"(?:shapes|annotations|annotation_id|completions|categories)"\s*:|<annotations[\s>]'
    rb'|"imageData"\s*:\s*"|"images"\s*:\s*\[\s*\{[^}]*"file_name"'  # of a file that is cut short
)
# VOC's boxes lie beside its masks, and are no regions.
_OF_OBJECTS = re.compile(_OF_AN_EXPORT.pattern + rb"|<annotation[\s>]|<CellCounter_Marker_File")


def read_exports(source: Path, reading: ReadingSettings, objects: bool = False) -> list[Export]:
    """For `objects`, also those that hold nothing but boxes or points."""
    if source.is_dir():
        files = [(path, text.read_limited(path, reading)) for path in export_files(source, objects)]
    elif source.is_file() and zipfile.is_zipfile(source):
        files = [*_unpacked(source, reading, objects)]
    else:
        files = [(source, text.read_limited(source, reading))]
    return [_read(path, content, objects) for path, content in files]


def export_files(source: Path, objects: bool = False) -> list[Path]:
    """Not the sidecars that may lie beside masks."""
    found, blank = [], []
    for name in _candidates(each.relative_to(source) for each in source.rglob("*")):
        if (path := source / name).is_file():
            try:
                with path.open("rb") as file:
                    found += [path] * _holds_marks(file, objects)
                    file.seek(0)
                    blank += [path] * (not file.read(64).strip(b"\0"))
            except OSError as error:
                raise InputError(f"Cannot read {path} ({error.strerror}). Check it.") from error
    if found and blank:
        raise InputError(f"{blank[0]} is empty, as after a failed copy. Restore or remove it.")
    return found


def _candidates(names: Iterable[PurePath]) -> list[PurePath]:
    """Beside its instances, COCO has files of captions and the like for the same images."""
    own = (name for name in names if name.suffix.lower() in SUFFIXES)
    found = sorted(name for name in own if not any(map(formats.is_clutter, name.parts)))
    parts = {part[1] for each in found if (part := coco.INSTANCES.fullmatch(each.name))}
    others = {f"{task}_{part}.json" for task in coco.OTHER_TASKS for part in parts}
    return [each for each in found if each.name not in others]


def _holds_marks(file: IO[bytes], objects: bool) -> bool:
    seen, sign = b"", _OF_OBJECTS if objects else _OF_AN_EXPORT
    for chunk in iter(partial(file.read, 1 << 16), b""):
        if sign.search(seen := seen[-64:] + chunk.replace(b"\0", b"")):  # UTF-16's zeros
            return True
    return False


def _unpacked(path: Path, reading: ReadingSettings, objects: bool) -> Iterator[tuple[Path, bytes]]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {PurePath(each.filename.lstrip("/")): each for each in archive.infolist()}
            names = _candidates(members)
            text.require_table_size(path, sum(members[name].file_size for name in names), reading)
            for name in names:
                with archive.open(members[name]) as file:
                    if _holds_marks(file, objects):
                        file.seek(0)
                        yield path / name, file.read(members[name].file_size)
    except InputError:
        raise
    except Exception as error:  # each kind of compression has an error of its own
        raise InputError(f"Cannot unpack {path} ({error!s:.200}). Export it again.") from error


def _read(path: Path, content: bytes, objects: bool) -> Export:
    decoded = text.decode_text(content)
    written = decoded.content.lstrip() if decoded else ""
    with explained_faults(path):
        if decoded is None and path.suffix.lower() in (*SUFFIXES, ".zip"):
            raise ValueError("it is damaged or cut short")
        root = ElementTree.fromstring(written) if written.startswith("<") else None
        readers = {"annotation": voc.read, "CellCounter_Marker_File": cell_counter.read}
        readers = {"annotations": cvat.read} | (readers if objects else {})
        if root is not None and root.tag in readers:
            return readers[root.tag](root, path)
        found = json.loads(written) if written.startswith(("{", "[")) else {}
        records = found if isinstance(found, list) else [found]
        if "shapes" in found:
            return labelme.read(found, path)
        if "annotations" in found and "images" in found:
            return coco.read(found, path)
        if records and all(map(label_studio.is_record, records)):
            return label_studio.read(records, path)
    remedy = WHAT_POINTS_IS if objects else WHAT_MASKS_IS
    raise InputError(f"{path} holds no marks that twinlens reads. {remedy}")
