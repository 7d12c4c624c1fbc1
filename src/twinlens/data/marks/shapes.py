"""Drawn shapes, and the pixels that they cover. Pixel (0, 0) has its centre at (0.5, 0.5).

Each is filled by the library that its tool uses: pycocotools for COCO and CVAT, Pillow for LabelMe.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask

from twinlens.data.images.decoders import UnreadableImage
from twinlens.data.images.reading import read_image

Size = tuple[int, int]  # width and height

_STROKE_WIDTH = 3
_ELLIPSE_CORNERS = 128
_FARTHEST = 1e7
_LONGEST_OUTLINE = 5e6  # px; pycocotools takes up to 80 bytes for each
_LARGEST_MASK = 4  # times its image's area


class Patch(NamedTuple):
    left: int
    top: int
    inside: np.ndarray  # (height, width) bool, all within the image

    @property
    def window(self) -> tuple[slice, slice]:
        height, width = self.inside.shape
        return np.s_[self.top : self.top + height, self.left : self.left + width]


_NOTHING = Patch(0, 0, np.zeros((0, 0), bool))


@dataclass(frozen=True)
class Polygon:
    parts: Sequence[np.ndarray]  # each (n, 2): x and y. It covers what any of them does
    frame: Size | None = None  # what its numbers call the image's size, if they are no pixels

    def patch(self, size: Size) -> Patch:
        scale, patches = np.divide(size, self.frame or size), []
        for part in (each for each in self.parts if len(each) > 2):
            (runs,) = coco_mask.frPyObjects([_checked(part * scale).ravel()], *size[::-1])
            patches.append(Runs(coco_lengths(runs["counts"]), (0, 0, *size), True).patch(size))
        if len(patches := [each for each in patches if each.inside.size]) < 2:
            return next(iter(patches), _NOTHING)
        # pycocotools' own `merge` takes time by the square of their number.
        low = np.min([(each.top, each.left) for each in patches], axis=0)
        high = np.max([[axis.stop for axis in each.window] for each in patches], axis=0)
        inside, (top, left) = np.zeros(high - low, bool), low.tolist()
        for each in patches:
            inside[Patch(each.left - left, each.top - top, each.inside).window] |= each.inside
        return Patch(left, top, inside)


@dataclass(frozen=True)
class Inked:
    """With the pixels that its outline passes through. Only a polygon is not given by its box."""

    kind: Literal["polygon", "rectangle", "ellipse"]
    points: np.ndarray  # (n, 2)

    def patch(self, size: Size) -> Patch:
        box = np.array([self.points.min(axis=0), self.points.max(axis=0)])
        points = _checked(self.points if self.kind == "polygon" else box)
        corner, ink = _sheet_for(points, 1, size)
        getattr(ImageDraw.Draw(ink), self.kind)((points - corner).ravel().tolist(), fill=1)
        return _cut(np.asarray(ink), corner, size)


@dataclass(frozen=True)
class Stroke:
    points: np.ndarray  # (n, 2); a single one is a dot
    frame: Size | None = None

    def patch(self, size: Size) -> Patch:
        points = np.floor(self.points * np.divide(size, self.frame or size))
        corner, ink = _sheet_for(points, reach := _STROKE_WIDTH // 2, size)
        pen, points = ImageDraw.Draw(ink), points - corner
        pen.line(points.ravel().tolist(), 1, _STROKE_WIDTH)
        for x, y in points.tolist():
            pen.rectangle((x - reach, y - reach, x + reach, y + reach), 1)
        return _cut(np.asarray(ink), corner, size)


@dataclass(frozen=True)
class Runs:
    """A rectangle's pixels as the lengths of runs, outside and inside in turn."""

    lengths: Sequence[int]
    box: tuple[int, int, int, int]  # left, top, width and height
    by_columns: bool = False  # as in COCO, where the rectangle is the whole image

    def __post_init__(self) -> None:
        width, height = self.box[2:]
        if min(width, height, *self.lengths) < 0 or sum(self.lengths) > width * height:
            raise ValueError("a mask's runs do not fit its size")

    def patch(self, size: Size) -> Patch:
        left, top, width, height = self.box
        is_large = width * height > _LARGEST_MASK * size[0] * size[1]
        if is_large or (self.by_columns and (width, height) != size):
            raise ValueError(f"a mask of {width}×{height} px marks an image of {size[0]}×{size[1]}")
        if not any(self.lengths[1::2]):
            return _NOTHING
        # Only the lines from the first run to the last are unpacked.
        runs = [*self.lengths[: len(self.lengths) // 2 * 2]]
        line = height if self.by_columns else width
        first, runs[0] = divmod(runs[0], line)
        runs.append(-sum(runs) % line)
        inside = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(-1, line)
        used = np.flatnonzero(inside.any(axis=0))
        start, inside = int(used[0]), inside[:, used[0] : used[-1] + 1]
        if self.by_columns:
            return _cut(inside.T, (left + first, top + start), size)
        return _cut(inside, (left + start, top + first), size)


@dataclass(frozen=True)
class Bitmap:
    png: bytes
    corner: tuple[int, int] = (0, 0)  # left and top
    is_dark: bool = False  # whether it is black on nothing, and not light on black

    def patch(self, size: Size) -> Patch:
        try:
            shown = read_image(self.png, max_pixels=_LARGEST_MASK * size[0] * size[1])
        except UnreadableImage as error:
            raise ValueError("a mask is damaged, or far larger than its image") from error
        grey = np.asarray(shown.getchannel(0))
        return _cut(grey < 128 if self.is_dark else grey > 0, self.corner, size)


Shape = Polygon | Inked | Stroke | Runs | Bitmap


def points_of(coordinates: object) -> np.ndarray:
    """(n, 2) from x and y in turn, or from pairs."""
    points = np.array(coordinates, np.float64)
    is_paired = points.size % 2 == 0 and points.shape[1:] in ((), (2,))
    if not (points.size and is_paired and np.abs(points).max() < _FARTHEST):
        raise ValueError("a shape has no points, or impossible ones")
    return points.reshape(-1, 2)


def rectangle(corners: object, degrees: float = 0.0, pivot: object = None) -> Polygon:
    """From two opposite corners, turned clockwise about the pivot or else its centre."""
    (x0, y0), (x1, y1) = points = points_of(corners)
    outline = np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]])
    return _turned(outline, degrees, points.mean(axis=0) if pivot is None else points_of(pivot))


def ellipse(centre: object, radii: object, degrees: float = 0.0) -> Polygon:
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)
    outline = np.stack([np.cos(angles), np.sin(angles)], axis=1) * points_of(radii)
    return _turned(outline + points_of(centre), degrees, points_of(centre))


def coco_lengths(counts: bytes) -> list[int]:
    """Signed numbers in groups of five bits, from the fourth on relative to the last but one.

    pycocotools unpacks these only into a whole image for each shape, and trusts what it is given.
    """
    lengths: list[int] = []
    length = bits = 0
    for letter in counts:
        if not 0 <= (code := letter - 48) < 64 or bits > 35:
            raise ValueError("a mask's runs are damaged")
        length, bits = length | (code & 31) << bits, bits + 5
        if not code & 32:
            length -= 1 << bits if code & 16 else 0
            lengths.append(length + (lengths[-2] if len(lengths) > 2 else 0))
            length = bits = 0
    return lengths


def _turned(outline: np.ndarray, degrees: float, pivot: np.ndarray) -> Polygon:
    if degrees:
        turn = np.exp(1j * np.radians(points_of([degrees, 0])[0, 0]))
        outline = (outline - pivot) @ [[turn.real, turn.imag], [-turn.imag, turn.real]] + pivot
    return Polygon([outline])


def _checked(corners: np.ndarray) -> np.ndarray:
    """Filling takes time and memory by the outline's length, also beyond the image."""
    if np.abs(corners - np.roll(corners, 1, axis=0)).sum() > _LONGEST_OUTLINE:
        raise ValueError(f"an outline is over {_LONGEST_OUTLINE:,.0f} px long")
    return corners


def _sheet_for(points: np.ndarray, reach: int, size: Size) -> tuple[list[int], Image.Image]:
    """The left and top of a blank for the part of the image around the points, and that blank."""
    low = np.floor(points.min(axis=0) - reach).clip(0, size).astype(int)
    high = np.floor(points.max(axis=0) + reach + 1).clip(low + 1, np.add(size, 1)).astype(int)
    return low.tolist(), Image.new("1", (high - low).tolist())


def _cut(inside: np.ndarray, corner: Sequence[int], size: Size) -> Patch:
    left, top = corner
    rows = slice(max(-top, 0), max(size[1] - top, 0))
    inside = inside[rows, max(-left, 0) : max(size[0] - left, 0)]
    return Patch(max(left, 0), max(top, 0), inside) if inside.size else _NOTHING
