"""An image with a grid of patches laid over it."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.images.preprocessing import Preprocessing, load_shown, resized
from twinlens.data.images.reading import Source
from twinlens.model.patches.layout import Layout, Window


@dataclass(frozen=True)
class Canvas:
    image: Image.Image  # RGB, at any size
    size: tuple[int, int]  # the full width and height, upright
    grid: tuple[int, int]  # rows and columns
    step: int

    @classmethod
    def load(
        cls, source: Source, layout: Layout, shown: Preprocessing, reading: ReadingSettings
    ) -> "Canvas":
        """Raises UnreadableImage. A tiled image is never resized whole, which would copy it."""
        image, size = load_shown(source, shown, reading, lambda *size: 0.5 / layout.scale(*size))
        rows, columns = layout.grid(*size)
        if not layout.tile:
            image = resized(image, (columns * layout.step, rows * layout.step))
        return cls(image, size, (rows, columns), layout.step)

    def pixels(self, window: Window) -> np.ndarray:
        """(rows · step, columns · step, 3) uint8."""
        left, top, right, bottom = self.box(window, self.image.size)
        width, height = ((span.stop - span.start) * self.step for span in window[::-1])
        if self.image.size == (self.grid[1] * self.step, self.grid[0] * self.step):
            return np.asarray(self.image.crop((left, top, right, bottom)))
        box = left, top, right, bottom
        return np.asarray(self.image.resize((width, height), Image.Resampling.BICUBIC, box))

    def box(self, window: Window, size: tuple[int, int]) -> tuple[float, float, float, float]:
        """The window's left, top, right and bottom in a picture of this size."""
        (rows, columns), (width, height) = window, size
        left, right = (at * width / self.grid[1] for at in (columns.start, columns.stop))
        top, bottom = (at * height / self.grid[0] for at in (rows.start, rows.stop))
        return left, top, right, bottom
