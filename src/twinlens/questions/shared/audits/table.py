"""predictions.csv, from a head that reads embeddings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from twinlens.data.datasets.sources import ImageRef
from twinlens.model.prediction import PREDICTION_COLUMNS, table_cell


@dataclass(frozen=True)
class PredictionTable:
    images: Sequence[ImageRef]
    labels: Sequence[str]
    confidence: np.ndarray
    review: np.ndarray | None  # None unless it was asked for

    @property
    def to_review(self) -> int:
        return 0 if self.review is None else int(self.review.sum())

    @property
    def header(self) -> list[str]:
        return [*PREDICTION_COLUMNS, *["review"] * (self.review is not None)]

    def rows(self) -> Iterator[list[object]]:
        numbers = [each.tolist() for each in (self.confidence, self.review) if each is not None]
        for image, label, *own in zip(self.images, self.labels, *numbers, strict=True):
            yield [image.name, label, *map(table_cell, own)]
