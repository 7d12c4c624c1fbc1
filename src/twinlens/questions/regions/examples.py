"""--masks: reading masks or shapes, and keeping their marks under one legend."""

import base64
import csv
import io
from collections.abc import Sequence
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import JsonValue

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console, storage
from twinlens.data.datasets.sources import ImageSet
from twinlens.data.marks.class_list import read_class_list
from twinlens.data.marks.exports import WHAT_MASKS_IS
from twinlens.data.marks.marks import (
    NO_MARK,
    UNMARKED,
    Legend,
    MarkClass,
    Marks,
    counts_of,
    is_background,
    joined_legend,
    legend_of_all,
)
from twinlens.errors import InputError
from twinlens.model.image_folders import harmless
from twinlens.questions.regions.drawn import from_exports
from twinlens.questions.regions.learning import Marked
from twinlens.questions.regions.mask_files import MaskFolder, list_in
from twinlens.questions.regions.pairing import Naming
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
        """Masks of class numbers, with a list that leaves the run's own values their meaning."""
        legend, tables = joined_legend(marks := [each.answer for each in examples])
        entries = legend_of_all(marks)
        taken = {
            n for each in entries if each.number != UNMARKED for n in (each.value, each.number)
        }
        spare = max({*range(256)} - taken, default=UNMARKED)
        lists_spare = any(each.value != each.number for each in entries)
        for each, table in zip(examples, tables, strict=True):
            parts = [part for part in f"{each.image.name}.png".split("/") if part.strip(".")]
            numbers = np.where(table == UNMARKED, np.uint8(spare), table)[each.answer.numbers()]
            lists_spare |= bool(counts_of(numbers)[spare])
            storage.write_bytes(path.joinpath(*map(harmless, parts)), Marks.of((), numbers).png)
        rows = [(c.number, c.name) for c in legend] + [(spare, NO_MARK)] * lists_spare
        csv.writer(table_text := io.StringIO()).writerows([("value", "name"), *rows])
        storage.write_text(path / "classes.txt", table_text.getvalue())


def read_marked(
    source: Path, images: ImageSet, naming: Naming, reading: ReadingSettings, flag: str
) -> list[Example[Marks]]:
    if not source.exists():
        raise InputError(f"{flag} {source} does not exist. {WHAT_MASKS_IS}")
    if folder := MaskFolder.of(source, reading):
        found = folder.read(images, naming, reading, flag)
    else:
        listed = naming.listed or _list_beside_shapes(source, reading, flag)
        found = from_exports(source, images, replace(naming, listed=listed), reading, flag)
    items, first = [], dict[str, str]()
    for name, image, marks in found:
        if image.place in first:
            raise InputError(
                f"{image.name} is marked twice, in {first[image.place]} and {name}. Keep one."
            )
        first[image.place] = name
        items.append(Example(image, marks))
    if not items:
        is_packed = source.suffix.lower() == ".zip" or any(source.glob("*.zip"))
        remedy = "If it holds masks in zips, unpack them." if is_packed else WHAT_MASKS_IS
        raise InputError(f"{flag} {source} holds no marks. {remedy}")
    return items


def _list_beside_shapes(source: Path, reading: ReadingSettings, flag: str) -> Legend | None:
    """Shapes bring their own names. One that is left from YOLO would name their outside."""
    if flag == "--test" or (path := list_in(source)) is None:
        return None
    listed = read_class_list(path, reading)
    if not (is_background(listed[0].name) or listed[0].name == NO_MARK):
        return None
    console.say(f"The class names are read from {path}.")
    return listed
