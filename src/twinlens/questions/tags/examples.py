"""Tables in which a label holds any number of tags."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from twinlens.datasets.sources import ImageSet
from twinlens.errors import InputError
from twinlens.settings.reading import ReadingSettings
from twinlens.system import console
from twinlens.system.console import listed_briefly
from twinlens.tables.class_names import ALIKE, TAGS_REMEDY, first_with_tags, lookalikes
from twinlens.tables.labels import LabelledImage, read_labels
from twinlens.tables.tags import NO_TAGS, TAG_SEPARATOR, tags_in

NONE = "none"  # says that no tag applies, where an empty cell would be no answer


def read_tags(
    source: Path, images: ImageSet, reading: ReadingSettings, flag: str, asked: Collection[str] = ()
) -> list[LabelledImage]:
    """An empty cell means no tag. For the `asked` images' keys it means no answer."""
    table = read_labels(source, images, reading, flag=flag, keep_blank=True)
    table.warnings = [
        each for each in table.warnings if TAGS_REMEDY not in each and ALIKE not in each
    ]
    blank = {i.image.key for i in table.items if not i.label and i.image.key not in asked}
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
    items = [replace(item, label=item.label and _spelled(item.label)) for item in rows]
    counts = Counter(tag for item in items for tag in tags_in(item.label))
    listed = first_with_tags(sorted(counts))
    if listed and (set(listed) & set(",|") or all(len(tags_in(i.label)) < 2 for i in items)):
        raise InputError(
            f"The tag {listed} in {source} looks like several. Join tags with semicolons."
        )
    answered = console.counted(sum(bool(item.label) for item in items), "image")
    named = listed_briefly([f"{tag} ({count:,})" for tag, count in sorted(counts.items())])
    console.say(f"{flag} {source}: {answered} with {console.counted(len(counts), 'tag')}: {named}.")
    for warning in lookalikes(counts):
        console.warn(warning)
    return items


def tags_of(examples: Sequence[LabelledImage]) -> list[str]:
    return sorted({tag for item in examples for tag in tags_in(item.label)})


def _spelled(label: str) -> str:
    tags = {tag.strip() for tag in tags_in(label) if tag.strip().casefold() not in ("", NONE)}
    return TAG_SEPARATOR.join(sorted(tags)) or NO_TAGS
