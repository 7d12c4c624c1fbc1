"""COCO's instances, as COCO, CVAT, Roboflow and Label Studio write them."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from twinlens.data.marks.drawings import Drawing, Export, Figure, class_name, size_in
from twinlens.data.marks.shapes import (
    Polygon,
    Runs,
    Shape,
    Size,
    coco_lengths,
    points_of,
    rectangle,
)
from twinlens.errors import InputError

T = TypeVar("T")
INSTANCES = re.compile(r"instances_(.+)\.json")
OTHER_TASKS = "captions", "person_keypoints", "image_info", "labels", "panoptic", "stuff"


def read(content: dict[str, Any], path: Path) -> Export:
    names = _by_id(content["categories"], "categories", path, lambda c: class_name(c["name"]))
    images = _by_id(
        content["images"], "images", path, lambda i: (i["file_name"], size_in(i, "width", "height"))
    )
    info = content.get("info")
    by_label_studio = isinstance(info, dict) and info.get("contributor") == "Label Studio"
    figures: dict[str, list[Figure]] = {key: [] for key in images}
    for each in content["annotations"]:
        image, category = str(each["image_id"]), str(each["category_id"])
        for kind, key, listed in ("image", image, images), ("category", category, names):
            if key not in listed:
                raise InputError(
                    f"{path} has an annotation for the {kind} {key[:40]}, which it does not list. "
                    "List that, or remove the annotation."
                )
        # Label Studio scales polygons to the size that it lists, even if EXIF turns the image.
        shape = _shape(each, images[image][1] if by_label_studio else None)
        figures[image].append(Figure(names[category], shape))
    subset = found[1] if (found := INSTANCES.fullmatch(path.name)) else ""
    drawings = [
        Drawing(
            path, str(name), size, figures[key] or None, subset, by_label_studio, by_label_studio
        )
        for key, (name, size) in images.items()
    ]
    return Export([names[key] for key in sorted(names, key=lambda k: (len(k), k))], drawings)


def _by_id(
    entries: list[dict[str, Any]], kind: str, path: Path, meaning: Callable[[dict[str, Any]], T]
) -> dict[str, T]:
    found: dict[str, T] = {}
    for each in entries:
        if found.setdefault(key := str(each["id"]), own := meaning(each)) != own:
            raise InputError(
                f"{path} gives the id {key[:40]} to two {kind}, so their shapes cannot be told "
                "apart. If it was merged from several files, give a folder of those instead."
            )
    return found


def _shape(annotation: dict[str, Any], frame: Size | None) -> Shape:
    outline = annotation.get("segmentation") or []
    if isinstance(outline, dict):
        (height, width), counts = outline["size"], outline["counts"]
        lengths = coco_lengths(counts.encode()) if isinstance(counts, str) else [*map(int, counts)]
        return Runs(lengths, (0, 0, int(width), int(height)), by_columns=True)
    parts = [outline] if outline and not isinstance(outline[0], list) else outline
    if any(parts):
        return Polygon([points_of(part) for part in parts if part], frame)
    corner, sides = points_of(annotation["bbox"])
    attributes = annotation.get("attributes")  # CVAT's
    degrees = attributes.get("rotation") if isinstance(attributes, dict) else None
    return rectangle([corner, corner + sides], float(degrees or 0))
