"""--masks: finding each mask's image, refusing those that fit none, and keeping the marks."""

import base64
import re
from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import JsonValue

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console, storage
from twinlens.data.datasets import formats
from twinlens.data.datasets.discovery import search
from twinlens.data.datasets.sources import ImageRef, ImageSet
from twinlens.data.marks.exports import SUFFIXES, WHAT_MASKS_IS, export_files
from twinlens.data.marks.marks import (
    UNMARKED,
    Legend,
    MarkClass,
    Marks,
    class_list_text,
    counts_of,
    joined_legend,
)
from twinlens.data.marks.masks import read_masks
from twinlens.data.tables.matching import Matcher
from twinlens.errors import InputError
from twinlens.model.image_folders import harmless
from twinlens.questions.regions.drawn import from_exports
from twinlens.questions.regions.learning import Marked
from twinlens.questions.regions.pairing import Naming, require_size, the_one
from twinlens.runs.examples import AnswerFormat, Example

_MASK_WORD = re.compile(
    r"^(?:mask|label)[-_ ](?=[^/]+$)|[-_. ](?:masks?|labels?|gt|seg|(?:simple )?segmentation)$",
    re.IGNORECASE,
)
_VOC_MASKS = "SegmentationClass"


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


def mask_files(source: Path, reading: ReadingSettings) -> list[ImageRef]:
    """None in an export. If some files are named as masks, the others are the images."""
    if not source.exists() or source.suffix.lower() in SUFFIXES or export_files(source):
        return []
    if not source.is_dir() and not formats.has_image_suffix(source.name):
        return []
    found = search([source / _VOC_MASKS if (source / _VOC_MASKS).is_dir() else source], reading)
    if found.skipped:
        raise InputError(
            f"The mask {found.skipped[0].name} cannot be used: {found.skipped[0].reason}. Repair "
            "or remove it."
        )
    stems = {_stem(each.name) for each in found.images}
    named = [each for each in found.images if _MASK_WORD.search(_stem(each.name))]
    is_beside = any(_MASK_WORD.sub("", _stem(each.name)) in stems for each in named)
    return named if is_beside else found.images


def read_marked(
    source: Path, images: ImageSet, naming: Naming, reading: ReadingSettings, flag: str
) -> list[Example[Marks]]:
    if not source.exists():
        raise InputError(f"{flag} {source} does not exist. {WHAT_MASKS_IS}")
    files = mask_files(source, reading)
    masks = {each.place for each in files}
    images = replace(images, images=[each for each in images.images if each.place not in masks])
    if files:
        found = from_masks(files, images, naming, reading, flag)
    else:
        found = from_exports(source, images, naming, reading, flag)
    items, first = [], dict[str, str]()
    for name, image, marks in found:
        if image.place in first:
            raise InputError(
                f"{image.name} is marked twice, in {first[image.place]} and {name}. Keep one."
            )
        first[image.place] = name
        items.append(Example(image, marks))
    if not items:
        raise InputError(f"{flag} {source} holds no marks. {WHAT_MASKS_IS}")
    return items


def from_masks(
    files: Sequence[ImageRef],
    images: ImageSet,
    naming: Naming,
    reading: ReadingSettings,
    flag: str,
) -> Iterator[tuple[str, ImageRef, Marks]]:
    matcher, own = Matcher(images, images.root, reading), []
    for file in files:  # all are matched before any is decoded
        stem = _stem(file.name)
        fitting = matcher.in_set(stem) or matcher.in_set(_MASK_WORD.sub("", stem))
        own.append(the_one(fitting, f"The mask {file.name}", stem, matcher, flag))
    marks, notices = read_masks(files, naming.legend, reading)
    for file, image, each in zip(files, own, marks, strict=True):
        require_size(each.numbers().shape[::-1], image, f"The mask {file.name}", reading)
        yield file.name, image, each
    for notice in notices:
        console.say(f"{flag}: {notice}")


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if formats.has_image_suffix(name) else name
