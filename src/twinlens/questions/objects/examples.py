"""--points: every object of a few images, in whatever form they were marked."""

import base64
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import JsonValue

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import as_paths
from twinlens.core.system import console
from twinlens.core.system.console import counted, listed_briefly
from twinlens.data.datasets import formats
from twinlens.data.datasets.discovery import find_images
from twinlens.data.datasets.sources import ImageSet
from twinlens.data.marks.exports import SUFFIXES, WHAT_POINTS_IS, export_files, read_exports
from twinlens.data.marks.objects import UNNAMED, Objects, Spot
from twinlens.data.marks.tools import yolo
from twinlens.data.tables.class_names import vetted_names
from twinlens.data.tables.matching import Matcher
from twinlens.errors import InputError
from twinlens.questions.base import ExampleSource
from twinlens.questions.objects.marks import from_drawings, from_numbered, with_masks
from twinlens.questions.objects.tables import from_table, tables_in, write_points
from twinlens.questions.regions.mask_files import MaskFolder
from twinlens.questions.regions.pairing import require_size
from twinlens.runs.examples import AnswerFormat, Example

_OVER_THE_EDGE = 1  # px, as tools differ on where a pixel's centre is
_CORNER, _TOO_MANY_FOR_CHANCE = 0.75, 20  # of each side; and objects that all lie in it
_IF_CHECKED = (
    "Once a person has checked every object of an image, it counts in a labelling tool's own "
    "export, or without the confidence column."
)
_Reader = Callable[[ImageSet, ReadingSettings, str], Iterable[Example[Objects]]]


class ObjectFormat(AnswerFormat[Objects]):
    def stored(self, answer: Objects) -> JsonValue:
        spots: Any = [[*each[:3], *(each.sides or ())] for each in answer.spots]
        within: Any = None if answer.within is None else [*map(list, answer.within)]
        return {"spots": spots, "within": within, "png": base64.b64encode(answer.png).decode()}

    def loaded(self, stored: Any) -> Objects:
        spots = (Spot(kind, x, y, tuple(sides) or None) for kind, x, y, *sides in stored["spots"])
        within = None if stored["within"] is None else tuple(map(tuple, stored["within"]))
        return Objects(tuple(spots), within, base64.b64decode(stored["png"], validate=True))

    def text(self, answer: Objects) -> str:
        return counted(len(answer.spots), "object")

    def export_name(self, stem: str) -> str:
        return "points.csv"

    def export(self, path: Path, examples: Sequence[Example[Objects]]) -> str | None:
        return write_points(path, examples)


def own_files(sources: Sequence[Path], reading: ReadingSettings) -> set[str]:
    forms = [_form_of(each, reading) for each in sources]
    return {place for each in forms if isinstance(each, MaskFolder) for place in each.places}


def read_objects(source: ExampleSource[Objects]) -> list[Example[Objects | None]]:
    settings, flag, images = source.settings, source.flag, source.images
    told = f"{flag} {source.path}"
    if flag == "--test" and settings.test_images is not None:
        images = find_images(as_paths(settings.test_images), settings)
    form = _form_of(source.path, settings)
    read = partial(from_numbered, form) if isinstance(form, MaskFolder) else form
    if not (found := list(read(images, settings, flag)) if read else []):
        fault = "marks no image" if source.path.exists() else "does not exist"
        is_packed = source.path.suffix.lower() == ".zip"
        raise InputError(f"{told} {fault}. {'Unpack it.' if is_packed else WHAT_POINTS_IS}")
    _require_once(found)
    found = _with_kinds(_in_images(_without_guesses(found, source), settings), source)
    _announce(found, told)
    if flag != "--test":
        found = with_masks(found, source)
    if images is not source.images:
        adopt = Matcher(source.images, images.root, settings).adopt
        found = [replace(e, image=adopt(e.image, str(images.root / e.image.name))) for e in found]
    return [Example(each.image, each.answer, each.group) for each in found]


def _form_of(path: Path, reading: ReadingSettings) -> MaskFolder | _Reader | None:
    """Pictures are masks only where nothing else marks any. Each example's origin is its file."""

    def shapes(images: ImageSet, _: ReadingSettings, flag: str) -> Iterable[Example[Objects]]:
        exports = [yolo.read(files, reading)] if files else read_exports(path, reading, True)
        listed = [drawing for export in exports for drawing in export.drawings]
        top = path.parent if files and path.is_file() else path
        return from_drawings(listed, top, images, reading, flag)

    if not path.exists():
        return None
    is_export = path.suffix.lower() in (*SUFFIXES, ".zip") or export_files(path, True)
    files = {} if is_export else yolo.label_files(path, reading)
    if is_export or files:
        return shapes
    is_table = not path.is_dir() and not formats.has_image_suffix(path.name)
    if tables := [path] if is_table else tables_in(path, reading):
        return lambda *given: (each for table in tables for each in from_table(table, *given))
    return MaskFolder.of(path, reading)


def _require_once(found: Sequence[Example[Objects]]) -> None:
    first: dict[str, Example[Objects]] = {}
    for each in found:
        if (other := first.setdefault(each.image.place, each)) is not each:
            raise InputError(
                f"{each.image.name} is marked twice, in {other.origin} and {each.origin}. Keep one."
            )


def _without_guesses(
    found: list[Example[Objects]], source: ExampleSource[Objects]
) -> list[Example[Objects]]:
    """A row that a person removed leaves no trace, so no guess can be told to be corrected."""
    checked = [each for each in found if not each.is_guess]
    if count := len(found) - len(checked):
        are = f"{source.flag} {source.path} holds a model's own finds for {counted(count, 'image')}"
        if source.flag == "--test":
            raise InputError(f"{are}, and so cannot judge one. Mark images without seeing those.")
        if not checked:
            raise InputError(f"{are}, which teach nothing. {_IF_CHECKED}")
        console.say(f"{are}, which are left out. {_IF_CHECKED}")
    return checked


def _in_images(found: list[Example[Objects]], reading: ReadingSettings) -> list[Example[Objects]]:
    """What lies just over the edge is moved onto it."""
    checked, shares = [], []
    for each in found:
        spots = each.answer.spots
        if spots and (size := require_size(None, each.image, "", reading)):
            places = np.array([(spot.x, spot.y) for spot in spots])
            _require_inside(places, size, each)
            shares += [*(places / size).max(axis=1)]
            moved = places.clip(0, np.subtract(size, 0.01)).tolist()
            spots = tuple(s._replace(x=x, y=y) for s, (x, y) in zip(spots, moved, strict=True))
        checked.append(replace(each, answer=replace(each.answer, spots=spots)))
    is_whole = all(each.answer.within is None and not each.answer.png for each in found)
    if is_whole and len(shares) >= _TOO_MANY_FOR_CHANCE and max(shares) < _CORNER:
        console.warn(
            "All the objects lie towards the top left of their images. Check that their places are "
            "in pixels of these images, and that none is left out."
        )
    return checked


def _require_inside(places: np.ndarray, size: tuple[int, int], example: Example[Objects]) -> None:
    def outside(own: np.ndarray) -> np.ndarray:
        return (abs(own - own.clip(0, size)) > _OVER_THE_EDGE).any(axis=1)

    for x, y in places[outside(places)][:1]:
        remedy = (
            "Give places in pixels of that image, from its top left."
            if outside(places[:, ::-1]).any()
            else "If x and y are swapped, swap them back: x runs from left to right."
        )
        raise InputError(
            f"{example.origin} has an object at x {x:g}, y {y:g}, and {example.image.name} has "
            f"only {size[0]}×{size[1]} px. {remedy}"
        )


def _kinds(examples: Iterable[Example[Objects]]) -> list[str]:
    """Each as often as an image has it."""
    return [kind for each in examples for kind in {spot.kind for spot in each.answer.spots}]


def _with_kinds(
    found: list[Example[Objects]], source: ExampleSource[Objects]
) -> list[Example[Objects]]:
    """Further objects are of the run's one kind, if either side gives no name."""
    known = _kinds(source.known) if source.flag in ("--add", "--test") else []
    given, own, new = _kinds(found), sorted({*known}), dict[str, str]()
    if UNNAMED in given and own and UNNAMED not in own:
        if len(own) > 1:
            raise InputError(
                f"{source.flag} {source.path} does not name its objects, and the run has "
                f"{listed_briefly(own)}. Give each one of those as its label."
            )
        new = {UNNAMED: own[0]}
    elif own == [UNNAMED] and len({*given}) == 1 and given[0] != UNNAMED:
        console.say(f"The run's objects have no name, and {given[0]} is taken to be those.")
        new = {given[0]: UNNAMED}
    if not source.settings.as_written:
        named = [new.get(kind, kind) for kind in given]
        new |= vetted_names(named, source.flag, source.path, known, _kinds(source.accepted))
    return [replace(each, answer=_renamed(each.answer, new)) for each in found]


def _renamed(objects: Objects, new: Mapping[str, str]) -> Objects:
    spots = (each._replace(kind=new.get(each.kind, each.kind)) for each in objects.spots)
    return replace(objects, spots=tuple(spots))


def _announce(found: Sequence[Example[Objects]], told: str) -> None:
    counts = Counter(spot.kind for each in found for spot in each.answer.spots)
    kinds = listed_briefly([f"{kind} ({count:,})" for kind, count in sorted(counts.items())])
    empty = sum(not each.answer.spots for each in found)
    console.say(
        f"{told}: {counted(counts.total(), 'object')} in {counted(len(found), 'image')}"
        f"{f', {empty:,} of them empty' if empty else ''}"
        f"{f': {kinds}' if counts.keys() - {UNNAMED} else ''}."
    )
