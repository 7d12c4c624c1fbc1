"""Tables in which a label holds any number of tags."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.core.system.console import listed_briefly
from twinlens.data.datasets.sources import ImageRef, ImageSet
from twinlens.data.tables.class_names import first_with_tags
from twinlens.data.tables.labels import LabelledImage, read_labels
from twinlens.data.tables.tags import NO_TAGS, NONE, joined_tags, tags_in
from twinlens.errors import InputError


def read_tags(
    source: Path,
    images: ImageSet,
    reading: ReadingSettings,
    flag: str,
    may_pass: Callable[[ImageRef], bool] = lambda _: False,
) -> list[LabelledImage]:
    """An empty cell means no tag. For an image that `may_pass`, it means no answer."""
    table = read_labels(source, images, reading, flag=flag, keep_blank=True, tags=True)
    blank = {i.image.key for i in table.items if not (i.label or table.tool or may_pass(i.image))}
    if 2 * len(blank) > len(table.items):
        raise InputError(
            f"{len(blank):,} of the {len(table.items):,} rows of {source} are empty. Write {NONE} "
            "where no tag applies, and remove the rows that you have not looked at."
        )
    filled = [replace(i, label=NO_TAGS) if i.image.key in blank else i for i in table.items]
    items = as_tags(filled, source, flag)
    if blank:
        console.say(f"No tag is taken to apply to {console.counted(len(blank), 'empty row')}.")
    table.tell()
    return items


def as_tags(rows: Sequence[LabelledImage], source: Path, flag: str) -> list[LabelledImage]:
    """Each set of tags in one spelling."""
    items = [replace(item, label=item.label and joined_tags(tags_in(item.label))) for item in rows]
    counts = Counter(tag for item in items for tag in tags_in(item.label))
    listed = first_with_tags(sorted(counts))
    if listed and (set(listed) & set(",|") or all(len(tags_in(i.label)) < 2 for i in items)):
        raise _several(listed, source)
    answered = console.counted(sum(bool(item.label) for item in items), "image")
    named = listed_briefly([f"{tag} ({count:,})" for tag, count in sorted(counts.items())])
    console.say(f"{flag} {source}: {answered} with {console.counted(len(counts), 'tag')}: {named}.")
    return items


def require_single_tags(new: Sequence[str], known: Collection[str], source: Path) -> None:
    for name in new:
        if len(parts := re.split(r"\s*[,|]\s*|\s+", name)) > 1 and set(parts) <= set(known):
            raise _several(name, source)


def _several(name: str, source: Path) -> InputError:
    return InputError(f"The tag {name} in {source} looks like several. Join tags with semicolons.")


def tags_of(examples: Sequence[LabelledImage]) -> list[str]:
    return sorted({tag for item in examples for tag in tags_in(item.label)})
