"""The files of COCO, LabelMe and CVAT, as shapes with class names."""

import base64
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets import text
from twinlens.data.images.reading import read_image
from twinlens.data.marks.shapes import Polygon, Runs, Shape, Stroke, ellipse, points_of, rectangle
from twinlens.errors import InputError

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
class Export:
    classes: list[str]  # in the tool's order, if it has one
    drawings: list[Drawing]
    undrawn: int = 0  # listed images, of which nobody can tell whether they were looked at


def read_export(path: Path, reading: ReadingSettings) -> Export:
    content = text.read_limited(path, reading)
    if content.startswith(b"PK\x03\x04"):
        raise InputError(f"{path} is a zip archive. Unpack it, and give what it holds.")
    decoded = text.decode_text(content)
    written = decoded.content.lstrip() if decoded else ""
    with explained_faults(path):
        if (
            written.startswith("<")
            and (root := ElementTree.fromstring(written)).tag == "annotations"
        ):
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
    except InputError:
        raise
    except (
        LookupError,
        TypeError,
        AttributeError,
        ValueError,
        SyntaxError,
        RecursionError,
    ) as error:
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


def _coco(content: dict[str, Any], path: Path) -> Export:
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
    return Export([names[key] for key in sorted(names)], drawn, len(drawings) - len(drawn))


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


def _labelme(content: dict[str, Any], path: Path) -> Export:
    shapes = [(_name(s["label"]), shape) for s in content["shapes"] for shape in _labelme_shapes(s)]
    size = _size(content, "imageWidth", "imageHeight")
    return Export(
        [], [Drawing(path, str(content.get("imagePath") or path.stem), size, _inner_last(shapes))]
    )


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


def _cvat(root: ElementTree.Element, path: Path) -> Export:
    if root.find("image") is None and root.find("track") is not None:
        raise InputError(f"{path} describes a video. Export it as CVAT for images.")
    drawings = []
    for image in root.iterfind("image"):
        layers = defaultdict[int, list[tuple[str, Shape]]](list)
        for each in image:
            named = [(_name(each.attrib["label"]), shape) for shape in _cvat_shapes(each)]
            layers[int(each.get("z_order", 0))] += named
        shapes = [shape for z in sorted(layers) for shape in _inner_last(layers[z])]
        size = _size(image.attrib, "width", "height")
        drawings.append(Drawing(path, image.attrib["name"], size, shapes))
    drawn = [each for each in drawings if each.shapes]
    names = [_name(each.text) for each in root.iterfind("meta//labels/label/name")]
    return Export(names, drawn, len(drawings) - len(drawn))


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
