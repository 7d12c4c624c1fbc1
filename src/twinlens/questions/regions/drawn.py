"""An export of shapes: the part that a flag reads, and each drawing's image."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from operator import itemgetter
from pathlib import Path, PurePath

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.data.datasets import formats
from twinlens.data.datasets.discovery import absolute_path, search
from twinlens.data.datasets.sources import ImageRef, ImageSet
from twinlens.data.datasets.splits import part_for, placed, split_of, splits_of
from twinlens.data.datasets.text import plain_path
from twinlens.data.images.decoders import UnreadableImage
from twinlens.data.images.reading import decode_source, named_errors
from twinlens.data.marks.drawings import Drawing
from twinlens.data.marks.exports import read_exports
from twinlens.data.marks.marks import CLEAR_LEFT_OUT, Marks, is_background
from twinlens.data.marks.painting import Painter
from twinlens.data.marks.shapes import Size
from twinlens.data.tables.matching import Matcher
from twinlens.questions.regions.pairing import Naming, require_size, the_one

_FETCHED = re.compile(r"^(?:.*/)?[0-9a-f]{8}__")  # as Label Studio's COCO export names its copies
_MIRRORS = {"labels": "images", "Annotations": "JPEGImages"}
_MIRROR = re.compile(f"^(.*/)({'|'.join(_MIRRORS)})(?=/|$)")


def from_exports(
    source: Path, images: ImageSet, naming: Naming, reading: ReadingSettings, flag: str
) -> Iterator[tuple[str, ImageRef, Marks]]:
    exports = read_exports(source, reading)
    listed = [drawing for export in exports for drawing in export.drawings]
    chosen = of_part(listed, source, flag)
    if not any(each.figures for each in chosen):
        return
    readable = with_images(chosen, listed, source, images, reading, flag)
    sized = [(each, size) for drawings, _, size in readable for each in drawings]
    order = [name for export in exports for name in export.classes]
    # Further shapes leave the rest out if the first did. A test may still know all the background.
    is_partial = flag != "--masks" and CLEAR_LEFT_OUT in (naming.own or ())
    is_partial &= flag != "--test" or not any(is_background(each.name) for each in naming.run)
    painter = Painter.of(sized, order, naming.legend, naming.listed is None, is_partial)
    for drawings, image, size in readable:
        yield told(drawings[0]), image, painter.paint(drawings, size)
    beside = search([source], reading).images if source.is_dir() else []
    named = {plain_path(each.image).rpartition("/")[2] for each in listed}
    keys = {each.place for each in (*images.images, *(image for _, image, _ in readable))}
    if others := [
        e.name
        for e in beside
        if e.place not in keys
        and e.name.rpartition("/")[2] not in named
        and formats.suffix_of(e.name) not in ("jpg", "jpeg")
    ]:
        console.warn(
            f"{flag} {source} holds polygons, so its {len(others):,} pictures, such as "
            f"{others[0]}, are not read as masks. If they are, give them a folder of their own."
        )
    console.say(f"{flag}: {painter.notice}")
    if undrawn := sum(each.figures is None for each in chosen):
        console.say(f"{flag}: {undrawn:,} listed images have no shapes, and count as unmarked.")
    if shared := sum(len(drawings) > 1 for drawings, _, _ in readable):
        console.say(
            f"{flag}: {shared:,} images have several annotations. What differs is unmarked."
        )


def of_part(listed: list[Drawing], source: Path, flag: str) -> list[Drawing]:
    """Those that the flag reads."""
    parts = [_part_name(each, source) for each in listed]
    if not any(splits_of(parts).values()):  # then the images' folders may be parts
        parts = [place.part for place in placed([plain_path(each.image) for each in listed])]
    pairs, which_part = part_for(
        flag, [*zip(parts, listed, strict=True)], itemgetter(0), source, lambda e: e[1].figures
    )
    if which_part:
        console.say(which_part)
    return [drawing for _, drawing in pairs]


def with_images(
    chosen: list[Drawing],
    listed: list[Drawing],
    source: Path,
    images: ImageSet,
    reading: ReadingSettings,
    flag: str,
) -> list[tuple[list[Drawing], ImageRef, Size]]:
    """Each readable image that was seen, with its annotators' drawings and its size."""
    by_image = defaultdict[object, list[Drawing]](list)
    for each in chosen:
        if each.figures is not None:
            by_image[(each.file, each.image) if each.is_opinion else id(each)].append(each)
    matcher = Matcher(images, source if source.is_dir() else source.parent, reading)
    own, in_file = [], Counter(each.file for each in listed)
    for first, *_ in by_image.values():
        fitting = _drawn_on(first, matcher, is_alone=in_file[first.file] == 1)
        own.append(the_one(fitting, told(first), first.image, matcher, flag))
    return [
        (drawings, image, size)
        for drawings, image in zip(by_image.values(), own, strict=True)
        if (size := _size_of(max(drawings, key=lambda each: bool(each.size)), image, reading))
    ]


def told(drawing: Drawing) -> str:
    return f"{drawing.image[:300]} in {drawing.file}"


def _part_name(drawing: Drawing, source: Path) -> str:
    """A file that is named for its image is not named for a part."""
    parts = drawing.file.relative_to(source).parts
    if drawing.file.stem in (drawing.image, PurePath(plain_path(drawing.image)).stem):
        parts = parts[:-1]
    if drawing.subset not in "".join(parts[-1:]):
        parts += (drawing.subset,)
    return "/".join([*filter(split_of, parts)] or parts)


def _drawn_on(drawing: Drawing, matcher: Matcher, is_alone: bool) -> list[ImageRef]:
    """The picture beside an export is the one that was marked. A path may be from elsewhere."""
    path, subset = plain_path(drawing.image), drawing.subset
    folder = Path(absolute_path(drawing.file.parent))
    # CVAT and COCO keep each subset's images apart, and their names may be the same.
    of_subset = [f"{above}{subset}" for above in ("images/", "../images/", "../") if subset]
    # YOLO's labels and VOC's Annotations mirror a folder of images.
    mirrored = _MIRROR.sub(lambda found: found[1] + _MIRRORS[found[2]], folder.as_posix())
    for within in (*of_subset, mirrored, ""):
        if len(beside := matcher.from_table(str(folder / within / path))) == 1:
            return beside
    for within in (subset, folder.name, ""):
        if len(own := matcher.in_set(f"{within}/{path}" if within else path)) == 1:
            return own
    found = matcher.find_renamed(path) or matcher.find_renamed(_FETCHED.sub("", path))
    named = matcher.in_set(path.rpartition("/")[2])
    namesakes = matcher.in_set(drawing.file.stem) if is_alone else []  # renamed together
    return named if len(named) == 1 else found or named or namesakes


def _size_of(drawing: Drawing, image: ImageRef, reading: ReadingSettings) -> Size | None:
    with suppress(UnreadableImage), named_errors(image):
        stored = drawing.is_size_stored and decode_source(image, reading.max_pixels, lambda *_: 8)
        if stored and stored.size == drawing.size:
            return stored.upright_size
    return require_size(drawing.size, image, told(drawing), reading)
