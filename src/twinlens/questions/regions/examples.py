"""--masks: finding each mask's image, refusing those that fit none, and keeping the marks."""

import base64
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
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
from twinlens.data.datasets.text import plain_path
from twinlens.data.images.decoders import UnreadableImage
from twinlens.data.images.reading import decode_source, named_errors
from twinlens.data.marks.exports import SUFFIXES, WHAT_MASKS_IS, Drawing, Painter, read_export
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
from twinlens.questions.regions.learning import Marked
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


@dataclass(frozen=True)
class Naming:
    """What is known of the classes before the marks are read."""

    listed: Legend | None
    own: Legend | None = None  # of the run's marks, which also says what their values stand for

    @property
    def legend(self) -> Legend | None:
        adds_none = {c.name for c in self.listed or ()} <= {c.name for c in self.own or ()}
        return self.own if self.own and adds_none else self.listed


def mask_files(source: Path, reading: ReadingSettings) -> list[ImageRef]:
    """None in an export. If some files are named as masks, the others are the images."""
    if not source.exists() or source.suffix.lower() in SUFFIXES or _export_files(source):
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
        found = _from_masks(files, images, naming, reading, flag)
    else:
        found = _from_exports(source, images, naming, reading, flag)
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


def _from_masks(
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
        own.append(_the_one(fitting, f"The mask {file.name}", stem, matcher, flag))
    marks, notices = read_masks(files, naming.legend, reading)
    for file, image, each in zip(files, own, marks, strict=True):
        _require_size(each.numbers().shape[::-1], image, f"The mask {file.name}", reading)
        yield file.name, image, each
    for notice in notices:
        console.say(f"{flag}: {notice}")


def _from_exports(
    source: Path, images: ImageSet, naming: Naming, reading: ReadingSettings, flag: str
) -> Iterator[tuple[str, ImageRef, Marks]]:
    exports = [
        read_export(path, reading)
        for path in (_export_files(source) if source.is_dir() else [source])
    ]
    if not any(drawing.shapes for export in exports for drawing in export.drawings):
        return
    drawings = [drawing for export in exports for drawing in export.drawings]
    matchers = {at: Matcher(images, at, reading) for at in {each.file.parent for each in drawings}}
    told, own = [f"{each.image} in {each.file}" for each in drawings], []
    for drawing, what in zip(drawings, told, strict=True):
        matcher = matchers[drawing.file.parent]
        own.append(_the_one(_drawn_on(drawing, matcher), what, drawing.image, matcher, flag))
    painter = Painter.of(exports, naming.legend, is_open=naming.listed is None)
    for drawing, what, image in zip(drawings, told, own, strict=True):
        if size := _require_size(drawing.size, image, what, reading):
            yield drawing.file.name, image, painter.paint(drawing, size)
    beside = search([source], reading).images if source.is_dir() else []
    keys = {each.place for each in (*images.images, *own)}
    if others := [
        e.name
        for e in beside
        if e.place not in keys and formats.suffix_of(e.name) not in ("jpg", "jpeg")
    ]:
        console.warn(
            f"{flag} {source} holds polygons, so its {len(others):,} pictures, such as "
            f"{others[0]}, are not read as masks. If they are, give them a folder of their own."
        )
    console.say(f"{flag}: {painter.notice}")
    if undrawn := sum(export.undrawn for export in exports):
        console.say(f"{flag}: {undrawn:,} listed images have no shapes, and count as unmarked.")


def _drawn_on(drawing: Drawing, matcher: Matcher) -> list[ImageRef]:
    """The picture beside an export is the one that was marked. A path may be from elsewhere."""
    path = plain_path(drawing.image)
    if len(beside := matcher.from_table(path)) == 1:
        return beside
    if len(own := matcher.in_set(path)) == 1:
        return own
    found, named = matcher.find(path), matcher.in_set(path.rpartition("/")[2])
    return named if len(named) == 1 else found or named or matcher.in_set(drawing.file.stem)


def _the_one(
    fitting: Sequence[ImageRef], what: str, name: str, matcher: Matcher, flag: str
) -> ImageRef:
    if len(fitting) > 1:
        raise InputError(
            f"{what} fits {len(fitting):,} images, such as {fitting[0].name} and "
            f"{fitting[1].name}. Name it by its image's whole path from IMAGES."
        )
    if not fitting:
        nearest = matcher.nearest(name)
        remedy = "Name it as its image is named in IMAGES, or remove it."
        remedy += (
            " If the test images lie elsewhere, give --test-images." if flag == "--test" else ""
        )
        raise InputError(
            f"{what} has no image. {f'Did you mean {nearest}? ' if nearest else ''}{remedy}"
        )
    return fitting[0]


def _require_size(
    size: tuple[int, ...] | None, image: ImageRef, what: str, reading: ReadingSettings
) -> tuple[int, int] | None:
    """The image's size. None if it is unreadable, which is said where it is skipped."""
    with suppress(UnreadableImage), named_errors(image):
        decoded = decode_source(image, reading.max_pixels, lambda *_: 8)
        width, height = decoded.upright_size
        if size not in (None, (width, height)):
            turned = " as a viewer turns it" if size == decoded.size else ""
            raise InputError(
                f"{what} is for {'×'.join(map(str, size or ()))} px, and its image {image.name} "
                f"has {width}×{height}{turned}. Mark the image at its own size."
            )
        return width, height
    return None


def _export_files(source: Path) -> list[Path]:
    """Not the sidecars that may lie beside masks."""
    found = sorted(
        p
        for p in source.rglob("*")
        if p.suffix.lower() in SUFFIXES
        and not any(map(formats.is_clutter, p.relative_to(source).parts))
    )
    return [path for path in found if path.is_file() and _holds_marks(path)]


def _holds_marks(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(1 << 20).replace(b"\0", b"")
    return bool(
        re.search(rb'"(?:shapes|annotations|categories|file_name)"\s*:|<annotations>', head)
    )


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if formats.has_image_suffix(name) else name
