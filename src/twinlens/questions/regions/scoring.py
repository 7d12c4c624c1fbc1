"""How predicted regions overlap the marked ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from twinlens.data.marks.marks import UNMARKED, Legend
from twinlens.model.patches.gallery import Gallery, shrunk
from twinlens.model.patches.layout import paint
from twinlens.model.patches.reading import PatchReader
from twinlens.model.prediction import for_path
from twinlens.questions.regions.head import RegionFinder
from twinlens.questions.regions.learning import Marked
from twinlens.questions.shared.patches import example_fields, over_images

_SCORED_SIDE = 2048  # a larger image is scored on an even sample of its pixels
_COMPARED = 6
_SPARSE = 0.5  # of the pixels unmarked


@dataclass(frozen=True)
class Overlap:
    confusions: np.ndarray  # (units, classes, classes): pixels of a marked class against predicted

    @property
    def ious(self) -> list[float | None]:
        """None for a class with no marked pixel."""
        return [None if np.isnan(each) else each for each in _ious(self.confusions.sum(0)).tolist()]

    @property
    def pixel_accuracy(self) -> float:
        return float(self.confusions.sum(axis=0).trace() / self.confusions.sum())

    @property
    def by_guessing(self) -> float:
        """The mean IoU of predictions with the same areas, in places drawn at random."""
        total = self.confusions.sum(axis=0).astype(float)
        return float(
            np.nanmean(_ious(np.outer(total.sum(axis=1), total.sum(axis=0)) / total.sum()))
        )

    @property
    def mean_iou(self) -> float | None:
        return float(np.nanmean(_ious(self.confusions.sum(0)))) if self.confusions.any() else None

    def interval(self) -> tuple[tuple[float, float] | None, int]:
        total = self.confusions.sum(axis=0)
        whole, rests = _ious(total), (_ious(total - own) for own in self.confusions)
        # A class that would leave with an image keeps its IoU.
        without = [float(np.nanmean(np.where(np.isnan(rest), whole, rest))) for rest in rests]
        return over_images(float(np.nanmean(whole)), without)


def _ious(confusion: np.ndarray) -> np.ndarray:
    marked, both = confusion.sum(axis=1), confusion.diagonal()
    return np.where(marked > 0, both / (marked + confusion.sum(axis=0) - both).clip(1), np.nan)


class Rivals(NamedTuple):
    head: RegionFinder
    baseline: tuple[Tensor, Tensor]  # its weight and bias


class Comparing:
    """Collects how images come out, and shows the worst beside their marks."""

    def __init__(self, legend: Legend, palette: np.ndarray) -> None:
        self.classes = [each.name for each in legend]
        self.unmarked: list[float] = []  # the share of each image
        self.is_chosen = False  # by `suggest`, which takes the hard ones
        self._units: list[int] = []
        self._count, self._found, self._right = len(legend), list[np.ndarray](), 0.0
        self.gallery = Gallery(
            _COMPARED,
            palette,
            lambda _: -self._right,
            lambda _: f"{self._right:.0%} of the marked pixels are right",
        )

    def add(
        self,
        reader: PatchReader,
        judged: Rivals,
        marked: Sequence[Marked],
        units: np.ndarray,
        learnt_only: bool,
    ) -> None:
        """`learnt_only` passes over the marks of classes that the head has never seen."""
        head, (weight, bias) = judged

        def both(tokens: Tensor) -> Tensor:
            return torch.cat([head(tokens), F.linear(tokens, weight, bias)], dim=2)

        kind_of, number_of = np.zeros(256, np.uint8), np.full(256, UNMARKED, np.uint8)
        kinds, numbers = np.arange(len(head.classes)), head.numbers.numpy()
        kind_of[numbers], number_of[kinds] = kinds, numbers
        reads = example_fields(reader, [each.image for each in marked], both)
        self._units += units.tolist()
        for each, read in zip(marked, reads, strict=True):
            canvas, marks = shrunk(read.canvas, _SCORED_SIDE), Image.fromarray(each.kinds())
            truth = np.asarray(marks.resize(canvas.size, Image.Resampling.NEAREST))
            field, scores = read.field[: -len(bias)], read.field[-len(bias) :]
            prediction, drawn = head.answer_to(field, canvas, True)
            likeliest = paint(np.empty_like(truth), scores, lambda s: s.max(dim=0).indices.byte())
            plain = head.learnt.numpy()[likeliest]
            self.unmarked.append(float(np.mean(truth == UNMARKED)))
            counted = np.isin(truth, head.learnt.numpy()) if learnt_only else truth != UNMARKED
            pairs = (
                truth[counted].astype(int) * self._count + found[counted]
                for found in (kind_of[drawn], plain)
            )
            own = np.stack([np.bincount(each, minlength=self._count**2) for each in pairs])
            self._found.append(own.reshape(2, self._count, self._count))
            if counted.any():
                self._right = float(self._found[-1][0].trace() / counted.sum())
                self.gallery.offer(
                    for_path(prediction, each.image.name), canvas, number_of[truth], drawn
                )

    @property
    def is_sparse(self) -> bool:
        return bool(np.mean(self.unmarked) > _SPARSE)

    def overlaps(self) -> tuple[Overlap, Overlap]:
        """The head's, and the baseline's. Near-copies and groups count as one image."""
        units, places = np.unique(self._units, return_inverse=True)
        found = np.zeros((len(units), 2, self._count, self._count), np.int64)
        for place, own in zip(places, self._found, strict=True):
            found[place] += own
        return Overlap(found[:, 0]), Overlap(found[:, 1])
