"""LABELS to labelled images: a table, or a folder with one subfolder for each class."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.core.system.console import listed_briefly
from twinlens.data.datasets import shards
from twinlens.data.datasets.discovery import search
from twinlens.data.datasets.sources import ImageSet
from twinlens.data.datasets.text import composed
from twinlens.data.tables.class_names import as_audited
from twinlens.data.tables.collecting import WHAT_LABELS_IS, Labels
from twinlens.data.tables.collecting import LabelledImage as LabelledImage
from twinlens.data.tables.columns import Implied
from twinlens.data.tables.label_rows import read_table
from twinlens.data.tables.matching import Matcher
from twinlens.data.tables.tools.reading import export_in
from twinlens.errors import InputError

_TRAINING = ("train", "training")
_SPLITS = (*_TRAINING, "test", "testing", "val", "valid", "validation", "dev", "eval", "holdout")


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
    table: Path | None = source
    if source.is_dir():
        labels, table = _read_folders(source, images, reading, flag)
    if table:
        labels = read_table(table, images, reading, flag, implied, keep_blank, tags)
    given = [item.label for item in labels.items if item.label]
    if not given and not labels.problems:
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
    if "confidence" in table.header:
        raise InputError(
            f"--audit {source} has a confidence column, so its labels seem to be a model's own. "
            "If a person has checked every row, remove that column."
        )
    table.tell()
    rows = table.items if reading.as_written else as_audited(table.items, known)
    if not any(item.label for item in rows):
        raise NoLabels(f"--audit {source} has no answers. Fill some in.")
    return rows


def _read_folders(
    source: Path, images: ImageSet | None, reading: ReadingSettings, flag: str
) -> tuple[Labels, Path | None]:
    """And a tool's export in the folder, if that is to be read instead."""
    found = search([source], reading, once=False)
    if found.skipped and reading.strict:
        raise found.skipped[0].refusal()
    labels, matcher, names = Labels(source), Matcher(images, source, reading), []
    for image in found.images:
        folder, inside, _ = image.name.partition("/")
        if inside and not (image.member and shards.is_shard(folder)):
            own = matcher.adopt(image, f"{found.root}{os.sep}{image.name}")
            labels.add(LabelledImage(own, composed(folder)), image.name)
            shard = image.member and image.name.removesuffix(f"/{image.member.name}")
            names.append(shard or image.name)
    export = export_in(source)
    if export and len({item.label for item in labels.items}) < 2:
        return labels, export
    labels.warnings += _layout_warnings(source, names, flag)
    if loose := len(found.images) - len(names):
        labels.notices.append(
            f"{loose:,} images in {source} lie in no class folder and have no label."
        )
    for first in found.skipped[:1]:
        labels.notices.append(
            f"{len(found.skipped):,} files in {source} cannot be used, "
            f"such as {first.name}: {first.reason}."
        )
    if export and export != source:
        labels.notices.append(f"The class folders are read, and not {export}.")
    return labels, None


def _layout_warnings(source: Path, names: Sequence[str], flag: str) -> list[str]:
    """If the classes may be a data set's splits, or lie deeper. `names` are paths in `source`."""
    paths = [name.split("/") for name in names]
    classes = sorted({parts[0] for parts in paths})
    inner = sorted({"/".join(parts[:2]) for parts in paths if len(parts) > 2})
    splits = [name for name in classes if _split_of(name)]
    # One folder named train is a vehicle, unless class folders lie in it.
    if len(splits) > 1 or any(each.partition("/")[0] in splits for each in inner):
        wanted = [name for name in splits if (_split_of(name) in _TRAINING) != (flag == "--test")]
        return [
            f"The classes are taken to be {listed_briefly(classes)}, which look like the splits "
            f"of a data set. If the class folders lie inside, give {flag} "
            f"{source / (wanted or splits)[0]}."
        ]
    if not inner:
        return []
    return [
        f"Only the folders directly in {source} are classes. The names of deeper ones, such as "
        f"{inner[0]}, are not used; if those are the classes, give the folder that holds them."
    ]


def _split_of(folder: str) -> str:
    """Also from names such as seg_train and test_set2."""
    words = (word.rstrip("0123456789") for word in re.split("[-_ ]", folder.casefold()))
    return next((word for word in words if word in _SPLITS), "")
