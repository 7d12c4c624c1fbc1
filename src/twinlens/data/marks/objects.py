"""One image's marked objects, as a run keeps them. Pixel (0, 0) has its centre at (0.5, 0.5)."""

import io
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin

UNNAMED = "object"  # the kind of those that are given none
SOME_OBJECT, UNKNOWN = 65534, 65535  # in outlines
Box = tuple[float, float, float, float]  # left, top, width and height


class Spot(NamedTuple):
    """An object. One that was drawn has its centre and its box's width and height."""

    kind: str
    x: float
    y: float
    sides: tuple[float, float] | None = None


@dataclass(frozen=True)
class Objects:
    spots: tuple[Spot, ...]  # none for an image that is known to be empty
    within: tuple[Box, ...] | None = None
    """Every object in these boxes is marked, and nothing is said of the rest. None is all."""
    png: bytes = field(default=b"", repr=False)  # of the outlines, if there are any

    def outlines(self) -> np.ndarray | None:
        """(height, width) uint16: 0 for the background, and else a spot's place counted from 1.

        A mask of regions gives SOME_OBJECT instead, and UNKNOWN where it is unmarked.
        """
        return np.asarray(PngImagePlugin.PngImageFile(io.BytesIO(self.png))) if self.png else None

    def covers(self, x: np.ndarray | float, y: np.ndarray | float) -> np.ndarray:
        """Whether these places lie in the part that is marked."""
        inside = np.full(np.broadcast(x, y).shape, self.within is None)
        for left, top, width, height in self.within or ():
            inside |= (left <= x) & (x <= left + width) & (top <= y) & (y <= top + height)
        return inside


def packed(outlines: np.ndarray) -> bytes:
    """For `Objects.png`."""
    Image.fromarray(outlines.astype(np.uint16)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
