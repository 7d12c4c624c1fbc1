"""Answers beside the truth, from an audit, a test or held-out labels, and their figures."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from twinlens.data.datasets.sources import ImageRef
from twinlens.model.choosing import Comparison
from twinlens.model.classify.estimate import Accuracy, weighted
from twinlens.model.decisions.audit import Judged
from twinlens.model.decisions.confidence import wilson
from twinlens.model.spaces.by_encoder import SpaceName
from twinlens.questions.scorecard import (
    ACCURACY,
    BALANCED_ACCURACY,
    PRECISION,
    RECALL,
    TAG_ACCURACY,
    Basis,
    Gain,
    Measure,
    Metric,
    Mistake,
    Mistakes,
)

_COMMONEST = 10
_NEVER = -1e9  # a score


@dataclass(frozen=True)
class Evidence:
    """A head's answers for images whose labels it had not seen."""

    basis: Basis
    classes: Sequence[str]
    exclusive: bool
    judged: Judged
    images: Sequence[ImageRef] = ()  # if the report is to show the mistakes
    baseline: np.ndarray | None = None  # (n, classes): its scores; a tag applies from 0
    groups: np.ndarray | None = None  # (n,): of images that fail together
    worth: float = 1  # of each image, in independent trials; 0 if that is unknown
    right_in: Mapping[SpaceName, np.ndarray] = field(default_factory=dict)
    """Which images the same kind of head gets right in each space."""
    is_open: np.ndarray | None = None
    """(n, tags): where the truth is unknown. There a tag is neither true nor said."""
    at_best: float = 0  # the accuracy's upper end, if the head itself has more to go by
    accuracy: Accuracy | None = None  # of held-out labels, which are no random sample

    @property
    def plain(self) -> Judged | None:
        """The baseline's answers."""
        if (scores := self.baseline) is None:
            return None
        scores = scores if self.is_open is None else np.where(self.is_open, _NEVER, scores)
        best = np.arange(len(self.classes)) == scores.argmax(axis=1, keepdims=True)
        return replace(self.judged, said=best if self.exclusive else scores > 0, leads=scores)

    def measures(self) -> list[Measure]:
        """The accuracy comes first. An image counts as right if all of its answer is."""
        judged, metric = self.judged, ACCURACY if self.exclusive else TAG_ACCURACY
        worth, held = self.worth, self.accuracy
        if self.basis is Basis.TEST and self.groups is not None and self.groups.any():
            worth *= weighted(judged.right, self.groups)[1] / len(self.groups)
        accuracy = rate(metric, self.basis, judged.right, worth)
        if held:
            accuracy = replace(accuracy, value=held.share(judged.right), interval=held.interval)
        elif ends := accuracy.interval:
            accuracy = replace(accuracy, interval=(ends[0], max(ends[1], self.at_best)))
        recall = self._by_class(RECALL, judged.said, judged.truth)
        # The mean recall of tags is no accuracy, and one of untypical labels no fair figure.
        is_stated = self.exclusive and not (held and held.is_corrected)
        metric = BALANCED_ACCURACY if is_stated else replace(BALANCED_ACCURACY, name="")
        balanced = Measure(metric, self.basis, recall.images, mean_of(recall.by_class.values()))
        if plain := self.plain:
            found = self._compared(plain.right, judged.right)
            baseline = held.share(plain.right) if held else found.before
            accuracy = replace(accuracy, baseline=baseline, against_baseline=found.effect)
            recalls = self._by_class(RECALL, plain.said, plain.truth).by_class
            balanced = replace(balanced, baseline=mean_of(recalls.values()))
        return [accuracy, balanced, recall, self._by_class(PRECISION, judged.truth, judged.said)]

    def gain(self, before: SpaceName | None, after: SpaceName | None) -> Gain | None:
        if before is None or after is None:
            return None
        found = self._compared(self.right_in[before], self.right_in[after])
        return Gain(self.basis, len(self.judged.truth), **vars(found))

    def mistakes(self) -> Mistakes:
        truth, said = self.judged.truth, self.judged.said
        missed, false = np.nonzero(truth & ~said)[1].tolist(), np.nonzero(said & ~truth)[1].tolist()
        lacks = ~truth if self.is_open is None else ~truth & ~self.is_open
        pairs: Counter[tuple[int | None, int | None]] = Counter(
            zip(missed, false, strict=True)
            if self.exclusive
            else [*((kind, None) for kind in missed), *((None, kind) for kind in false)]
        )
        commonest = [
            Mistake(
                None if given is None else self.classes[given],
                None if taken is None else self.classes[taken],
                count,
                int((lacks[:, taken] if given is None else truth[:, given]).sum()),
            )
            for (given, taken), count in pairs.most_common(_COMMONEST)
        ]
        return Mistakes(self.basis, len(truth), int((~self.judged.right).sum()), commonest)

    def _compared(self, before: np.ndarray, after: np.ndarray) -> Comparison:
        groups = np.arange(len(before)) if self.groups is None else self.groups
        return Comparison.of(before, after, groups)

    def _by_class(self, metric: Metric, happened: np.ndarray, among: np.ndarray) -> Measure:
        columns = zip(self.classes, happened.T, among.T, strict=True)
        own = {name: rate(metric, self.basis, each[counts]) for name, each, counts in columns}
        values = {name: each.value for name, each in own.items()}
        ends = {name: each.interval for name, each in own.items() if self.worth}
        return Measure(metric, self.basis, len(among), by_class=values, class_intervals=ends)


def rate(metric: Metric, basis: Basis, happened: np.ndarray, worth: float = 1) -> Measure:
    """`worth` is that of each image, in independent trials."""
    if not (count := len(happened)):
        return Measure(metric, basis, 0)
    share = float(happened.mean())
    return Measure(metric, basis, count, share, wilson(share, worth * count) if worth else None)


def mean_of(values: Iterable[float | None]) -> float | None:
    known = [each for each in values if each is not None]
    return float(np.mean(known)) if known else None
