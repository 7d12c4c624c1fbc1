"""Objects from a tool's shapes and from numbered masks; and outlines from --masks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import as_path
from twinlens.core.system import console
from twinlens.data.datasets.sources import ImageRef, ImageSet, is_intact
from twinlens.data.marks.class_list import read_class_list
from twinlens.data.marks.drawings import Drawing, explained_faults
from twinlens.data.marks.instances import drawn, numbered, outlined
from twinlens.data.marks.marks import Marks, classes_of, is_background
from twinlens.data.marks.objects import SOME_OBJECT, UNKNOWN, Objects, packed
from twinlens.data.marks.tools import voc
from twinlens.errors import InputError
from twinlens.model.image_folders import source_of_map
from twinlens.questions.base import ExampleSource
from twinlens.questions.regions.drawn import of_part, told, with_images
from twinlens.questions.regions.examples import read_marked
from twinlens.questions.regions.mask_files import MaskFolder, list_in
from twinlens.questions.regions.pairing import Naming, laid_on
from twinlens.runs.examples import Example

_FEWEST_NUMBERED = 3  # in one of the masks; fewer values are more likely classes


def from_drawings(
    listed: list[Drawing], source: Path, images: ImageSet, reading: ReadingSettings, flag: str
) -> Iterator[Example[Objects]]:
    parts = voc.parts(source / "ImageSets/Main", reading)
    listed = [replace(each, subset=parts.get(each.file.stem, each.subset)) for each in listed]
    chosen = _with_empty(of_part(listed, source, flag), flag)
    readable = with_images(chosen, listed, source, images, reading, flag)
    if shared := sum(len(drawings) > 1 for drawings, _, _ in readable):
        console.say(f"{flag}: {shared:,} images have several annotations, and the last is read.")
    for (*_, last), image, size in readable:
        with explained_faults(last.file):
            objects = drawn(last.figures or [], size)
        yield Example(image, objects, None, told(last), last.is_guess)


def from_numbered(
    folder: MaskFolder, images: ImageSet, reading: ReadingSettings, flag: str
) -> Iterator[Example[Objects]]:
    for file, image, numbers, _ in _numbered(folder, images, reading, flag):
        if np.mean(numbers == UNKNOWN) > 0.5:
            raise InputError(
                f"The mask {file.name} is mostly unmarked, so it does not show every object. Give "
                "strokes to --masks, beside points."
            )
        yield Example(image, outlined(numbers), None, file.name, source_of_map(file) is not None)


def with_masks(
    found: Sequence[Example[Objects]], source: ExampleSource[Objects]
) -> list[Example[Objects]]:
    """Outlines that came with the objects stay. Under --add, new points keep their image's
    earlier mask of regions, and a new mask keeps its earlier points."""
    known = source.known if source.flag == "--add" else ()
    earlier = {each.image.place: each for each in known if is_intact(each.image)}
    examples = {each.image.place: each for each in found}
    kinds = {s.kind for each in (*found, *earlier.values()) for s in each.answer.spots}
    given, under = {place for place, each in examples.items() if each.answer.png}, []
    masks = {
        place: (each.image, old)
        for place, each in earlier.items()
        if place in examples and (old := each.answer.outlines()) is not None and SOME_OBJECT in old
    }
    if source.settings.masks is not None:
        masks |= {image.place: (image, own) for image, own in _masks(source, kinds)}
    for image, numbers in masks.values():
        if image.place in given:
            continue
        unmarked = Example(image, Objects((), ()))
        own = examples.get(image.place) or earlier.get(image.place, unmarked)
        places = np.array([(each.y, each.x) for each in own.answer.spots], int).reshape(-1, 2)
        held = numbers[*places.clip(0, np.subtract(numbers.shape, 1)).T]
        # An outline with just one point in it is that object's.
        table = np.array([0, *[SOME_OBJECT] * SOME_OBJECT, UNKNOWN], np.uint16)
        is_own = (np.bincount(held)[held] == 1) & (held > 0) & (held < SOME_OBJECT)
        table[held[is_own]] = np.flatnonzero(is_own) + 1
        examples[image.place] = replace(own, answer=replace(own.answer, png=packed(table[numbers])))
        under += held[held != UNKNOWN].tolist()
    if 2 * under.count(0) > len(under):
        console.warn(
            "Most points lie on what --masks has as background. If its classes are the other way "
            "round, name them in --classes."
        )
    return list(examples.values())


def _with_empty(drawings: list[Drawing], flag: str) -> list[Drawing]:
    """COCO and CVAT list the images that nobody has opened just as they list empty ones."""
    blank = [each for each in drawings if each.figures is None]
    if not blank:
        return drawings
    are = f"{flag}: {len(blank):,} listed images have no shapes, such as {blank[0].image[:300]}"
    if 2 * len(blank) >= len(drawings) or any(each.is_opinion for each in blank):
        if not any(each.is_guess for each in blank):
            console.say(
                f"{are}, and count as unmarked. Give those that are empty to refit --add, in a "
                "table that leaves their x and y blank."
            )
        return drawings
    if not any(each.is_guess for each in blank):
        console.warn(f"{are}, and count as empty. If nobody has marked them, take them out.")
    return [replace(each, figures=each.figures or []) for each in drawings]


def _numbered(
    folder: MaskFolder, images: ImageSet, reading: ReadingSettings, flag: str
) -> Iterator[tuple[ImageRef, ImageRef, np.ndarray, bool]]:
    said = {""}
    for file, image in folder.pairs(images, reading, flag):
        numbers, is_numbered = numbered(file, reading)
        numbers, notice = laid_on(image, numbers, f"The mask {file.name}", reading)
        if notice not in said:
            said.add(notice)
            console.say(f"{flag}: {notice}")
        yield file, image, numbers, is_numbered


def _masks(source: ExampleSource[Objects], kinds: set[str]) -> list[tuple[ImageRef, np.ndarray]]:
    """In the form of `Objects.outlines`, with numbers of their own."""
    settings, images = source.settings, source.images
    path, classes = as_path(settings.masks or ""), settings.classes
    folder = MaskFolder.of(path, settings)
    if folder and not classes and not list_in(path) and _number_objects(folder, settings):
        return [(i, numbers) for _, i, numbers, _ in _numbered(folder, images, settings, "--masks")]
    naming = Naming(read_class_list(as_path(classes), settings) if classes else None)
    marked = read_marked(path, images, naming, settings, "--masks")
    return [(each.image, _foreground(each.answer, kinds)) for each in marked]


def _number_objects(folder: MaskFolder, reading: ReadingSettings) -> bool:
    found = (numbered(file, reading) for file in folder.masks)
    return any(own and n[n != UNKNOWN].max() >= _FEWEST_NUMBERED for n, own in found)


def _foreground(marks: Marks, kinds: set[str]) -> np.ndarray:
    """The classes that are named as kinds; or else all but the background, or but the first."""
    classes, table = classes_of(marks.legend), np.full(256, UNKNOWN, np.uint16)
    rest = [each for each in classes if not is_background(each.name)]
    own = [each for each in rest if each.name in kinds] or rest[len(rest) == len(classes) :]
    for each in classes:
        table[each.number] = SOME_OBJECT * (each in own)
    return table[marks.numbers()]
