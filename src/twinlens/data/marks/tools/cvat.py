"""The shapes of CVAT for images 1.1."""

from pathlib import Path
from xml.etree.ElementTree import Element

from twinlens.data.marks.drawings import Drawing, Export, Figure, class_name, size_in
from twinlens.data.marks.shapes import Polygon, Runs, Shape, Stroke, ellipse, points_of, rectangle
from twinlens.errors import InputError


def cvat_images(root: Element, path: Path) -> list[Element]:
    """Tracks name no images. The format for images lists their shapes under each frame."""
    if root.find("track") is not None:
        raise InputError(f"{path} describes a video. Export it as CVAT for images.")
    return root.findall("image")


def cvat_subset(root: Element) -> str:
    """Of a task or a job. Only in a project's export does each image name its own."""
    return root.findtext("meta/*/subset") or ""


def read(root: Element, path: Path) -> Export:
    drawings, of_task = [], cvat_subset(root)
    for image in cvat_images(root, path):
        figures = [
            Figure(
                class_name(each.attrib["label"]),
                shape,
                int(each.get("z_order", 0)),
                each.get("group_id", "").lstrip("0"),
            )
            for each in image
            if each.get("outside") != "1"
            for shape in _shapes(each)
        ]
        size, subset = size_in(image.attrib, "width", "height"), image.get("subset", of_task)
        drawings.append(Drawing(path, image.attrib["name"], size, figures or None, subset))
    names = [class_name(each.text) for each in root.iterfind("meta//labels/label/name")]
    return Export(names, drawings)


def _shapes(element: Element) -> list[Shape]:
    def numbers(*names: str) -> list[float]:
        words = ",".join(element.attrib[name] for name in names).replace(";", ",").split(",")
        return [float(word) for word in words]

    degrees = float(element.get("rotation", 0))
    match element.tag:
        case "polygon":
            return [Polygon([points_of(numbers("points"))])]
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
