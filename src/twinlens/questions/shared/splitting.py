"""The splitter for a run's examples, and which other images are the same as one of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import START
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.likeness import Sketch, same_picture
from twinlens.model.spaces.features import sample_positions
from twinlens.model.spaces.neighbours import nearest
from twinlens.model.spaces.space import Space, build_space
from twinlens.model.splitting import ORDINARY_NEIGHBOUR, Splitter
from twinlens.runs.examples import Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet, features_of, trained_the_start

_COPY = 0.5  # of the distance to an ordinary neighbour; look-alikes on a line come to about 0.6
_SAMPLE, _ROUNDING = 10_000, 1e-4


def splitter_of(
    points: PointSet, items: Sequence[Example[Any]], space: Space | None = None
) -> Splitter:
    """All of `items` are among the points. If they share one group, each is one of its own."""
    rows, groups = np.array(points.positions(i.image for i in items)), groups_of(items)
    return Splitter(
        space or points.spaces[START], rows, groups if groups.any() else np.arange(len(items))
    )


def units_apart(run: FitRun, test: Sequence[Example[Any]], ids: Sequence[int]) -> np.ndarray:
    """The splitter's units for test images, which are not among the points."""
    space = build_space([features_of(run, START, run.embeddings(START), np.array(ids))])
    rows, groups = np.arange(len(test)), groups_of(test)
    return Splitter(space, rows, groups if groups.any() else rows).units


def groups_of(items: Sequence[Example[Any]]) -> np.ndarray:
    """Numbers from 0. An image with no group is one of its own."""
    names = [f"group {item.group}" if item.group else item.image.name for item in items]
    return np.unique(names, return_inverse=True)[1]


def are_one_picture(points: PointSet) -> bool:
    """Whether the encoder sees no difference between the images."""
    embeddings = points.spaces.features[START].read(sample_positions(len(points.images), _SAMPLE))
    return bool(np.ptp(embeddings, axis=0).max() <= _ROUNDING * np.abs(embeddings).max())


def unlabelled_rows(points: PointSet, known: Sequence[Example[Any]]) -> np.ndarray:
    """The positions of the run's own images that have no label."""
    taken = [points.position_of.get(item.image.key, -1) for item in known]
    return np.setdiff1d(np.arange(len(points.rows)), taken)


def already_taught(
    run: FitRun,
    points: PointSet,
    taught: Sequence[Example[Any]],
    test: Sequence[Example[Any]],
    ids: Sequence[int],
    reading: ReadingSettings,
) -> np.ndarray:
    """Which test images must not be scored: those of the same named group as an example, and the
    same picture in another file. `ids` are their rows in the run's embeddings.

    A mere near-copy stays, since the user chose the test, and its images may well look alike.
    """
    embeddings, taught = run.embeddings(START).read(list(ids)), points.in_order(taught)
    tuned_on = run.tuning.seen if run.tuning else ()
    groups = {item.group for item in taught} | {each.group for each in tuned_on}
    found = np.array([item.group in groups - {None, ""} for item in test])
    found |= trained_the_start(run, ids)
    if points.spaces.taught:  # also with labels that the run no longer has
        found |= points.spaces.taught.has_picture(embeddings)
    placed = points.spaces[START].place(embeddings)
    return found | are_copies(run, points, taught, [i.image for i in test], placed, reading)


def are_copies(
    run: FitRun,
    points: PointSet,
    examples: Sequence[Example[Any]],
    images: Sequence[ImageRef],
    placed: np.ndarray,
    reading: ReadingSettings,
) -> np.ndarray:
    """Which `images` are an example's picture, re-encoded or resized. `placed` are their points in
    the start's space. Embeddings and pixels must agree, as each alone takes look-alikes for one."""
    space, found = points.spaces[START], np.zeros(len(images), bool)
    rows = np.array(points.positions(item.image for item in examples), np.int64)
    if not len(rows) or len(space.points) < 2:
        return found
    rows = rows[nearest(placed, space.points[rows], 1)[1][:, 0]]
    distances = np.linalg.norm(placed - space.points[rows], axis=1)
    is_near = distances <= _COPY * space.reach(rows, ORDINARY_NEIGHBOUR)
    for at in np.flatnonzero(is_near).tolist():
        first, second = (run.thumbnail(e, reading) for e in (images[at], points.images[rows[at]]))
        found[at] = first and second and same_picture(Sketch.of(first), Sketch.of(second))
    return found
