"""The examples' marks, under one legend."""

import base64
from collections.abc import Sequence
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import JsonValue

from twinlens.core.system import storage
from twinlens.data.marks.marks import (
    UNMARKED,
    Legend,
    MarkClass,
    Marks,
    class_list_text,
    counts_of,
    joined_legend,
)
from twinlens.model.image_folders import harmless
from twinlens.questions.regions.sampling import Marked
from twinlens.runs.examples import AnswerFormat, Example


def under_one_legend(
    items: Sequence[Example[Marks]], known: Legend = ()
) -> tuple[Legend, list[Marked]]:
    """The legend begins with the `known` classes."""
    marks = [each.answer for each in items]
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


class MarkFormat(AnswerFormat[Marks]):
    def stored(self, answer: Marks) -> JsonValue:
        legend: Any = [astuple(each) for each in answer.legend]
        return {"legend": legend, "png": base64.b64encode(answer.png).decode()}

    def loaded(self, stored: Any) -> Marks:
        legend = (MarkClass(n, k, v, rgb and tuple(rgb)) for n, k, v, rgb in stored["legend"])
        return Marks(tuple(legend), base64.b64decode(stored["png"], validate=True))

    def export_name(self, stem: str) -> str:
        return "masks"

    def export(self, path: Path, examples: Sequence[Example[Marks]]) -> None:
        legend, tables = joined_legend([each.answer for each in examples])
        for each, table in zip(examples, tables, strict=True):
            parts = [part for part in f"{each.image.name}.png".split("/") if part.strip(".")]
            png = Marks.of(legend, table[each.answer.numbers()]).png
            storage.write_bytes(path.joinpath(*map(harmless, parts)), png)
        storage.write_text(path / "classes.txt", class_list_text(legend))
