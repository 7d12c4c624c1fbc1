"""Drawn shapes, and the pixels that they cover. Pixel (0, 0) has its centre at (0.5, 0.5)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

_STROKE_WIDTH = 3
_ELLIPSE_CORNERS = 128
_FARTHEST = 1e7


@dataclass(frozen=True)
class Polygon:
    corners: np.ndarray  # (n, 2): x and y

    def draw(self, target: np.ndarray, number: int) -> None:
        """A pixel is inside if an odd number of edges pass left of its centre."""
        size = np.array(target.shape[::-1])
        left, top = np.floor(self.corners.min(axis=0)).clip(0, size).astype(int)
        right, bottom = np.ceil(self.corners.max(axis=0)).clip(0, size).astype(int)
        crossings = np.zeros((bottom - top, right - left + 1), np.uint8)
        for (x0, y0), (x1, y1) in zip(self.corners, np.roll(self.corners, 1, 0), strict=True):
            rows = np.arange(*np.ceil(np.sort([y0, y1]) - 0.5).clip(top, bottom).astype(int))
            if len(rows):
                across = x0 + (rows + 0.5 - y0) * (x1 - x0) / (y1 - y0)
                columns = np.ceil(across - 0.5).clip(left, right).astype(int)
                crossings[rows - top, columns - left] ^= 1
        inside = np.bitwise_xor.accumulate(crossings, axis=1)[:, :-1].view(bool)
        target[top:bottom, left:right][inside] = number


@dataclass(frozen=True)
class Stroke:
    points: np.ndarray  # (n, 2); a single one is a dot

    def draw(self, target: np.ndarray, number: int) -> None:
        size, reach = np.array(target.shape[::-1]), _STROKE_WIDTH // 2
        points = np.floor(self.points).astype(int)
        left, top = (points.min(axis=0) - reach).clip(0, size)
        right, bottom = (points.max(axis=0) + reach + 1).clip(0, size)
        pen = ImageDraw.Draw(ink := Image.new("1", (right - left, bottom - top)))
        points -= (left, top)
        pen.line(points.ravel().tolist(), 1, _STROKE_WIDTH)
        for x, y in points.tolist():
            pen.rectangle((x - reach, y - reach, x + reach, y + reach), 1)
        if ink.width and ink.height:
            target[top:bottom, left:right][np.asarray(ink)] = number


@dataclass(frozen=True)
class Runs:
    """A rectangle's pixels as the lengths of runs, outside and inside in turn."""

    lengths: Sequence[int]
    box: tuple[int, int, int, int]  # left, top, width and height
    by_columns: bool = False

    def __post_init__(self) -> None:
        if min(*self.lengths, *self.box) < 0 or sum(self.lengths) > self.box[2] * self.box[3]:
            raise ValueError("a mask's runs do not fit its size")

    def draw(self, target: np.ndarray, number: int) -> None:
        left, top, width, height = self.box
        if width > target.shape[1] + 1 or height > target.shape[0] + 1:
            raise ValueError("a mask is larger than its image")
        inside = np.repeat(np.arange(len(self.lengths)) % 2 == 1, self.lengths)
        inside = np.pad(inside, (0, width * height - len(inside)))
        inside = inside.reshape((height, width), order="F" if self.by_columns else "C")
        part = target[top : top + height, left : left + width]
        part[inside[: part.shape[0], : part.shape[1]]] = number


Shape = Polygon | Stroke | Runs


def points_of(coordinates: object) -> np.ndarray:
    """(n, 2) from x and y in turn, or from pairs."""
    points = np.array(coordinates, np.float64).reshape(-1, 2)
    if not len(points) or not (np.abs(points) < _FARTHEST).all():
        raise ValueError("a shape has no points, or impossible ones")
    return points


def rectangle(corners: object, degrees: float = 0.0) -> Polygon:
    """From any two opposite corners, turned clockwise about its centre."""
    points = points_of(corners)
    low, high = points.min(axis=0), points.max(axis=0)
    outline = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * (high - low) / 2
    return _placed(outline, (low + high) / 2, degrees)


def ellipse(centre: object, radii: object, degrees: float = 0.0) -> Polygon:
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)
    outline = np.stack([np.cos(angles), np.sin(angles)], axis=1) * points_of(radii)
    return _placed(outline, points_of(centre), degrees)


def _placed(outline: np.ndarray, centre: np.ndarray, degrees: float) -> Polygon:
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return Polygon(points_of(outline @ np.array([[cosine, sine], [-sine, cosine]]) + centre))
