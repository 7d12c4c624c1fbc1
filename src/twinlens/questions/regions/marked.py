"""The examples' marks, under one legend."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from twinlens.data.marks.marks import UNMARKED, Legend, Marks, counts_of, joined_legend
from twinlens.data.tables.labels import LabelledImage
from twinlens.questions.regions.sampling import Marked


def marks_of(items: Sequence[LabelledImage]) -> list[Marks]:
    return [item.marks for item in items if item.marks]


def under_one_legend(
    items: Sequence[LabelledImage], known: Legend = ()
) -> tuple[Legend, list[Marked]]:
    """The legend begins with the `known` classes."""
    marks = marks_of(items)
    joined, tables = joined_legend([Marks(known, b""), *marks])
    legend = (*known, *(each for each in joined if each.name not in {c.name for c in known}))
    kind_of = np.full(256, UNMARKED, np.uint8)
    kind_of[[each.number for each in legend]] = np.arange(len(legend))

    def kinds(own: Marks, table: np.ndarray) -> np.ndarray:
        return kind_of[table][own.numbers()]

    rows = zip(items, marks, tables[1:], strict=True)
    return legend, [Marked(item.image, partial(kinds, own, table)) for item, own, table in rows]


def class_shares(marked: Sequence[Marked]) -> np.ndarray:
    counts = np.array([counts_of(each.kinds()) for each in marked]).reshape(-1, 256)
    return counts / counts.sum(axis=1, keepdims=True)
