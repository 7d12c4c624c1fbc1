"""COCO's instances, as COCO, CVAT, Roboflow and Label Studio write them, in and out."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from pycocotools import mask as coco_mask

from twinlens.data.marks.drawings import Drawing, Export, Figure, class_name, size_in
from twinlens.data.marks.objects import Box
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
MARK = '{"info": {"description": "Predictions of twinlens"'  # how `instances_text` begins


class Instance(NamedTuple):
    kind: str
    score: float
    box: Box
    inside: np.ndarray | None  # bool, over a box of whole pixels; None for a box alone


def read(content: dict[str, Any], path: Path) -> Export:
    names = _by_id(content["categories"], "categories", path, lambda c: class_name(c["name"]))
    images = _by_id(
        content["images"], "images", path, lambda i: (i["file_name"], size_in(i, "width", "height"))
    )
    info = content.get("info")
    by_label_studio = isinstance(info, dict) and info.get("contributor") == "Label Studio"
    figures: dict[str, list[Figure]] = {key: [] for key in images}
    scored = set[str]()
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
        # CVAT calls every brushed object a crowd, and may keep the score of one that was checked.
        by_cvat = "occluded" in (each.get("attributes") or ())
        is_crowd = bool(each.get("iscrowd")) and not by_cvat
        if "score" in each and not by_cvat:
            scored.add(image)
        figures[image].append(Figure(names[category], shape, is_crowd=is_crowd))
    subset = found[1] if (found := INSTANCES.fullmatch(path.name)) else ""
    drawings = [
        Drawing(
            *(path, str(name), size, figures[key] or None, subset),
            is_opinion=by_label_studio,
            is_size_stored=by_label_studio,
            is_guess=key in scored if figures[key] else bool(scored),
        )
        for key, (name, size) in images.items()
    ]
    return Export([names[key] for key in sorted(names, key=lambda k: (len(k), k))], drawings)


def instances_text(
    images: Iterable[tuple[str, Size, Iterable[Instance]]], kinds: Sequence[str]
) -> str:
    """Outlines are runs, which are exact and keep their holes. CVAT takes them as masks."""
    listed, annotations = [], list[dict[str, Any]]()
    category_of = {kind: number for number, kind in enumerate(kinds, 1)}  # 0 is none to CVAT
    for number, (name, (width, height), objects) in enumerate(images, 1):
        listed.append({"id": number, "file_name": name, "width": width, "height": height})
        for kind, score, box, inside in objects:
            area = box[2] * box[3] if inside is None else np.count_nonzero(inside)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": category_of[kind],
                    "bbox": [round(float(each), 2) for each in box],
                    "area": round(float(area), 2),
                    "segmentation": [] if inside is None else _runs(inside, box, (width, height)),
                    "iscrowd": 0,
                    "score": round(float(score), 6),
                }
            )
    categories = [{"id": number, "name": kind} for kind, number in category_of.items()]
    rest = {"licenses": [], "categories": categories, "images": listed, "annotations": annotations}
    return f"{MARK}}}, {json.dumps(rest)[1:]}\n"


def _runs(inside: np.ndarray, box: Box, size: Size) -> dict[str, Any]:
    """Down the whole image's columns, found from the box's pixels alone."""
    width, height = size
    columns, rows = np.nonzero(np.diff(np.pad(inside.T, ((0, 0), (1, 1)))))
    edges, counts = np.unique(
        (columns + int(box[0])) * height + rows + int(box[1]), return_counts=True
    )
    lengths = np.diff([0, *edges[counts == 1], width * height])  # a run may go on in the next
    runs = {"size": [height, width], "counts": np.trim_zeros(lengths, "b").tolist()}
    return runs | {"counts": coco_mask.frPyObjects(runs, height, width)["counts"].decode()}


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
