"""--good, --defective and their --test: which images have nothing wrong."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.core.system.console import listed_briefly
from twinlens.data.datasets import formats
from twinlens.data.datasets.discovery import absolute_path, find_images
from twinlens.data.datasets.sources import ImageSet
from twinlens.data.tables.columns import Implied
from twinlens.data.tables.folders import Entry, entries_in, of_part
from twinlens.data.tables.labels import LabelledImage, read_audit_table, read_labels
from twinlens.data.tables.matching import Matcher
from twinlens.data.tables.sheets import Sheet
from twinlens.data.tables.slips import gaps, no_answers
from twinlens.data.tables.tools.reading import sheet_in
from twinlens.errors import InputError
from twinlens.questions.defects.ground_truth import masks_among
from twinlens.questions.defects.head import ANOMALOUS, GOOD

_GOOD_WORDS = "good", "ok", "okay", "normal", "pass", "passed", "intact", "defectfree", "nodefect"
_BAD_WORDS = {"anomalous", "anomaly", "abnormal", "defective", "defect", "bad", "faulty"}
_BAD_WORDS |= {"ng", "nok", "fail", "failed", "ko"}
_TABLES = "csv", "tsv", "xlsx", "json", "jsonl", "xml"


def read_known(
    paths: Sequence[Path], images: ImageSet, reading: ReadingSettings, flag: str
) -> list[LabelledImage]:
    """Labelled good or anomalous, or blank. Labels or folders that say so overrule the flag."""
    must_say = flag in ("--test", "--add")
    tables = [path for path in paths if _is_table(path, reading)]
    others = [path for path in paths if path not in tables]
    named, items = list[LabelledImage](), list[LabelledImage]()
    if others:
        named, exports = _by_folder(others, images, reading, flag, must_say)
        tables += exports
    listed = "" if must_say else ANOMALOUS if flag == "--defective" else GOOD
    for path in tables:
        implied = Implied(listed, lambda cell: _meaning(cell) is not None)
        labels = read_labels(path, images, reading, flag=flag, implied=implied)
        replace(labels, warnings=[labels.garbled] if labels.garbled else []).tell()
        items += (
            _judged(_answered(labels.items, reading, flag), flag, str(path), is_table=True)
            + labels.blank
        )
    if named or not tables:
        where = f"{others[0]}{' and more' * (len(others) > 1)}"
        items += _judged(_answered(named, reading, flag), flag, where, is_table=False)
    return items


def read_audited(source: Path, images: ImageSet, reading: ReadingSettings) -> list[LabelledImage]:
    """In the table's order, with the rows that have no answer."""
    rows = read_audit_table(source, images, reading, ())
    kinds = Counter(item.label for item in rows if item.label)
    if others := [f"{kind} ({count:,})" for kind, count in kinds.items() if not _meaning(kind)]:
        if GOOD not in map(_meaning, kinds):
            raise InputError(
                f"--audit {source} does not say which images are good: its labels are "
                f"{listed_briefly(others)}. Write {GOOD} or {ANOMALOUS} in the label column."
            )
        console.say(f"--audit: taken as defective are {listed_briefly(others)}.")
    return [replace(i, label=i.label and (_meaning(i.label) or ANOMALOUS)) for i in rows]


def _is_table(path: Path, reading: ReadingSettings) -> bool:
    suffix = "" if path.is_dir() else formats.suffix_of(path.name)
    if suffix == "parquet":  # which may be just a shard of images
        return bool((sheet := sheet_in(path, reading)) and _says_which(sheet))
    return suffix in _TABLES


def _says_which(sheet: Sheet) -> bool:
    """Other metadata, such as a camera's name, leaves that to the folders and the flag."""
    header, *rows = sheet.rows
    cells = {cell for row in rows for cell in row.cells}
    return any(name.lower() in ("label", "labels") for name in header.cells) or any(
        map(_meaning, cells)
    )


def _answered(
    items: Sequence[LabelledImage], reading: ReadingSettings, flag: str
) -> list[LabelledImage]:
    """A word for no label is no kind of defect, though that of a defective part may be unknown."""
    find = gaps if flag == "--defective" else no_answers
    if unsure := set() if reading.as_written else find({item.label for item in items}):
        console.say(f"In {flag}, {listed_briefly(sorted(unsure))} is taken as no answer.")
    return [item for item in items if item.label not in unsure]


def _judged(
    named: Sequence[LabelledImage], flag: str, where: str, is_table: bool
) -> list[LabelledImage]:
    implied = ANOMALOUS if flag == "--defective" else GOOD
    must_say = flag in ("--test", "--add")
    kinds = Counter(item.label for item in named)
    meanings = {_meaning(kind) for kind in kinds}
    if GOOD in meanings or (meanings == {ANOMALOUS} and (is_table or must_say)):
        items = [replace(item, label=_meaning(item.label) or ANOMALOUS) for item in named]
        if others := [f"{kind or '.'} ({n:,})" for kind, n in kinds.items() if not _meaning(kind)]:
            console.say(f"{flag}: taken as defective are {listed_briefly(others)}.")
    elif must_say or (implied == GOOD and (ANOMALOUS in meanings or is_table)):
        found = listed_briefly([kind for kind in kinds if kind]) or "none"
        raise InputError(
            f"{flag} {where} does not say which images are good: its "
            f"{'labels' if is_table else 'subfolders'} are {found}. "
            + (
                "Write good in the label column of those that are."
                if is_table
                else "Put those in one named good."
            )
        )
    else:
        items = [replace(item, label=implied) for item in named]
    good = sum(item.label == GOOD for item in items)
    counts = [
        f"{n:,} {kind}" for kind, n in (("good", good), ("defective", len(items) - good)) if n
    ]
    console.say(f"{flag} {where}: {' and '.join(counts)} images.")
    return items


def _by_folder(
    paths: Sequence[Path], images: ImageSet, reading: ReadingSettings, flag: str, by_root: bool
) -> tuple[list[LabelledImage], list[Path]]:
    """Labelled by the innermost folder whose name means something, or else by the outermost.
    Also the tools' files that speak for the other images."""
    found = find_images(paths, reading)
    for each in found.skipped[:1]:
        console.warn(
            f"{len(found.skipped):,} examples cannot be used, such as {each.name}: {each.reason}."
        )
    if masks := {each.name for each in masks_among(found.images, reading)}:
        console.say(f"{flag}: {len(masks):,} masks, such as {min(masks)}, are passed over.")
    names = [image.name for image in found.images if image.name not in masks]
    # A list's folder is no part of what it says.
    folders = {name: [] if name.startswith("../") else name.split("/")[:-1] for name in names}
    exports: list[Path] = []
    for path in filter(Path.is_dir, paths):
        above = Path(absolute_path(path)).relative_to(found.root).parts
        prefix = "".join(f"{name}/" for name in above)
        inside = [name.removeprefix(prefix) for name in folders if name.startswith(prefix)]
        entries = entries_in(path, inside, reading, _says_which)
        read, notices = of_part(entries, path, flag, _is_answered)
        for notice in notices:
            console.say(notice)
        exports += dict.fromkeys(each.export for each in read if each.export)
        own = {prefix + each.name: [*above, *each.folders] for each in read if not each.export}
        folders = {
            name: each for name, each in folders.items() if not name.startswith(prefix)
        } | own
    matcher, items = Matcher(images, found.root, reading), []
    for image in (image for image in found.images if image.name in folders):
        own_folders = folders[image.name]
        label = next(filter(_meaning, reversed(own_folders)), "".join(own_folders[:1]))
        label = label or (found.root.name if by_root and _meaning(found.root.name) else "")
        items.append(LabelledImage(matcher.adopt(image, str(found.root / image.name)), label))
    return items, exports


def _is_answered(entry: Entry) -> bool:
    return bool(entry.export) or any(map(_meaning, entry.folders))


def _meaning(label: str) -> str | None:
    word = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", label[:100]).casefold())
    return GOOD if word in _GOOD_WORDS else ANOMALOUS if word in _BAD_WORDS else None
