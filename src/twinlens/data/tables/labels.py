"""LABELS to labelled images: a table, or a folder with one subfolder for each class."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.core.system.console import listed_briefly
from twinlens.data.datasets import shards
from twinlens.data.datasets.discovery import search
from twinlens.data.datasets.sources import ImageSet
from twinlens.data.datasets.text import composed
from twinlens.data.tables.class_folders import layout_warnings
from twinlens.data.tables.class_names import likely_mistakes
from twinlens.data.tables.collecting import WHAT_LABELS_IS, Collector, Labels
from twinlens.data.tables.collecting import LabelledImage as LabelledImage
from twinlens.data.tables.columns import Implied
from twinlens.data.tables.label_rows import NOT_UNICODE, read_table
from twinlens.data.tables.matching import Matcher
from twinlens.data.tables.tools.reading import export_in
from twinlens.errors import InputError

_FILL_IN = "Fill some in."


class NoLabels(InputError):
    """A table that is sound, but not filled in."""

    blank: Sequence[LabelledImage] = ()


def read_labels(
    source: Path,
    images: ImageSet | None,
    reading: ReadingSettings,
    *,
    flag: str = "--labels",
    implied: Implied | None = None,
    keep_blank: bool = False,
    tags: bool = False,
) -> Labels:
    """Each labelled image once. Rows without a label are passed over, or with `keep_blank` stay
    in their place among the items. Other faults are refused."""
    labels = examine_labels(
        source, images, reading, flag=flag, implied=implied, keep_blank=keep_blank, tags=tags
    )
    if labels.problems:
        more = len(labels.problems) - 1
        rest = f" twinlens inspect --labels lists this fault and {more:,} more." if more else ""
        rest = f" There are {more:,} more such faults." if more and implied else rest
        causes = [each for each in labels.warnings if NOT_UNICODE in each]
        message = " ".join([labels.problems[0] + rest, *causes])
        if not labels.problems[0].endswith(_FILL_IN):
            raise InputError(message)
        refusal = NoLabels(message)
        refusal.blank = labels.blank
        raise refusal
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


def examine_labels(
    source: Path,
    images: ImageSet | None,
    reading: ReadingSettings,
    *,
    flag: str = "--labels",
    implied: Implied | None = None,
    keep_blank: bool = False,
    tags: bool = False,
) -> Labels:
    """Like `read_labels`, but lists the faults in single rows instead of refusing the first."""
    source = Path(source).expanduser()
    if not os.path.exists(source):  # noqa: PTH110 - unlike Path.exists, it never raises
        raise InputError(f"{flag} {source} does not exist. {WHAT_LABELS_IS}")
    collector, table = (
        Collector(source, keep_blank, tags, flag),
        None if source.is_dir() else source,
    )
    if source.is_dir():
        _read_folders(source, Matcher(images, source, reading), reading, collector)
        export, classes = export_in(source), {item.label for item in collector.labels.items}
        if export and len(classes) < 2:
            collector, table = Collector(export, keep_blank, tags, flag), export
        elif export and export != source:
            collector.labels.notices.append(f"The class folders are read, and not {export}.")
    if table is not None:
        read_table(table, images, reading, collector, implied)
    labels = collector.labels
    given = [item.label for item in labels.items if item.label]
    if not given and not labels.problems:
        labels.problems.append(
            f"{flag} {source} has no subfolders with images. {WHAT_LABELS_IS}"
            if table is None
            else f"{flag} {source} has no rows with both a path and a label. {_FILL_IN}"
        )
    labels.warnings += likely_mistakes(given, tags)
    return labels


def _read_folders(
    source: Path, matcher: Matcher, reading: ReadingSettings, collector: Collector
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
    collector.labels.warnings += layout_warnings(source, names, collector.flag)
    notices = collector.labels.notices
    if loose:
        notices.append(f"{loose:,} images in {source} lie in no class folder and have no label.")
    if found.skipped:
        first = found.skipped[0]
        notices.append(
            f"{len(found.skipped):,} files in {source} cannot be used, "
            f"such as {first.name}: {first.reason}."
        )
