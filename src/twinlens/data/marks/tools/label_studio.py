"""The regions in Label Studio's JSON and JSON-MIN. Positions are in per cent of the image."""

import base64
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from twinlens.data.marks.drawings import Drawing, Export, Figure, class_name, size_in
from twinlens.data.marks.marks import NO_MARK
from twinlens.data.marks.shapes import (
    Bitmap,
    Polygon,
    Runs,
    Shape,
    Size,
    Stroke,
    ellipse,
    points_of,
    rectangle,
)
from twinlens.data.tables.columns import names_parts
from twinlens.data.tables.tools.label_studio import Record, annotations_of, image_field, is_task
from twinlens.errors import InputError

_PER_CENT = 100, 100
_SIZE = "original_width", "original_height"
_KINDS = "points", "rle", "imageDataURL", "vertices", "x"  # a region has one of these
_GEOMETRY = *_KINDS, "y", "width", "height", "radiusX", "radiusY", "rotation"


def is_record(found: object) -> bool:
    return isinstance(found, dict) and (is_task(found) or "annotation_id" in found)


def read(records: Sequence[Record], path: Path) -> Export:
    """A drawing for each annotation. Predictions, drafts and cancelled ones are passed over."""
    drawings = []
    for record in records:
        data = record["data"] if is_task(record) else record
        annotations = [*_regions(record, path)]
        image = str(data[image_field(data)])
        subset = next((str(data[key]) for key in data if names_parts(key)), "")
        listed = Drawing(path, image, None, None, subset, is_opinion=True)
        drawings += [_drawn(listed, regions) for regions in annotations] or [listed]
    return Export([], drawings)


def _regions(record: Record, path: Path) -> Iterator[list[Record]]:
    """For each annotation. They come as JSON-MIN has them, each with its image's size."""
    if not is_task(record) and record["annotation_id"]:
        values = (each for value in record.values() if isinstance(value, list) for each in value)
        yield [each for each in values if isinstance(each, dict) and each.keys() & _KINDS]
    for annotation in annotations_of(record) if is_task(record) else ():
        results = annotation.get("result") or []
        results = [each for each in results if (each.get("value") or {}).keys() & _KINDS]
        if len({r.get("to_name") for r in results}) > 1 or any("item_index" in r for r in results):
            raise InputError(f"{path} has several images in a task. Give each a task of its own.")
        yield [{key: each.get(key) for key in _SIZE} | each["value"] for each in results]


def _drawn(listed: Drawing, regions: list[Record]) -> Drawing:
    """A region is repeated for each control that says something of it, such as its label."""
    merged: dict[str, dict[str, Any]] = {}
    for each in regions:
        own = merged.setdefault(repr([each.get(key) for key in _GEOMETRY]), {})
        own |= {"names" if key.endswith("labels") else key: v for key, v in each.items() if v != []}
    size = next(filter(None, (size_in(each, *_SIZE) for each in regions)), None)
    figures = [
        Figure(class_name((each.get("names") or [NO_MARK])[0]), _shape(each, size))
        for each in merged.values()
    ]
    return replace(listed, size=size, figures=figures)


def _shape(region: Record, size: Size | None) -> Shape:
    if "points" in region:
        return Polygon([points_of(region["points"])], _PER_CENT)
    if "imageDataURL" in region:
        return Bitmap(base64.b64decode(region["imageDataURL"].partition(",")[2]), is_dark=True)
    if vertices := region.get("vertices"):
        steps = itertools.pairwise(vertices)
        is_branched = any(b.get("prevPointId") not in (None, a.get("id")) for a, b in steps)
        if is_branched or any(each.get("isBezier") for each in vertices):
            raise ValueError("a vector has curves or branches; redraw it with straight lines")
        points = points_of([(each["x"], each["y"]) for each in vertices])
        return Polygon([points], _PER_CENT) if region.get("closed") else Stroke(points, _PER_CENT)
    degrees = float(region.get("rotation") or 0)
    if size is None and (degrees or "rle" in region):
        raise KeyError(_SIZE[0])
    frame = size or _PER_CENT
    if "rle" in region:
        return Runs(_brushed(bytes([*region["rle"]]), frame[0] * frame[1]), (0, 0, *frame))

    def pair(across: str, down: str) -> np.ndarray:
        return points_of([region[across], region[down]])[0] * frame / 100

    at = pair("x", "y")
    if "radiusX" in region:
        return replace(ellipse(at, pair("radiusX", "radiusY"), degrees), frame=frame)
    if "height" in region:
        return replace(rectangle([at, at + pair("width", "height")], degrees, at), frame=frame)
    return Stroke(at[None], frame)


def _brushed(packed: bytes, pixels: int) -> list[int]:
    """The runs of pixels, outside and inside in turn, from the runs of a canvas's RGBA values.

    The bits hold the number of values, their width, and the four widths that a run's length may
    have. A run then says whether one value repeats, which width it takes, and its length.
    """
    bits, place = (np.unpackbits(np.frombuffer(packed, np.uint8)) + ord("0")).tobytes(), 0

    def take(count: int) -> int:
        nonlocal place
        if (place := place + count) > len(bits):
            raise ValueError("a brush's runs are cut short")
        return int(bits[place - count : place], 2)

    total, word, widths = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
    if total != 4 * pixels:
        raise ValueError("a brush's runs do not fit its image")
    done, starts, alphas = 0, [], []
    while done < total:
        repeats, length = take(1), take(widths[take(2)]) + 1
        for step in [length] if repeats else [1] * length:
            value = take(word)
            if (done + step) // 4 > done // 4:  # every fourth is a pixel's opacity
                starts.append(done // 4)
                alphas.append(value)
            done += step
    inside = np.array(alphas) > max(alphas) / 2  # its edges are smoothed
    changes = np.array(starts)[np.diff(inside, prepend=False)].clip(max=pixels)
    return np.diff([0, *changes, pixels]).tolist()
