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
from twinlens.data.datasets.discovery import find_images
from twinlens.data.datasets.sources import ImageSet
from twinlens.data.tables.columns import Implied
from twinlens.data.tables.labels import LabelledImage, read_audit_table, read_labels
from twinlens.data.tables.matching import Matcher
from twinlens.errors import InputError
from twinlens.questions.defects.head import ANOMALOUS, GOOD

_GOOD_WORDS = "good", "ok", "okay", "normal", "pass", "passed", "intact", "defectfree", "nodefect"
_BAD_WORDS = {"anomalous", "anomaly", "abnormal", "defective", "defect", "bad", "faulty"}
_BAD_WORDS |= {"ng", "nok", "fail", "failed"}


def read_known(
    paths: Sequence[Path], images: ImageSet, reading: ReadingSettings, flag: str
) -> list[LabelledImage]:
    """Labelled good or anomalous, or blank. Labels or folders that say so overrule the flag."""
    tables = [[path] for path in paths if _is_table(path)]
    parts = filter(None, [*tables, [path for path in paths if not _is_table(path)]])
    return [item for part in parts for item in _read_part(part, images, reading, flag)]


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


def _is_table(path: Path) -> bool:
    return formats.suffix_of(path.name) in ("csv", "tsv", "xlsx")


def _read_part(
    paths: Sequence[Path], images: ImageSet, reading: ReadingSettings, flag: str
) -> list[LabelledImage]:
    implied = ANOMALOUS if flag == "--defective" else GOOD
    must_say = flag in ("--test", "--add")
    if is_table := _is_table(paths[0]):
        table = Implied("" if must_say else implied, lambda cell: _meaning(cell) is not None)
        labels = read_labels(paths[0], images, reading, flag=flag, implied=table)
        replace(labels, warnings=[labels.garbled] if labels.garbled else []).tell()
        named, blank = labels.items, labels.blank
    else:
        named, blank = _by_folder(paths, images, reading, must_say), []
    kinds = Counter(item.label for item in named)
    meanings = {_meaning(kind) for kind in kinds}
    if GOOD in meanings or (meanings == {ANOMALOUS} and (is_table or must_say)):
        items = [replace(item, label=_meaning(item.label) or ANOMALOUS) for item in named]
        if others := [f"{kind or '.'} ({n:,})" for kind, n in kinds.items() if not _meaning(kind)]:
            console.say(f"{flag}: taken as defective are {listed_briefly(others)}.")
    elif must_say or (implied == GOOD and (ANOMALOUS in meanings or is_table)):
        found = listed_briefly([kind for kind in kinds if kind]) or "none"
        raise InputError(
            f"{flag} {paths[0]} does not say which images are good: its "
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
    console.say(
        f"{flag} {paths[0]}{' and more' * (len(paths) > 1)}: {' and '.join(counts)} images."
    )
    return items + blank


def _by_folder(
    paths: Sequence[Path], images: ImageSet, reading: ReadingSettings, by_root: bool
) -> list[LabelledImage]:
    """Labelled by the innermost folder whose name means something, or else by the outermost."""
    found = find_images(paths, reading)
    for each in found.skipped[:1]:
        console.warn(
            f"{len(found.skipped):,} examples cannot be used, such as {each.name}: {each.reason}."
        )
    matcher, items = Matcher(images, found.root, reading), []
    for image in found.images:
        # A list's folder is no part of what it says.
        folders = [] if image.name.startswith("../") else image.name.split("/")[:-1]
        label = next(filter(_meaning, reversed(folders)), "".join(folders[:1]))
        label = label or (found.root.name if by_root and _meaning(found.root.name) else "")
        items.append(LabelledImage(matcher.adopt(image, str(found.root / image.name)), label))
    return items


def _meaning(label: str) -> str | None:
    word = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", label[:100]).casefold())
    return GOOD if word in _GOOD_WORDS else ANOMALOUS if word in _BAD_WORDS else None
