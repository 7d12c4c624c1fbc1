"""Drawing a run's audit, and laying answers over the draw."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from twinlens.core.system import console, destinations, storage
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.tables.labels import LabelledImage
from twinlens.data.tables.writing import write_labels
from twinlens.runs.folder import RunFolder
from twinlens.runs.label_store import LabelStore


def awaited(store: LabelStore) -> list[ImageRef]:
    """What has been drawn or passed over, and has no answer."""
    store = store.for_drawing
    answered = {item.image.key for item in store.audited}
    listed = {image.key: image for image in (*(i.image for i in store.audit), *store.drawn)}
    return [image for key, image in listed.items() if key not in answered]


def with_draw(
    store: LabelStore, images: Sequence[ImageRef], count: int, seed: int | None
) -> LabelStore:
    """With at least `count` images awaited, if there are so many. A seed ends the earlier draw."""
    audit = store.for_drawing.audit
    audited = {item.image.key for item in audit}
    drawn = [image for image in store.drawn if seed is None or image.key in audited]
    # What a table of the user's own passed over can be answered like a draw.
    drawn = list(dict.fromkeys([*(item.image for item in audit if not item.label), *drawn]))
    tested = (item.image for item in store.test_beside(store.train))
    taken = audited | {image.key for image in (*drawn, *tested)}
    missing = max(count - len(awaited(replace(store, drawn=drawn))), 0)
    # With the audit's size, or the same seed would go on with the same places in a shorter list.
    generator = np.random.default_rng(None if seed is None else [seed, len(audited), 1])
    free = [image for image in images if image.key not in taken]
    new = [free[at] for at in generator.permutation(len(free))[:missing]]
    return replace(store, drawn=[*drawn, *new])


def answers_draw(store: LabelStore, rows: Sequence[LabelledImage]) -> bool:
    given, drawn = {i.image.key for i in rows if i.label}, {image.key for image in store.drawn}
    return bool(given & drawn) and given <= drawn | {i.image.key for i in store.for_drawing.audit}


def laid_over(store: LabelStore, rows: Sequence[LabelledImage]) -> list[LabelledImage]:
    """The audit with these answers to its draw, in the order of the draw.

    An empty row takes back an answer that an earlier version of the same table gave.
    """
    merged = {item.image.key: item for item in store.for_drawing.audit}
    merged |= {i.key: LabelledImage(i, "") for i in store.drawn if i.key not in merged}
    for item in rows:
        old = merged.get(item.image.key)
        if item.label or (old and destinations.is_same(old.origin or "", item.origin or "")):
            merged[item.image.key] = item
    return as_far_as_answered(list(merged.values()))


def as_far_as_answered(rows: Sequence[LabelledImage]) -> list[LabelledImage]:
    """The first part of a random sample is one too. An image before its end was passed over."""
    return list(rows[: max((at + 1 for at, item in enumerate(rows) if item.label), default=0)])


def keep_audit(folder: RunFolder, audit: Sequence[LabelledImage], why: str) -> None:
    table = destinations.first_unused(folder.earlier_tables / "audit.csv")
    write_labels(table, audit)
    console.say(f"{why}. The earlier audit is kept in {table}.")


def retire_page_table(folder: RunFolder) -> None:
    """The page would bring back the answers of an audit that has since changed."""
    if folder.audit.is_file():
        table = destinations.first_unused(folder.earlier_tables / "audit.csv")
        storage.write_bytes(table, folder.audit.read_bytes())
        folder.audit.unlink()
        console.say(f"{folder.audit} is out of date, and has moved to {table}.")
