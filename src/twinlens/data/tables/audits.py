"""An audit's table, in which the rows without an answer count too."""

from collections.abc import Collection
from pathlib import Path

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.data.datasets.sources import ImageSet
from twinlens.data.tables.class_names import as_audited
from twinlens.data.tables.labels import LabelledImage, NoLabels, read_labels
from twinlens.errors import InputError


def read_audit_table(
    source: Path,
    images: ImageSet,
    reading: ReadingSettings,
    known: Collection[str],
    tags: bool = False,
) -> list[LabelledImage]:
    """In the table's order. `known` are the names that the run's labels have."""
    table = read_labels(source, images, reading, flag="--audit", keep_blank=True, tags=tags)
    if "confidence" in table.header:
        raise InputError(
            f"--audit {source} has a confidence column, so its labels seem to be a model's own. "
            "If a person has checked every row, remove that column."
        )
    for notice in table.notices:
        console.say(notice)
    rows = as_audited(table.items, known)
    if not any(item.label for item in rows):
        raise NoLabels(f"--audit {source} has no answers. Fill some in.")
    return rows
