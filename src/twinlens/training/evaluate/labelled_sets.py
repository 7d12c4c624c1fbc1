"""The two labelled sets of an evaluation, with their classes numbered alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.data.datasets.sources import ImageRef, ImageSet, Skipped, identified
from twinlens.data.tables.class_names import vetted_names
from twinlens.data.tables.labels import LabelledImage, read_labels_aloud
from twinlens.errors import InputError


@dataclass(frozen=True)
class LabelledSet:
    flag: str
    images: list[ImageRef]
    labels: np.ndarray  # positions in `classes`
    classes: tuple[str, ...]

    def take(self, rows: Sequence[int] | np.ndarray) -> Self:
        rows = np.asarray(rows, np.int64)
        return replace(self, images=[self.images[row] for row in rows], labels=self.labels[rows])

    def readable(self, rows: Sequence[int], skipped: Sequence[Skipped]) -> Self:
        """Only `rows`, with a warning about the rest."""
        if skipped:
            example = f"such as {skipped[0].name}: {skipped[0].reason}"
            if not rows:
                raise InputError(f"No image in {self.flag} can be read, {example}. Replace them.")
            console.warn(
                f"{self.flag} is used without {len(skipped):,} unreadable images, {example}."
            )
        return self.take(rows)

    def as_prepared(self, images: Sequence[ImageRef], skipped: Sequence[Skipped]) -> Self:
        """Row for row with a cache that holds `images`."""
        row_of = {image: row for row, image in enumerate(self.images)}
        return self.readable([row_of[image] for image in images], skipped)

    def without(self, seen: np.ndarray, source: str) -> Self:
        """What is scored was never taught, under whatever name."""
        if seen.all():
            raise InputError(f"Every image of {self.flag} is in {source} too. Give others.")
        if seen.any():
            console.warn(f"{seen.sum():,} images of {self.flag} are left out, as in {source} too.")
        return self.take(np.flatnonzero(~seen))

    def with_every_class(self) -> Self:
        for number in np.setdiff1d(np.arange(len(self.classes)), self.labels):
            raise InputError(
                f"No chosen image of the class {self.classes[number]} in {self.flag} can be read. "
                "Repair or remove the unreadable images."
            )
        return self


def read_sets(
    train: Path,
    test: Path,
    reading: ReadingSettings,
    images: ImageSet | None = None,
    flags: tuple[str, str] = ("--train", "--test"),
) -> tuple[LabelledSet, LabelledSet]:
    """Paths in the two may also be relative to `images`."""
    train_flag, test_flag = flags
    learnt = read_labels_aloud(train, images, reading, train_flag)
    classes = tuple(sorted({item.label for item in learnt}))
    scored = read_labels_aloud(test, images, reading, test_flag)
    if not reading.as_written:
        vetted_names(names := [item.label for item in learnt], train_flag, train)
        spelled = vetted_names([item.label for item in scored], test_flag, test, names)
        scored = [replace(item, label=spelled.get(item.label, item.label)) for item in scored]
    if len(classes) < 2:
        raise InputError(f"{train_flag} has only the class {classes[0]}. Give two classes or more.")
    if unknown := sorted({item.label for item in scored}.difference(classes)):
        raise InputError(
            f"{test_flag} has classes that {train_flag} lacks: {', '.join(unknown[:5])}. "
            "Give two sets with the same class names."
        )
    numbers = {name: number for number, name in enumerate(classes)}

    def numbered(flag: str, items: list[LabelledImage]) -> LabelledSet:
        labels = np.array([numbers[item.label] for item in items], np.int64)
        return LabelledSet(flag, [item.image for item in items], labels, classes)

    known, new = numbered(train_flag, learnt), numbered(test_flag, scored)
    keys = {image.key for image in identified(known.images)}
    return known, new.without(np.array([e.key in keys for e in identified(new.images)]), train_flag)
