"""LABELS to labelled images: a table, or a folder with one subfolder for each class."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.core.system.console import listed_briefly
from twinlens.data.datasets.sources import ImageSet
from twinlens.data.tables.class_names import as_audited
from twinlens.data.tables.collecting import WHAT_LABELS_IS, Labels
from twinlens.data.tables.collecting import LabelledImage as LabelledImage
from twinlens.data.tables.columns import Implied
from twinlens.data.tables.folders import read_folder
from twinlens.data.tables.label_rows import read_table
from twinlens.errors import InputError


class NoLabels(InputError):
    """A table that is sound, but not filled in."""

    def __init__(self, message: str, blank: Sequence[LabelledImage] = ()) -> None:
        super().__init__(message)
        self.blank = blank


def read_labels(
    source: Path,
    images: ImageSet | None,
    reading: ReadingSettings,
    *,
    flag: str = "--labels",
    implied: Implied | None = None,
    keep_blank: bool = False,
    tags: bool = False,
    refuse: bool = True,
) -> Labels:
    """Each labelled image once. Rows without a label are passed over, or with `keep_blank` stay
    in their place among the items. Unless it is to `refuse` them, it lists the rows' faults."""
    source = Path(source).expanduser()
    if not os.path.exists(source):  # noqa: PTH110 - unlike Path.exists, it never raises
        raise InputError(f"{flag} {source} does not exist. {WHAT_LABELS_IS}")

    def from_table(path: Path) -> Labels:
        return read_table(path, images, reading, flag, implied, keep_blank, tags)

    is_folder = source.is_dir()
    labels = (
        read_folder(source, images, reading, flag, from_table) if is_folder else from_table(source)
    )
    table = not is_folder or bool(labels.header)
    if not any(item.label for item in labels.items) and not labels.problems:
        lack = "no rows with both a path and a label" if table else "no subfolders with images"
        remedy = "Fill some in." if table else WHAT_LABELS_IS
        labels.problems.append(f"{flag} {source} has {lack}. {remedy}")
        if table and refuse:
            raise NoLabels(labels.problems[0], labels.blank)
    if labels.problems and refuse:
        first, *more = labels.problems
        rest = f"twinlens inspect --labels lists this fault and {len(more):,} more."
        rest = f"There are {len(more):,} more such faults." if implied else rest
        raise InputError(" ".join(filter(None, [first, rest if more else "", labels.garbled])))
    return labels


def read_labels_aloud(
    source: Path, images: ImageSet | None, reading: ReadingSettings, flag: str, blanks: bool = False
) -> list[LabelledImage]:
    """With what was read on the console. `blanks` also gives the rows that have no label."""
    labels = read_labels(source, images, reading, flag=flag)
    counts = sorted(Counter(item.label for item in labels.items).items())
    kind = "class folders" if Path(source).is_dir() and not labels.header else "classes"
    console.say(
        f"{flag} {source}: {len(labels.items):,} images in {len(counts):,} {kind}: "
        f"{listed_briefly([f'{name} ({count:,})' for name, count in counts])}."
    )
    labels.tell()
    return labels.items + labels.blank * blanks


def read_audit_table(
    source: Path,
    images: ImageSet,
    reading: ReadingSettings,
    known: Collection[str],
    tags: bool = False,
) -> list[LabelledImage]:
    """In the table's order, with the rows that have no answer. `known` are the run's names."""
    table = read_labels(source, images, reading, flag="--audit", keep_blank=True, tags=tags)
    names = {image.name for image in images.images}
    is_copy = (item.image.name not in names for item in table.items)
    if not table.header and Path(source).is_dir() and any(is_copy):
        raise InputError(
            f"--audit {source} has copies in class folders, as predict --sort-into makes them. "
            "Give the table of suggest --audit, filled in."
        )
    table.tell()
    rows = table.items if reading.as_written else as_audited(table.items, known)
    if not any(item.label for item in rows):
        raise NoLabels(f"--audit {source} has no answers. Fill some in.")
    return rows
