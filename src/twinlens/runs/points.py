"""The images that a head learns from: the run's own, and labelled ones from elsewhere."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.data.cache.arrays import DiskArray
from twinlens.data.datasets.sources import ImageRef
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.spaces.by_encoder import Seen, SpaceName, Spaces
from twinlens.model.spaces.features import Features
from twinlens.runs.examples import Example
from twinlens.runs.fit_run import FitRun


@dataclass(frozen=True)
class PointSet:
    """Point i of every space is `images[i]`. The first `len(rows)` are the run's own, by id.

    Copies are one point.
    """

    images: list[ImageRef]
    rows: np.ndarray
    spaces: Spaces
    tested: Sequence[Example[Any]] = ()  # the run's images that are left out
    found: Callable[[], Collection[str]] = set  # `Said.found`, which grows while a page is open

    @cached_property
    def position_of(self) -> dict[str, int]:
        """By `ImageRef.key`."""
        return {image.key: position for position, image in enumerate(self.images)}

    @property
    def searched(self) -> list[int]:
        """The points that a search for a class found."""
        return [self.position_of[key] for key in self.position_of.keys() & {*self.found()}]

    def positions(self, images: Iterable[ImageRef]) -> list[int]:
        """Of those that are among the points."""
        found = (self.position_of.get(image.key) for image in images)
        return [position for position in found if position is not None]

    def in_order(self, labels: Iterable[Example[Any]]) -> list[Example[Any]]:
        """Those that are among the points, so that the order of a table changes nothing."""
        usable = (item for item in labels if item.image.key in self.position_of)
        return sorted(usable, key=lambda item: self.position_of[item.image.key])

    def index(self, labels: Iterable[Example[Any]]) -> LabelIndex:
        """Of the labels `in_order`."""
        items = self.in_order(labels)
        rows = self.positions(item.image for item in items)
        known = LabelIndex.of(rows, [e.answer for e in items], [e.group for e in items])
        return replace(known, searched=self.searched)


def load_points(
    run: FitRun,
    labels: Sequence[Example[Any]],
    reading: ReadingSettings,
    test: Sequence[Example[Any]] = (),
) -> PointSet:
    """Without the test images, which must not shape the head."""
    left_out = {item.image.key for item in test}
    rows = [row for key, row in run.manifest.own_id.items() if key not in left_out]
    outside = [item for item in labels if item.image.key not in run.manifest.own_id]
    outside.sort(key=lambda item: item.image.name)
    outside, ids = embed_examples(run, outside, reading, "The label of {} is not used")
    features = {
        name: features_of(run, name, run.embeddings(name), np.array(rows + ids, np.int64))
        for name in run.encoders
    }
    images = [run.manifest.entries[row].image for row in rows] + [item.image for item in outside]
    tested = [item for item in test if item.image.key in run.manifest.own_id]
    seen = _seen(run, np.array(rows + ids, np.int64), labels)
    spaces = Spaces(features, seen, np.flatnonzero(trained_the_start(run, rows + ids)).tolist())
    return PointSet(images, np.array(rows, np.int64), spaces, tested, lambda: run.said.found)


def features_of(
    run: FitRun, name: SpaceName, stored: DiskArray | np.ndarray, rows: np.ndarray | None = None
) -> Features:
    token_width = stored.shape[1] // (2 if run.plan.features == "cls+mean" else 1)
    return Features(stored, rows, run.encoders[name].whitening, token_width)


def trained_the_start(run: FitRun, ids: Sequence[int]) -> np.ndarray:
    """Whether these images' labels did, in the run that it was tuned in."""
    return np.isin([run.manifest.entries[number].checksum for number in ids], run.plan.start_taught)


def _seen(run: FitRun, ids: np.ndarray, labels: Sequence[Example[Any]]) -> Seen | None:
    """For the points with these ids."""
    if (account := run.tuning) is None:
        return None
    seen, groups = [each.id for each in account.seen], {each.group for each in account.seen}
    group_of = {run.manifest.id_of(item.image): item.group for item in labels}
    related = [n for n, group in group_of.items() if n is not None and group and group in groups]
    rows = np.flatnonzero(np.isin(ids, [*seen, *related]))
    is_former = np.array([number not in group_of for number in seen])
    return Seen(rows, run.embeddings(run.start.name).read(seen), is_former)


def embed_examples(
    run: FitRun, items: Sequence[Example[Any]], reading: ReadingSettings, warning: str
) -> tuple[list[Example[Any]], list[int]]:
    """Adds them to the run. Gives the readable ones and their ids, and warns of the others."""
    ids = run.manifest.add([item.image for item in items], run.folder.manifest)
    entries = run.manifest.entries
    for encoder in run.record.encoders:
        found = run.embed(encoder, [item.image for item in items], reading)
        for each in found.skipped:
            console.warn(f"{warning.format(each.name)}: {each.reason}.")
        items, ids = [items[at] for at in found.positions], [ids[at] for at in found.positions]
        with run.embeddings(encoder.name) as stored:
            rows = zip(ids, found.embeddings, strict=True)
            stored.put({n: row for n, row in rows if entries[n].role == "outside"})
    return list(items), ids
