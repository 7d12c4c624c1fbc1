"""An image of any size as tiles, and as the pieces for which a head answers one at a time."""

import base64
import io
import itertools
import math
from typing import NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from twinlens.data.images.preprocessing import scaled
from twinlens.model.patches.head import PatchHead
from twinlens.model.patches.layout import Canvas, Layout, Window
from twinlens.model.patches.reading import PatchReader

TILE = 512  # px
_LARGEST_MAP = 1280  # px, of a piece of an image that the model sees shrunk
Box = tuple[int, int, int, int]  # left, top, right and bottom


def tile_of(picture: Image.Image, level: int, column: int, row: int) -> Image.Image | None:
    """Level 0 has the picture's own pixels, and each further one halves them."""
    side = TILE << level
    left, top = column * side, row * side
    if left >= picture.width or top >= picture.height:
        return None
    box = left, top, min(left + side, picture.width), min(top + side, picture.height)
    if picture.mode == "RGB":
        return picture.reduce(1 << level, box)
    size = math.ceil((box[2] - left) / 2**level), math.ceil((box[3] - top) / 2**level)
    return picture.resize(size, Image.Resampling.NEAREST, box)


def png_of(picture: Image.Image, palette: np.ndarray | None = None) -> bytes:
    """The `palette` is (256, 4) uint8."""
    if palette is not None:
        picture.putpalette(palette.tobytes(), "RGBA")
    picture.info = {}  # the browser would apply a colour profile, and turn it again
    picture.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


class Piece(NamedTuple):
    window: Window
    seen: Box  # the window, in the image's pixels
    box: Box  # its share of the image, which ends in the middle of an overlap

    def read(self, reader: PatchReader, head: PatchHead, whole: Canvas) -> tuple[Tensor, Canvas]:
        """As if its window were an image."""
        (tokens,) = reader.tokens([pixels := whole.pixels(self.window)])
        left, top, right, bottom = self.seen
        size, grid = (right - left, bottom - top), (tokens.shape[0], tokens.shape[1])
        extremes = whole.extremes[:, *self.window]
        canvas = Canvas(Image.fromarray(pixels), size, grid, whole.step, extremes)
        return head(tokens).permute(2, 0, 1), canvas

    def map(self, reader: PatchReader, head: PatchHead, whole: Canvas, palette: np.ndarray) -> str:
        """The head's, of its share, as a data address. The `palette` goes by the highest byte."""
        field, own = self.read(reader, head, whole)
        scale = min(_LARGEST_MAP / max(own.size), 1)
        own = Canvas(own.image, scaled(own.size, scale), own.grid, own.step, own.extremes)
        drawn = head.answer_to(field, own, True)[1]
        assert drawn is not None
        left, top, right, bottom = np.rint(scale * np.subtract(self.box, self.seen[:2] * 2))
        picture = Image.fromarray((drawn >> 8 * (drawn.itemsize - 1)).astype(np.uint8))
        png = png_of(picture.crop((left, top, max(right, 1), max(bottom, 1))), palette)
        return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def pieces_of(layout: Layout, size: tuple[int, int]) -> list[Piece]:
    """One, unless the run reads tiles."""
    windows = layout.windows(grid := layout.grid(*size))

    def along(axis: int, pixels: int) -> dict[int, tuple[int, ...]]:
        """By a window's start: its two ends, and those of its share."""
        spans = sorted({(each[axis].start, each[axis].stop) for each in windows})
        cuts = [0, *((a[1] + b[0]) / 2 for a, b in itertools.pairwise(spans)), grid[axis]]
        return {
            span[0]: tuple(round(at * pixels / grid[axis]) for at in (*span, *share))
            for span, share in zip(spans, itertools.pairwise(cuts), strict=True)
        }

    down, across = along(0, size[1]), along(1, size[0])
    ends = ((each, across[each.columns.start], down[each.rows.start]) for each in windows)
    return [Piece(each, (x[0], y[0], x[1], y[1]), (x[2], y[2], x[3], y[3])) for each, x, y in ends]
