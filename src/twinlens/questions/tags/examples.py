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
from twinlens.tables.class_names import TAGS_REMEDY, first_with_tags, lookalikes
from twinlens.tables.labels import LabelledImage, read_labels
from twinlens.tables.tags import NO_TAGS, TAG_SEPARATOR, tags_in

NONE = "none"  # says that no tag applies, where an empty cell would be no answer


def read_tags(
    source: Path, images: ImageSet, reading: ReadingSettings, flag: str, asked: Collection[str] = ()
) -> list[LabelledImage]:
    """An empty cell means no tag. For the `asked` images' keys it means no answer."""
    table = read_labels(source, images, reading, flag=flag, keep_blank=True)
    table.warnings = [each for each in table.warnings if TAGS_REMEDY not in each]
    blank = {i.image.key for i in table.items if not i.label and i.image.key not in asked}
    if 2 * len(blank) > len(table.items):
        raise InputError(
            f"{len(blank):,} of the {len(table.items):,} rows of {source} are empty. Write {NONE} "
            "where no tag applies, and remove the rows that you have not looked at."
        )
    items = [
        replace(i, label=_spelled(i.label) if i.label or i.image.key in blank else "")
        for i in table.items
    ]
    counts = Counter(tag for item in items for tag in tags_in(item.label))
    listed = first_with_tags(sorted(counts))
    if listed and (set(listed) & set(",|") or all(len(tags_in(i.label)) < 2 for i in items)):
        raise InputError(
            f"The tag {listed} in {source} looks like several. Join tags with semicolons."
        )
    answered = sum(bool(item.label) for item in items)
    named = listed_briefly([f"{tag} ({count:,})" for tag, count in sorted(counts.items())])
    console.say(f"{flag} {source}: {answered:,} images with {len(counts):,} tags: {named}.")
    if blank:
        console.say(f"{len(blank):,} empty rows are taken as images to which no tag applies.")
    table.warnings = list(dict.fromkeys([*table.warnings, *lookalikes(counts)]))
    table.tell()
    return items


def tags_of(examples: Sequence[LabelledImage]) -> list[str]:
    return sorted({tag for item in examples for tag in tags_in(item.label)})


def _spelled(label: str) -> str:
    tags = {tag.strip() for tag in tags_in(label) if tag.strip().casefold() not in ("", NONE)}
    return TAG_SEPARATOR.join(sorted(tags)) or NO_TAGS
