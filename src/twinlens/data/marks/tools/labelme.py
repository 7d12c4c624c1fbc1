"""LabelMe's file for one image, with the shapes that X-AnyLabeling adds."""

import base64
from pathlib import Path
from typing import Any

import numpy as np

from twinlens.data.marks.drawings import Drawing, Export, Figure, class_name, size_in
from twinlens.data.marks.shapes import Bitmap, Inked, Shape, Stroke, points_of
from twinlens.data.tables.sheets import cell_text


def read(content: dict[str, Any], path: Path) -> Export:
    figures = [
        Figure(class_name(each["label"]), shape, group=cell_text(each.get("group_id")))
        for each in content["shapes"]
        for shape in _shapes(each)
    ]
    image = str(content.get("imagePath") or path.stem)
    return Export(
        [], [Drawing(path, image, size_in(content, "imageWidth", "imageHeight"), figures)]
    )


def _shapes(shape: dict[str, Any]) -> list[Shape]:
    points = points_of(shape["points"])
    match shape.get("shape_type") or "polygon":
        case "polygon" | "oriented_rectangle" | "rotation" | "quadrilateral":
            return [Inked("polygon", points)] if len(points) > 2 else []
        case "rectangle":
            return [Inked("rectangle", points)]
        case "circle":
            radius = np.linalg.norm(points[1] - points[0])
            return [Inked("ellipse", np.array([points[0] - radius, points[0] + radius]))]
        case "line" | "linestrip":
            return [Stroke(points)]
        case "point" | "points":
            return [Stroke(point[None]) for point in points]
        case "mask":
            left, top = map(round, points.min(axis=0).tolist())
            return [Bitmap(base64.b64decode(shape["mask"]), (left, top))]
        case other:
            raise ValueError(f"its shape {other} is unknown")
