"""The objects in a head's answer, and their rows: where each lies, how large and how bright."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import PixelArea
from twinlens.data.images.decoders import Samples
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.data.images.reading import Source, decode_source, named_errors
from twinlens.data.images.rendering import stored_bands
from twinlens.data.marks.tools.coco import Instance
from twinlens.model.prediction import UNLIKE, BasePrediction, FoundObject, table_cell

OBJECT_COLUMNS = "path", "label", "confidence", "x", "y"  # that every table has
_MOST_NUMBERS = 65535  # in a map of 16 bits, after which they begin again
_CORNERS_TOUCH = np.ones((3, 3), bool)


class Find(NamedTuple):
    label: str
    confidence: float
    x: float  # its centre, in the image's pixels
    y: float
    width: float
    height: float

    @property
    def box(self) -> tuple[float, float, float, float]:
        return self.x - self.width / 2, self.y - self.height / 2, self.width, self.height


@dataclass(frozen=True)
class Finds:
    """One image's."""

    size: tuple[int, int]  # the image's width and height
    objects: Sequence[Find] = ()
    outlines: np.ndarray | None = field(default=None, repr=False)
    """(height, width) int32: each object's place, counted from 1. None if it knows no outlines."""
    has_boxes: bool = False  # otherwise, without outlines, the sides are only a guess

    def instances(self) -> Iterator[Instance]:
        """Each with its box in the image and, if it has an outline, the pixels in that box."""
        if self.outlines is None:
            for each in self.objects:
                corner = np.clip(each.box[:2], 0, self.size)
                sides = np.clip(np.add(each.box[:2], each.box[2:]), 0, self.size) - corner
                yield Instance(each.label, each.confidence, (*corner, *sides), None)
            return
        windows = ndimage.find_objects(self.outlines, len(self.objects))
        for number, (each, (rows, columns)) in enumerate(
            zip(self.objects, windows, strict=True), 1
        ):
            inside = self.outlines[rows, columns] == number
            box = columns.start, rows.start, inside.shape[1], inside.shape[0]
            yield Instance(each.label, each.confidence, box, inside)

    def as_map(self) -> np.ndarray:
        """(height, width) uint16. An object without an outline is the ellipse in its box."""
        if (numbers := self.outlines) is None:
            numbers = np.zeros(self.size[::-1], np.int32)
            nearest = np.ones(numbers.shape, np.float16)
            for number, (each, own) in enumerate(zip(self.objects, self.instances(), strict=True)):
                left, top, width, height = own.box
                window = np.s_[
                    int(top) : int(np.ceil(top + height)), int(left) : int(np.ceil(left + width))
                ]
                down, across = np.ogrid[window]
                away = np.hypot(
                    (across + 0.5 - each.x) / max(each.width / 2, 1),
                    (down + 0.5 - each.y) / max(each.height / 2, 1),
                )
                numbers[window][away < nearest[window]] = number + 1
                nearest[window] = np.minimum(nearest[window], away)
        if len(self.objects) > _MOST_NUMBERS:
            numbers = np.where(numbers > 0, (numbers - 1) % _MOST_NUMBERS + 1, 0)
        return numbers.astype(np.uint16)


def connected_parts(drawn: np.ndarray, names: Mapping[int, str], sure: np.ndarray) -> Finds:
    """Of each value of the map that has a name. A part's confidence is its mean of `sure`."""
    outlines, objects = np.zeros(drawn.shape, np.int32), list[Find]()
    for value, name in names.items():
        parts, _ = ndimage.label(drawn == value, _CORNERS_TOUCH)
        np.add(parts, len(objects), out=outlines, where=parts > 0)
        for number, (rows, columns) in enumerate(ndimage.find_objects(parts), 1):
            down, across = np.nonzero(inside := parts[rows, columns] == number)
            centre = columns.start + across.mean() + 0.5, rows.start + down.mean() + 0.5
            confidence = float(sure[rows, columns][inside].mean(dtype=np.float32))
            objects.append(Find(name, confidence, *centre, *inside.shape[::-1]))
    return Finds((drawn.shape[1], drawn.shape[0]), objects, outlines)


def measured(
    finds: Finds,
    path: str | None,
    source: Source,
    way: Preprocessing,
    reading: ReadingSettings,
    pixel: PixelArea | None,
) -> list[FoundObject]:
    """The means are of the stored values. Without a `pixel`, the file's own counts, if any."""
    if finds.outlines is not None and finds.objects:
        with named_errors(source):
            decoded = decode_source(source, reading.max_pixels, bands=way.as_asked(reading).bands)
        bands, pixel = stored_bands(decoded), pixel or decoded.pixel
        no_data = decoded.content.no_data if isinstance(decoded.content, Samples) else None
    rows = []
    for each, (_, _, box, inside) in zip(finds.objects, finds.instances(), strict=True):
        known: dict[str, Any] = {}
        if inside is not None or finds.has_boxes:
            sides = (round(float(n), 2) if inside is None else n for n in box)
            known |= dict(zip(("left", "top", "width", "height"), sides, strict=True))
        if inside is not None:
            left, top, width, height = map(int, box)
            values = bands[top : top + height, left : left + width][inside]
            is_known = np.isfinite(values) & (no_data is None or values != no_data)
            with np.errstate(invalid="ignore"):
                means = values.sum(axis=0, dtype=float, where=is_known) / is_known.sum(axis=0)
            known["area"] = area = len(values)
            known["means"] = dict(enumerate(means.tolist(), 1))
            known["areas"] = pixel and {f"{pixel.unit}2": area * pixel.value}
        place = round(float(each.x), 2), round(float(each.y), 2)
        rows.append(FoundObject(path, each.label, each.confidence, *place, **known))
    return rows


def as_their_images(
    rows: Sequence[Sequence[FoundObject]], images: Sequence[BasePrediction]
) -> list[FoundObject]:
    """All in one list, each `unlike` as its image is."""
    pairs = zip(rows, images, strict=True)
    return [replace(each, unlike=image.unlike) for own, image in pairs for each in own]


def object_table(
    rows: Sequence[FoundObject], compared: bool = False
) -> tuple[list[str], Iterator[list[object]]]:
    """The header and the rows. A column that no object fills is left out."""
    header = dict.fromkeys(OBJECT_COLUMNS)
    for each in rows:
        header |= dict.fromkeys(name for name, cell in each.cells().items() if cell != "")

    def row(each: FoundObject) -> list[object]:
        cells = each.cells()
        return [cells.get(name, "") for name in header] + [table_cell(each.unlike)] * compared

    return [*header, *[UNLIKE] * compared], map(row, rows)
