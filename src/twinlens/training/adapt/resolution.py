"""Which image size the classes need, judged on the labelled images alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from twinlens.data.tables.labels import LabelledImage
from twinlens.encoders.encoder import Encoder
from twinlens.model.classify.estimate import lead, margins
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.spaces.space import unit

_PATCHES_A_SIDE = (5, 7, 9, 12)  # fewer than 5 was clearly worse
_BEYOND_NATIVE = (1.5, 2)
_HOLDS_DETAIL = 0.85  # of the image's side
_FEWEST_LABELS, _FEWEST_A_CLASS = 8, 4
_RIDGE = 0.3
_CLEAR_GAIN, _CLEAR_ERRORS = 0.05, 2.0  # in accuracy, and in standard errors of the margins
_LOSES_DETAIL = 2  # images shrunk by this factor or more get a word about it


def size_ladder(encoder: Encoder) -> list[int]:
    """From the smallest size that works to the one that the encoder was made for."""
    step = encoder.size_step if encoder.size_step > 1 else 16
    native = max(encoder.spec.size // encoder.size_step, 1) * encoder.size_step
    smaller = (n * step for n in _PATCHES_A_SIDE if n * step < native)
    return [*filter(encoder.takes, smaller), native]


def sizes_with_detail(encoder: Encoder, image_side: int) -> list[int]:
    """The ladder, continued past the encoder's own size, up to the first size that holds the
    images' detail."""
    sizes, step = size_ladder(encoder), encoder.size_step
    if encoder.takes_any_size:
        sizes += [round(factor * sizes[-1] / step) * step for factor in _BEYOND_NATIVE]
    too_small = sum(not holds_detail(size, image_side) for size in sizes)
    return sizes[: too_small + 1]


def holds_detail(size: int, image_side: int) -> bool:
    return size >= _HOLDS_DETAIL * image_side


def trial_sample(labels: Sequence[LabelledImage], most: int) -> list[LabelledImage]:
    """Equally many of each class as far as they go, or none if that leaves too few to judge by.

    Of very many classes only some are taken, since each needs several labels.
    """
    ordered = sorted(labels, key=lambda item: item.image.name)
    by_class: dict[str, list[LabelledImage]] = {}
    for at in np.random.default_rng(0).permutation(len(ordered)):
        by_class.setdefault(ordered[at].label, []).append(ordered[at])
    classes = [items for items in by_class.values() if len(items) > 1][: most // _FEWEST_A_CLASS]
    chosen = [item for items in classes for item in items[: most // len(classes)]]
    return chosen if len(classes) > 1 and len(chosen) >= _FEWEST_LABELS else []


def index_in_order(items: Sequence[LabelledImage]) -> LabelIndex:
    labels, groups = [item.label for item in items], [item.group for item in items]
    return LabelIndex.of(list(range(len(items))), labels, groups)


@dataclass(frozen=True)
class Trial:
    """Ridge regression on some labelled images' features, with each group left out in turn."""

    margins: np.ndarray  # (l,): the score of the image's class, less the best other's
    chance: float

    @classmethod
    def of(cls, features: np.ndarray, items: Sequence[LabelledImage]) -> "Trial":
        known = index_in_order(items)
        points = unit(features.astype(np.float64) - features.mean(axis=0))
        scores = np.eye(len(known.classes))[known.targets]
        # The constant is an intercept. Without it, the centring would betray what is left out.
        inverse = np.linalg.inv(points @ points.T + 1 + _RIDGE * np.eye(len(points)))
        coefficients = inverse @ scores
        for group in np.unique(known.groups):
            own = known.groups == group
            scores[own] -= np.linalg.solve(inverse[np.ix_(own, own)], coefficients[own])
        return cls(margins(scores, known.targets), 1 / len(known.classes))

    @property
    def accuracy(self) -> float:
        return float((self.margins > 0).mean())

    @property
    def has_room(self) -> bool:
        """Whether any other trial could clearly beat this one."""
        return self.accuracy <= 1 - _CLEAR_GAIN

    def clearly_beats(self, other: "Trial") -> bool:
        beyond_noise = lead(self.margins, other.margins) > _CLEAR_ERRORS
        return beyond_noise and self.accuracy >= other.accuracy + _CLEAR_GAIN


def lost_detail_text(image_size: Sequence[int], size: int) -> str | None:
    width, height = image_size
    if max(width, height) < _LOSES_DETAIL * size:
        return None
    return (
        f"The images are about {width}×{height} px, and are shrunk to {size} px and described as "
        "a whole, so small details are lost. If the classes turn on those, raise --size, or read "
        "large images in pieces with --tile."
    )
