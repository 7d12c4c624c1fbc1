"""A folder of masks: which files are masks, their part, their images and their class lists."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import filterfalse
from pathlib import Path, PurePath, PurePosixPath

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.data.datasets import formats, text
from twinlens.data.datasets.discovery import absolute_path, search
from twinlens.data.datasets.sources import ImageRef, ImageSet, as_found
from twinlens.data.datasets.splits import part_for, split_of
from twinlens.data.marks.class_list import read_class_list
from twinlens.data.marks.exports import SUFFIXES, export_files
from twinlens.data.marks.marks import TWO_NAMES, Legend, Marks, are_named, classes_of
from twinlens.data.marks.masks import read_masks
from twinlens.data.marks.tools import voc
from twinlens.data.tables.matching import Matcher
from twinlens.errors import InputError
from twinlens.model.image_folders import source_of_map
from twinlens.questions.regions.pairing import Naming, laid_on, the_one

_MASK = r"(?:cp_)?masks?|labels?|gt|seg|(?:simple )?segmentations?|ground.?truths?"
_IMAGE = r"images?|img|raw|sat|ome|geo|cog"
_MASK_WORD, _ANY_WORD = (
    re.compile(rf"^(?:{words})[-_ ](?=.)|(?<=.)[-_. ](?:{words})$", re.IGNORECASE)
    for words in (_MASK, f"{_MASK}|{_IMAGE}")
)
_VOC_MASKS, _VOC_PARTS = "SegmentationClass", "ImageSets/Segmentation"
_MASK_FOLDER = re.compile(rf"(?:.*[-_ ])?(?:{_MASK}|annotations?)(?:[-_ ].*)?|{_VOC_MASKS}", re.I)
_IMAGE_FOLDER = re.compile(r"image|img|photo|raw|original", re.IGNORECASE)
_CLASS_LISTS = "classes.txt", "labelmap.txt", "class_names.txt", "_classes.csv", "class_dict.csv"
# Pictures that VOC, LabelMe and Cellpose write beside masks, and which are no images either.
_BY_PRODUCT = re.compile(
    r"(?:^|/)Segmentation(?:Object|Class\w)\w*/|_cp_(?:output|outlines)\.\w+$|_flows\.tif$"
)
_LABEL_STUDIO = re.compile(r"task-\d+-annotation-\d+-by-")


@dataclass(frozen=True)
class MaskFolder:
    root: Path
    masks: list[ImageRef]
    images: list[ImageRef]  # that lie beside them
    places: set[str]  # of all its pictures that are no images

    @classmethod
    def of(cls, source: Path, reading: ReadingSettings) -> "MaskFolder | None":
        """None for an export. If some files are named as masks, the others are the images."""
        if not source.exists() or source.suffix.lower() in SUFFIXES or export_files(source):
            return None
        if not source.is_dir() and not formats.has_image_suffix(source.name):
            return None
        found = search([source], reading)
        pictures = [each for each in found.images if not _BY_PRODUCT.search(each.name)]
        is_mask = _rule_for([each.name for each in pictures], found.root)
        if lost := [each for each in found.skipped if is_mask(each.name)]:
            raise InputError(
                f"The mask {lost[0].name} cannot be used: {lost[0].reason}. Repair or remove it."
            )
        masks = [each for each in pictures if is_mask(each.name)]
        images = [each for each in pictures if not is_mask(each.name)]
        places = {each.place for each in found.images} - {each.place for each in images}
        return cls(found.root, masks, images, places) if masks else None

    def pairs(
        self, images: ImageSet, reading: ReadingSettings, flag: str
    ) -> list[tuple[ImageRef, ImageRef]]:
        """Each mask of the flag's part, with its image. None is decoded."""
        subsets = self._voc_subsets(reading)

        def part_of(file: ImageRef) -> str:
            return subsets.get(_stem(file.name)) or file.name.rpartition("/")[0]

        files, which_part = part_for(flag, self.masks, part_of, self.root)
        if which_part:
            console.say(which_part)
        others = replace(images, images=[e for e in images.images if e.place not in self.places])
        pairing = _Pairing(self, others, reading, flag)
        return [(file, pairing.image_of(file)) for file in files]

    def read(
        self, images: ImageSet, naming: Naming, reading: ReadingSettings, flag: str
    ) -> Iterator[tuple[str, ImageRef, Marks]]:
        paths, notices = cache(self._list_above), list[str]()
        lists = cache(lambda path: _further_list(_found_list(path, reading), naming.own))
        groups = defaultdict[Legend | None, list[tuple[ImageRef, ImageRef]]](list)
        for file, image in self.pairs(images, reading, flag):
            listed = naming.listed or lists(paths(PurePosixPath(file.name).parent))
            groups[listed].append((file, image))
        for listed, pairs in groups.items():
            own, theirs = zip(*pairs, strict=True)
            marks, told = read_masks(own, listed, naming.own, naming.run, reading)
            notices += told
            for file, image, each in zip(own, theirs, marks, strict=True):
                upright, notice = laid_on(image, each.numbers(), f"The mask {file.name}", reading)
                notices += [notice] if notice else []
                yield file.name, image, Marks.of(each.legend, upright) if notice else each
        for notice in dict.fromkeys(notices):
            console.say(f"{flag}: {notice}")

    def _list_above(self, within: PurePath) -> Path | None:
        folders = [self.root / each for each in (within, *within.parents)]
        return list_in(*folders, *[self.root.parent] * (self.root.name == _VOC_MASKS))

    def _voc_subsets(self, reading: ReadingSettings) -> dict[str, str]:
        is_inside = self.root.name == _VOC_MASKS
        top, within = (self.root.parent, "") if is_inside else (self.root, f"{_VOC_MASKS}/")
        return {within + name: part for name, part in voc.parts(top / _VOC_PARTS, reading).items()}


def list_in(*folders: Path) -> Path | None:
    paths = (folder / name for folder in folders for name in _CLASS_LISTS)
    return next(filter(Path.is_file, paths), None)


def _found_list(path: Path | None, reading: ReadingSettings) -> Legend | None:
    if path:
        console.say(f"The class names are read from {path}.")
    return read_class_list(path, reading) if path else None


def _further_list(listed: Legend | None, own: Legend | None) -> Legend | None:
    """Names for classes that the run has without names would make each class two."""
    names = tuple(each.name for each in classes_of(own or ()))
    has_names = not own or (are_named(own) and names != TWO_NAMES)
    if listed and not has_names and not {*names} <= {each.name for each in listed}:
        console.say("The run's classes keep their names. To change them, give --masks.")
        return None
    return listed


class _Pairing:
    def __init__(self, folder: MaskFolder, images: ImageSet, reading: ReadingSettings, flag: str):
        self._root, self._flag, self._images = Path(absolute_path(folder.root)), flag, images
        self._matcher, self._beside = Matcher(images, images.root, reading), _by_core(folder.images)

    def image_of(self, file: ImageRef) -> ImageRef:
        """A map of `predict` knows its image's contents, since cameras repeat their names."""
        if (source := source_of_map(file)) is None:
            return self._by_name(file)

        def candidates() -> Iterator[ImageRef]:
            with suppress(InputError):
                yield self._by_name(file)
            yield from self._by_core.get(_core(file.name), ())

        for image in candidates():
            if as_found(image).agrees_with(replace(image, contents=source)):
                return image
        remedy = "--test-images" if self._flag == "--test" else "twinlens add first"
        raise InputError(
            f"The mask {file.name} is the map of another picture than {self._by_name(file).name} "
            f"holds. If the maps are of new images, give those to {remedy}."
        )

    def _by_name(self, file: ImageRef) -> ImageRef:
        """A picture beside the mask is the marked one, unless it is a preview of another."""
        stem, matcher = _stem(file.name), self._matcher
        folder, _, name = stem.rpartition("/")
        bare = str(PurePosixPath(folder, _MASK_WORD.sub("", name, 1)))
        fitting = matcher.in_set(stem) or matcher.in_set(bare)
        fitting = self._nearest(file, fitting, self._images.root, True) or self._nearest(
            file, self._by_core.get(_core(file.name), []), self._images.root
        )
        near = [e for e in self._beside.get(_core(file.name), ()) if _lies_with(file.name, e.name)]
        beside = self._nearest(file, near, self._root)
        suffixes = {formats.suffix_of(each.name) for each in (*fitting, *beside)}
        if len(beside) == 1 and (len(suffixes) == 1 or len(fitting) != 1):
            return matcher.adopt(beside[0], str(self._root / beside[0].name))
        if not fitting and _LABEL_STUDIO.match(name):
            raise InputError(
                f"The mask {file.name} is from Label Studio's brush export, which does not say "
                f"which image it marks. Export the project as JSON, and give that to {self._flag}."
            )
        return the_one(fitting, f"The mask {file.name}", stem, matcher, self._flag)

    @cached_property
    def _by_core(self) -> dict[str, list[ImageRef]]:
        return _by_core(self._images.images)

    def _nearest(
        self, file: ImageRef, images: Sequence[ImageRef], root: Path, all_fit: bool = False
    ) -> list[ImageRef]:
        """Those that share the most folders with it, as train/images does with train/masks."""
        own, shared = PurePosixPath(file.name).parent.parts, {}
        for image in images:
            folders = Path(absolute_path(root / image.name)).parent.parts
            parts = {*map(split_of, folders[-2:])} - {None}
            if all_fit or all(
                each in folders
                or (parts <= {part} if (part := split_of(each)) else _MASK_FOLDER.fullmatch(each))
                for each in own
            ):
                shared[image] = len({*folders} & {*self._root.parts, *own})
        return [image for image, count in shared.items() if count == max(shared.values())]


def _rule_for(names: Sequence[str], root: Path) -> Callable[[str], object]:
    """Masks are told from images by their folders or their names, or else all are masks."""
    if any(name.startswith(f"{_VOC_MASKS}/") for name in names):
        return lambda name: name.startswith(f"{_VOC_MASKS}/")
    rules: list[Callable[[str], object]] = [
        lambda name: any(map(_MASK_FOLDER.fullmatch, name.split("/")[:-1])),
        lambda name: _MASK_WORD.search(_stem(name).rpartition("/")[2]),
    ]
    if re.fullmatch(_MASK, root.name, re.IGNORECASE):  # masks/old_masks makes no images of the rest
        del rules[0]
    for is_mask in rules:
        others = defaultdict[str, list[str]](list)
        for name in filterfalse(is_mask, names):
            others[_core(name)].append(name)
        if any(_lies_with(m, image) for m in filter(is_mask, names) for image in others[_core(m)]):
            return is_mask
    return lambda _: True


def _lies_with(mask: str, image: str) -> bool:
    """In the mask's folder or above it, in train beside train_labels, or in a folder of images.
    Others may hold overlays."""
    folder = image.rpartition("/")[0]
    is_above = not folder or mask.startswith((f"{folder}/", f"{folder}_"))
    return is_above or bool(_IMAGE_FOLDER.search(folder))


def _stem(name: str) -> str:
    """Without an image's suffix, and OME-TIFF's part of it."""
    stem = name.rpartition(".")[0] if formats.has_image_suffix(name) else name
    return stem[:-4] if stem.lower().endswith(".ome") else stem


def _core(name: str) -> str:
    """What a mask's name shares with its image's: without suffixes, and words such as _mask."""
    core = text.composed(name.rpartition("/")[2]).casefold()
    while (shorter := _ANY_WORD.sub("", _stem(core), 1)) != core:
        core = shorter
    return core


def _by_core(images: Sequence[ImageRef]) -> dict[str, list[ImageRef]]:
    found = defaultdict(list)
    for image in images:
        found[_core(image.name)].append(image)
    return found
