"""The audit among a run's points, and whether it can be taken for a random sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from twinlens.data.datasets.sources import ImageRef
from twinlens.data.tables.labels import LabelledImage
from twinlens.data.tables.tags import label_marks
from twinlens.model.decisions import sampling
from twinlens.model.decisions.audit import Judged
from twinlens.questions.base import Examples
from twinlens.runs.label_store import LabelStore
from twinlens.runs.points import PointSet

_MOST_PASSED_OVER = 0.1


@dataclass(frozen=True)
class Sample:
    rows: np.ndarray  # positions among the points, in order
    truth: np.ndarray  # (n, classes) bool
    answered: np.ndarray
    for_shares: np.ndarray
    """Those that stand for the images without a label."""
    is_drawn: bool  # by twinlens
    was_suggested: bool  # more of it than chance explains

    @classmethod
    def of(
        cls,
        examples: Examples,
        points: PointSet,
        store: LabelStore,
        classes: Sequence[str],
        exclusive: bool,
    ) -> Self | None:
        place, images = points.position_of, len(points.rows)
        items = [item for item in examples.audit or () if item.image.key in place]
        items.sort(key=lambda item: place[item.image.key])
        answered = np.array([bool(item.label) for item in items], bool)
        if not answered.any():
            return None

        def overlap(others: Sequence[ImageRef]) -> tuple[np.ndarray, bool]:
            keys = {image.key for image in others if place.get(image.key, images) < images}
            both = np.array([item.image.key in keys for item in items])
            return both, sampling.overlaps_by_chance(int(both.sum()), len(keys), len(items), images)

        # Unless the audit was given as labels too, one that had a label is counted exactly.
        labelled, by_chance = overlap([item.image for item in examples.train])
        for_shares = (
            answered & ~labelled if by_chance and (answered & ~labelled).any() else answered
        )
        return cls(
            np.array([place[item.image.key] for item in items]),
            label_marks([item.label for item in items], classes, exclusive),
            answered,
            for_shares,
            bool(overlap(store.drawn)[0].all()),
            not overlap(store.suggested)[1],
        )

    @property
    def has_gaps(self) -> bool:
        return bool((~self.answered).mean() > _MOST_PASSED_OVER)

    def doubt(
        self, audited: Judged, others: Judged, classes: Sequence[str], by_confidence: bool = True
    ) -> str | None:
        """Why it seems no random sample. `others` are the model's answers for unlabelled images."""
        if self.has_gaps:
            return (
                f"in the order of the draw, {(~self.answered).sum():,} of its first "
                f"{len(self.rows):,} images have no answer, and they may be the hard ones"
            )
        if self.is_drawn:
            return None
        if self.was_suggested:
            return "many of its images were picked by suggest or the labelling page"
        counts = self.truth.sum(axis=0)
        if counts.sum() == self.answered.sum() and sampling.is_dealt_evenly(counts):
            return "it has exactly as many images of each class"
        if (kind := sampling.lopsided_class(audited, others)) is not None:
            own, usual = (each.said[:, kind].mean() for each in (audited, others))
            return f"the model calls {own:.0%} of it {classes[kind]}, and {usual:.0%} of the others"
        if by_confidence and sampling.differs_in_confidence(audited, others):
            more = np.median(audited.confidence) > np.median(others.confidence)
            return (
                f"the model is {'more' if more else 'less'} sure of its images than of the others"
            )
        return None


def unlabelled_rows(points: PointSet, known: Sequence[LabelledImage]) -> np.ndarray:
    """The positions of the run's own images that have no label."""
    taken = [points.position_of.get(item.image.key, -1) for item in known]
    return np.setdiff1d(np.arange(len(points.rows)), taken)


def own_marks(
    points: PointSet, known: Sequence[LabelledImage], classes: Sequence[str], exclusive: bool
) -> np.ndarray:
    """The labels of the others, test images included: (k, classes) bool."""
    count = len(points.rows)
    own = [item.label for item in known if points.position_of.get(item.image.key, count) < count]
    return label_marks([*own, *(item.label for item in points.tested)], classes, exclusive)
