"""Drawing a run's audit, and laying answers over the draw."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from twinlens.datasets.sources import ImageRef
from twinlens.runs.folder import RunFolder
from twinlens.runs.label_store import LabelStore
from twinlens.system import console, destinations
from twinlens.tables.labels import LabelledImage
from twinlens.tables.writing import write_labels


def awaited(store: LabelStore) -> list[ImageRef]:
    """What has been drawn or passed over, and has no answer."""
    answered = {item.image.key for item in store.audited}
    listed = {image.key: image for image in (*(i.image for i in store.audit), *store.drawn)}
    return [image for key, image in listed.items() if key not in answered]


def with_draw(
    store: LabelStore, images: Sequence[ImageRef], count: int, seed: int | None
) -> LabelStore:
    """With at least `count` images awaited, if there are so many. A seed ends the earlier draw."""
    audited = {item.image.key for item in store.audit}
    drawn = [image for image in store.drawn if seed is None or image.key in audited]
    # What a table of the user's own passed over can be answered like a draw.
    drawn = list(dict.fromkeys([*(item.image for item in store.audit if not item.label), *drawn]))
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
    return bool(given & drawn) and given <= drawn | {item.image.key for item in store.audit}


def laid_over(store: LabelStore, rows: Sequence[LabelledImage]) -> list[LabelledImage]:
    """The audit with these answers to its draw, in the order of the draw."""
    merged = {item.image.key: item for item in store.audit}
    merged |= {i.key: LabelledImage(i, "") for i in store.drawn if i.key not in merged}
    merged |= {item.image.key: item for item in rows if item.label}
    return as_far_as_answered(list(merged.values()))


def as_far_as_answered(rows: Sequence[LabelledImage]) -> list[LabelledImage]:
    """The first part of a random sample is one too. An image before its end was passed over."""
    return list(rows[: max((at + 1 for at, item in enumerate(rows) if item.label), default=0)])


def keep_audit(folder: RunFolder, audited: Sequence[LabelledImage], why: str) -> None:
    table = destinations.first_unused(folder.earlier_tables / "audit.csv")
    write_labels(table, audited)
    console.say(f"{why}. The earlier audit's {len(audited):,} labels are kept in {table}.")
