"""Single objects, from drawn figures or from a mask that numbers them."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import ndimage

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.marks.drawings import Figure
from twinlens.data.marks.marks import NO_MARK, UNMARKED, is_background
from twinlens.data.marks.objects import SOME_OBJECT, UNKNOWN, UNNAMED, Box, Objects, Spot, packed
from twinlens.data.marks.painting import stacked
from twinlens.data.marks.rasters import BLACK, BLANK, Shade, read_raster
from twinlens.data.marks.shapes import Inked, Polygon, Shape, Size, Stroke
from twinlens.errors import InputError

_IGNORED = "__ignore__"  # LabelMe's
_TOUCHING = np.ones((3, 3), bool)  # also by a corner
_SQUARE = 0.05  # px by which a box's rounded corners may be out of true
_SPECK = 3  # px
_Key = tuple[str, str | int]  # what the parts of one object share: its name first


def numbered(file: ImageRef, reading: ReadingSettings) -> tuple[np.ndarray, bool]:
    """A mask as `Objects.outlines`, and whether its own values tell the objects apart.

    If most of them lie in several places, as a class's does, each connected part is an object.
    """
    mask, places = read_raster(file, reading, SOME_OBJECT)
    values = sorted(each.value for each in mask.painted if each.value)
    has_gap = 1 < len(values) < UNMARKED and values == [*range(1, len(values)), UNMARKED]
    unknown = [each == BLANK or (has_gap and each.value == UNMARKED) for each in mask.shades]
    is_empty = np.array([*map(_is_empty, mask.shades)])
    if mask.is_coloured and not is_empty.any():  # objects on white
        is_empty[np.bincount(places.ravel()).argmax()] = True
    is_object = ~is_empty & ~np.array(unknown)
    shown = (is_object.cumsum() * is_object).astype(np.uint16)[places]
    # A smoothed edge's greys and a photograph's are scattered. This is known before it takes long.
    is_flat = len(np.unique(shown[1:][shown[1:] == shown[:-1]])) > is_object.sum() / 2
    parts, counts = np.zeros(shown.shape, np.int32), [0]
    for number, box in enumerate(ndimage.find_objects(shown) if is_flat else (), 1):
        own, count = ndimage.label(inside := shown[box] == number, _TOUCHING)
        parts[box][inside] = own[inside] + counts[-1]
        counts.append(counts[-1] + count)
    is_numbered = len(counts) > 2 and np.median(np.diff(counts)) == 1
    # Colours come round again.
    objects = shown if is_numbered and values else parts
    areas = np.bincount(objects[objects > 0])[1:]
    if shown.any() and not (0 < len(areas) < SOME_OBJECT and np.median(areas) > _SPECK):
        raise InputError(
            f"The mask {file.name} is mostly specks, as a photograph or a smoothed edge is. Give "
            "each object one flat value, and the background 0."
        )
    return np.where(np.array(unknown)[places], UNKNOWN, objects.astype(np.uint16)), is_numbered


def outlined(numbers: np.ndarray) -> Objects:
    """From `numbered`."""
    return Objects(tuple(_spots(numbers)), None, packed(numbers))


def drawn(figures: Sequence[Figure], size: Size) -> Objects:
    """Nothing is said of a crowd's box. A figure of the background only cuts holes in others."""
    crowds = (each.shape.patch(size) for each in figures if _is_crowd(each))
    unknown: list[Box] = [(x, y, own.shape[1], own.shape[0]) for x, y, own in crowds if own.size]
    within = _outside(unknown, size) if unknown else None
    parts = [
        (_key(each, at), each, _box_of(each.shape, size))
        for at, each in enumerate(figures)
        if not _is_crowd(each)
    ]
    numbers, shown = _outlines([(key, each) for key, each, box in parts if box is None], size)
    rest = {
        key: _hidden(each.shape, size) if box is None else _spot_in(box, size)
        for key, each, box in parts
        if key not in shown and not is_background(each.name)
    }
    first, others = (
        [e._replace(kind=UNNAMED if k[0] == NO_MARK else k[0]) for k, e in spots.items() if e]
        for spots in (shown, rest)
    )
    others = [*dict.fromkeys([*first, *others])][len(first) :]  # what was drawn twice counts once
    if not first:
        return Objects(tuple(others), within)
    # Around an object that has no outline, the background is not known.
    usual = np.median([each.sides or (0, 0) for each in first], axis=0)
    for each in others:
        width, height = each.sides or 2 * usual
        unknown.append((each.x - width / 2, each.y - height / 2, width, height))
    for left, top, width, height in unknown:
        x0, y0, x1, y1 = (max(round(each), 0) for each in (left, top, left + width, top + height))
        window = numbers[y0:y1, x0:x1]
        window[window == 0] = UNKNOWN
    return Objects((*first, *others), within, packed(numbers))


def _key(figure: Figure, place: int) -> _Key:
    """A group of points is several objects."""
    return figure.name, place if isinstance(figure.shape, Stroke) else figure.group or place


def _is_crowd(figure: Figure) -> bool:
    return figure.is_crowd or figure.name == _IGNORED


def _outlines(parts: list[tuple[_Key, Figure]], size: Size) -> tuple[np.ndarray, dict[_Key, Spot]]:
    """The objects that have a pixel which no other covers, numbered in that order."""
    if not parts:
        return np.zeros((0, 0), np.uint16), {}
    painted = stacked([figure for _, figure in parts], size)
    seen = (parts[at - 1][0] for at in np.unique(painted).tolist() if at)
    keys = [*dict.fromkeys(key for key in seen if not is_background(key[0]))]
    if len(keys) >= SOME_OBJECT:
        raise ValueError(f"an image has over {SOME_OBJECT - 1:,} outlines")
    number_of = {key: number for number, key in enumerate(keys, 1)}
    numbers = np.array([0, *(number_of.get(key, 0) for key, _ in parts)], np.uint16)[painted]
    return numbers, dict(zip(keys, _spots(numbers), strict=True))


def _is_empty(shade: Shade) -> bool:
    return shade.is_clear or shade.value == 0 or (shade.value is None and shade.colour == BLACK)


def _spots(numbers: np.ndarray) -> Iterator[Spot]:
    for number, box in enumerate(ndimage.find_objects(numbers, SOME_OBJECT - 1), 1):
        if box:
            yield _spot_on(numbers[box] == number, box[1].start, box[0].start)


def _spot_on(inside: np.ndarray, left: int, top: int) -> Spot:
    """Its centre of mass. That of a ring or a crescent lies outside it, so take its deepest."""
    y, x = (round(float(each.mean()) + 0.5, 2) for each in np.nonzero(inside))
    if not inside[int(y), int(x)]:
        depths = ndimage.distance_transform_edt(np.pad(inside, 1))
        y, x = (each - 0.5 for each in divmod(int(depths.argmax()), depths.shape[1]))
    height, width = map(float, inside.shape)
    return Spot(UNNAMED, round(left + x, 2), round(top + y, 2), (width, height))


def _hidden(shape: Shape, size: Size) -> Spot | None:
    """For an outline that others cover. None if it has no pixel in the image."""
    left, top, inside = shape.patch(size)
    if not inside.any():
        return None
    ((rows, columns),) = ndimage.find_objects(inside.astype(np.uint8))
    return _spot_on(inside[rows, columns], left + columns.start, top + rows.start)


def _box_of(shape: Shape, size: Size) -> np.ndarray | None:
    """The two corners of what is no outline: a point, a line, or a rectangle, however turned."""
    if isinstance(shape, Stroke):
        points = shape.points * np.divide(size, shape.frame or size)
    elif isinstance(shape, Inked) and shape.kind != "ellipse":
        points = shape.points
    elif isinstance(shape, Polygon) and len(shape.parts) == 1:
        points = shape.parts[0] * np.divide(size, shape.frame or size)
    else:
        return None
    corners = points[:-1] if len(points) > 1 and (points[0] == points[-1]).all() else points
    if len(corners) == 4 and not isinstance(shape, Stroke):
        diagonals, slip = corners[2:] - corners[:2], corners[::2].sum(0) - corners[1::2].sum(0)
        if max(np.ptp(np.hypot(*diagonals.T)), *abs(slip)) > _SQUARE:
            return None
    elif len(corners) > 2 and not isinstance(shape, Stroke):
        return None
    return np.array([points.min(axis=0), points.max(axis=0)])


def _spot_in(corners: np.ndarray, size: Size) -> Spot:
    """Of the part in the image. What lies wholly outside stays there, to be refused."""
    if np.ptp(cut := corners.clip(0, size), axis=0).all():
        corners = cut
    (x, y), (width, height) = np.round([corners.mean(0), np.ptp(corners, axis=0)], 2).tolist()
    return Spot(UNNAMED, x, y, (width, height) if width and height else None)


def _outside(boxes: Sequence[Box], size: Size) -> tuple[Box, ...]:
    """Boxes that cover the rest of the image."""
    rest: list[Box] = [(0, 0, *size)]
    for left, top, width, height in boxes:
        pieces: list[Box] = []
        for x, y, across, down in rest:
            x0, x1 = (min(max(each, x), x + across) for each in (left, left + width))
            y0, y1 = (min(max(each, y), y + down) for each in (top, top + height))
            beside = (x, y0, x0 - x, y1 - y0), (x1, y0, x + across - x1, y1 - y0)
            around = (x, y, across, y0 - y), (x, y1, across, y + down - y1), *beside
            pieces += around if x0 < x1 and y0 < y1 else [(x, y, across, down)]
        rest = [each for each in pieces if each[2] and each[3]]
    return tuple(rest)
