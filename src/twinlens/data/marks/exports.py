"""The files of COCO, LabelMe and CVAT: shapes with class names, and the marks that they give."""

import base64
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets import text
from twinlens.data.images.reading import read_image
from twinlens.data.marks.marks import NO_MARK, UNMARKED, Legend, MarkClass, Marks
from twinlens.data.marks.masks import LEFT_OUT
from twinlens.data.marks.shapes import Polygon, Runs, Shape, Stroke, ellipse, points_of, rectangle
from twinlens.errors import InputError

_BACKGROUND = "background"
_IGNORED = NO_MARK, "__ignore__"
_MALFORMED = LookupError, TypeError, AttributeError, ValueError, SyntaxError, RecursionError
SUFFIXES = ".json", ".xml"
WHAT_MASKS_IS = (
    "Give a folder of masks, a COCO .json, a CVAT for images .xml, or a folder of LabelMe files."
)


@dataclass(frozen=True)
class Drawing:
    file: Path
    image: str  # as the file names it
    size: tuple[int, int] | None
    shapes: list[tuple[str, Shape]]  # with their classes, the lowest first


@dataclass(frozen=True)
class Drawings:
    classes: list[str]  # in the tool's order, if it has one
    drawings: list[Drawing]
    undrawn: int = 0  # listed images, of which nobody can tell whether they were looked at


def read_export(path: Path, reading: ReadingSettings) -> Drawings:
    content = text.read_limited(path, reading)
    if content.startswith(b"PK\x03\x04"):
        raise InputError(f"{path} is a zip archive. Unpack it, and give what it holds.")
    decoded = text.decode_text(content)
    written = decoded.content.lstrip() if decoded else ""
    with explained_faults(path):
        root = ElementTree.fromstring(written) if written.startswith("<") else None
        if root is not None and root.tag == "annotations":
            return _cvat(root, path)
        found = json.loads(written) if written.startswith("{") else {}
        if "shapes" in found:
            return _labelme(found, path)
        if "annotations" in found:
            return _coco(found, path)
    raise InputError(f"{path} holds no marks that twinlens reads. {WHAT_MASKS_IS}")


@contextmanager
def explained_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except _MALFORMED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"Cannot read {path} ({cause[:200]}). Export it again.") from error


def _name(written: object) -> str:
    if written is None or not (name := text.trimmed(str(written))):
        raise ValueError("a class has no name")
    return text.composed(name)


def _inner_last(shapes: list[tuple[str, Shape]]) -> list[tuple[str, Shape]]:
    """Nobody draws a nucleus to have it hidden by the cell that they draw next."""
    nowhere = np.full((1, 2), np.nan)
    outlines = [shape.corners if isinstance(shape, Polygon) else nowhere for _, shape in shapes]
    boxes = np.reshape([[*-each.min(axis=0), *each.max(axis=0)] for each in outlines], (-1, 4))
    depths = [int((boxes > box).all(axis=1).sum()) for box in boxes]  # how many lie around it
    return [shapes[at] for at in np.argsort(depths, kind="stable")]


def _coco(content: dict[str, Any], path: Path) -> Drawings:
    names = {each["id"]: _name(each["name"]) for each in content["categories"]}
    drawings = {
        each["id"]: Drawing(path, str(each["file_name"]), _size(each, "width", "height"), [])
        for each in content["images"]
    }
    for each in content["annotations"]:
        if each["image_id"] not in drawings or each["category_id"] not in names:
            raise ValueError(f"annotation {each.get('id')} has an unlisted image or category")
        name = names[each["category_id"]]
        drawings[each["image_id"]].shapes.extend((name, shape) for shape in _coco_shapes(each))
    drawn = [replace(d, shapes=_inner_last(d.shapes)) for d in drawings.values() if d.shapes]
    return Drawings([names[key] for key in sorted(names)], drawn, len(drawings) - len(drawn))


def _coco_shapes(annotation: dict[str, Any]) -> list[Shape]:
    outline = annotation.get("segmentation")
    if not outline:
        left, top, width, height = annotation["bbox"]
        return [rectangle([left, top, left + width, top + height])]
    if isinstance(outline, dict):
        (height, width), counts = outline["size"], outline["counts"]
        lengths = _unpacked(counts) if isinstance(counts, str) else [*map(int, counts)]
        return [Runs(lengths, (0, 0, int(width), int(height)), by_columns=True)]
    parts = outline if isinstance(outline[0], list) else [outline]
    return [Polygon(points_of(part)) for part in parts if part]


def _unpacked(counts: str) -> list[int]:
    """Signed numbers in groups of five bits, from the fourth on relative to the last but one."""
    lengths: list[int] = []
    groups: list[int] = []
    for code in (ord(letter) - 48 for letter in counts):
        groups.append(code & 31)
        if not code & 32:
            length = sum(group << 5 * at for at, group in enumerate(groups))
            length -= (1 << 5 * len(groups)) * bool(code & 16)
            lengths.append(length + (lengths[-2] if len(lengths) > 2 else 0))
            groups = []
    return lengths


def _labelme(content: dict[str, Any], path: Path) -> Drawings:
    shapes = [(_name(s["label"]), shape) for s in content["shapes"] for shape in _labelme_shapes(s)]
    size = _size(content, "imageWidth", "imageHeight")
    image = str(content.get("imagePath") or path.stem)
    return Drawings([], [Drawing(path, image, size, _inner_last(shapes))])


def _labelme_shapes(shape: dict[str, Any]) -> list[Shape]:
    points = points_of(shape["points"])
    match shape.get("shape_type") or "polygon":
        case "polygon" | "oriented_rectangle" | "rotation":
            return [Polygon(points)]
        case "rectangle":
            return [rectangle(points)]
        case "circle":
            return [ellipse(points[0], [np.linalg.norm(points[1] - points[0])] * 2)]
        case "line" | "linestrip":
            return [Stroke(points)]
        case "point" | "points":
            return [Stroke(point[None]) for point in points]
        case "mask":
            inside = np.asarray(read_image(base64.b64decode(shape["mask"])))[..., 0] > 0
            changes = np.flatnonzero(np.diff(inside.ravel(), prepend=False))
            left, top = points.min(axis=0).astype(int).tolist()
            lengths = np.diff([0, *changes, inside.size]).tolist()
            return [Runs(lengths, (left, top, inside.shape[1], inside.shape[0]))]
        case other:
            raise ValueError(f"its shape {other} is unknown")


def cvat_images(root: ElementTree.Element, path: Path) -> list[ElementTree.Element]:
    if root.find("image") is None and root.find("track") is not None:
        raise InputError(f"{path} describes a video. Export it as CVAT for images.")
    return root.findall("image")


def _cvat(root: ElementTree.Element, path: Path) -> Drawings:
    drawings = []
    for image in cvat_images(root, path):
        layers = defaultdict[int, list[tuple[str, Shape]]](list)
        for each in image:
            named = [(_name(each.attrib["label"]), shape) for shape in _cvat_shapes(each)]
            layers[int(each.get("z_order", 0))] += named
        shapes = [shape for z in sorted(layers) for shape in _inner_last(layers[z])]
        size = _size(image.attrib, "width", "height")
        drawings.append(Drawing(path, image.attrib["name"], size, shapes))
    drawn = [each for each in drawings if each.shapes]
    names = [_name(each.text) for each in root.iterfind("meta//labels/label/name")]
    return Drawings(names, drawn, len(drawings) - len(drawn))


def _cvat_shapes(element: ElementTree.Element) -> list[Shape]:
    def numbers(*names: str) -> list[float]:
        words = ",".join(element.attrib[name] for name in names).replace(";", ",").split(",")
        return [float(word) for word in words]

    degrees = float(element.get("rotation", 0))
    match element.tag:
        case "polygon":
            return [Polygon(points_of(numbers("points")))]
        case "box":
            return [rectangle(numbers("xtl", "ytl", "xbr", "ybr"), degrees)]
        case "ellipse":
            return [ellipse(numbers("cx", "cy"), numbers("rx", "ry"), degrees)]
        case "polyline":
            return [Stroke(points_of(numbers("points")))]
        case "points":
            return [Stroke(point[None]) for point in points_of(numbers("points"))]
        case "mask":
            left, top, width, height = map(int, numbers("left", "top", "width", "height"))
            return [Runs([*map(int, numbers("rle"))], (left, top, width, height))]
        case _:  # tags, cuboids and skeletons cover no pixels
            return []


def _size(fields: dict[str, Any], width: str, height: str) -> tuple[int, int] | None:
    is_given = fields.get(width) and fields.get(height)
    return (int(float(fields[width])), int(float(fields[height]))) if is_given else None


@dataclass(frozen=True)
class Painter:
    legend: Legend
    outside: MarkClass | None

    @classmethod
    def of(cls, exports: Sequence[Drawings], given: Legend | None, is_open: bool) -> "Painter":
        """If it `is_open`, classes that `given` lacks are added to it."""
        shapes = [(n, s, d.file) for e in exports for d in e.drawings for n, s in d.shapes]
        drawn = {name: file for name, _, file in shapes if name not in _IGNORED}
        # Someone who marks the background, or only draws lines, has left the rest out.
        is_sparse = all(isinstance(shape, Stroke) for _, shape, _ in shapes)
        given = given and tuple(each for each in given if each != LEFT_OUT)
        legend = list(given or ())
        if given is None:
            names = [name for each in exports for name in each.classes if name in drawn]
            names = sorted(dict.fromkeys([*names, *sorted(drawn)]), key=_is_foreground)
            names[:0] = [] if is_sparse or not all(map(_is_foreground, names)) else [_BACKGROUND]
        else:
            names = sorted(drawn.keys() - {each.name for each in given})
            if names and not is_open:
                raise InputError(
                    f"{drawn[names[0]]} marks {names[0]}, which --classes does not list. "
                    "Add it there, or leave --classes out."
                )
            if len(drawn) == 1 and [each.name for each in given] == list(drawn):
                names.append(_BACKGROUND)
        free = [n for n in range(UNMARKED) if n not in {each.value for each in legend}]
        if len(names) > len(free):
            raise InputError(f"{shapes[0][2]} has over {UNMARKED} classes. Merge some of them.")
        legend += map(MarkClass, names, free, free)
        first = min(legend, key=lambda each: each.number != UNMARKED and _is_foreground(each.name))
        is_left_out = is_sparse or first.name in drawn or first.number == UNMARKED
        return cls(tuple(legend), None if is_left_out else first)

    @property
    def notice(self) -> str:
        if self.outside is None:
            return "What lies outside the shapes is taken as unmarked."
        return (
            f"What lies outside the shapes is taken as {self.outside.name}. If the images are only "
            f"partly marked, mark some {self.outside.name} too, or give --classes with {NO_MARK} "
            "as its first line."
        )

    def paint(self, drawing: Drawing, size: tuple[int, int]) -> Marks:
        numbers = np.full(size[::-1], self.outside.number if self.outside else UNMARKED, np.uint8)
        number_of = {each.name: each.number for each in self.legend}
        with explained_faults(drawing.file):
            for name, shape in drawing.shapes:
                shape.draw(numbers, number_of.get(name, UNMARKED))
        return Marks.of(self.legend, numbers)


def _is_foreground(name: str) -> bool:
    return name.strip("_").casefold() != _BACKGROUND
