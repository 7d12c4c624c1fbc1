"""What someone changed in the run's own table of labels."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.tables.labels import LabelledImage, NoLabels, read_labels
from twinlens.data.tables.renaming import Renaming
from twinlens.data.tables.tags import names_in
from twinlens.runs.run import Run


@dataclass(frozen=True)
class Edit:
    before: Sequence[LabelledImage]
    labels: dict[ImageRef, str | None]  # None where it was removed
    renaming: Renaming  # the classes that all got one other name
    has_notes: bool  # anything that the run does not keep


def read_edit(
    table: Path, run: Run, before: Sequence[LabelledImage], reading: ReadingSettings
) -> Edit:
    tags = run.record.question == "tags"
    outside = [item.image for item in before if item.image.key not in run.manifest.own_id]
    images = replace(run.images, images=[*run.manifest.own, *outside])  # whose files may be gone
    try:
        read = read_labels(table, images, reading, flag="The table", keep_blank=True, tags=tags)
    except NoLabels:
        return Edit(before, {}, Renaming({}, tags), has_notes=True)
    rows = {item.image.key: item for item in read.items}
    old = {item.image.key: item for item in before}
    missing = [item for key, item in old.items() if key not in rows]
    labels: dict[ImageRef, str | None] = {}
    if rows.keys() <= old.keys() or 2 * len(missing) <= len(old):
        labels = dict.fromkeys(item.image for item in missing)
    else:
        console.say(f"{table} seems to be another table now, and is laid over the run's labels.")
    for key, item in rows.items():
        label = item.label or None
        if label != (old[key].label if key in old else None):
            labels[item.image] = label
    regrouped = any(i.group != (old[key].group if key in old else None) for key, i in rows.items())
    has_notes = regrouped or not set(read.header) <= {"path", "label", "group"}
    return Edit(before, labels, _renaming(before, labels, tags), has_notes)


def _renaming(
    before: Sequence[LabelledImage], labels: dict[ImageRef, str | None], tags: bool
) -> Renaming:
    """Only to a name that is new. Labels that join another class may have been wrong ones."""
    fates = defaultdict[str, list[str | None]](list)
    for item in before:
        now = labels.get(item.image, item.label)
        old, new = ({*names_in(x or "", tags)} for x in (item.label, now))
        for name in old:
            gained = new - old
            fates[name].append(name if name in new else min(gained, default=None))
    found = {
        old: new[0]
        for old, new in fates.items()
        if len(set(new)) == 1 and new[0] and new[0] != old and new[0] not in fates
    }
    return Renaming(found, tags)
