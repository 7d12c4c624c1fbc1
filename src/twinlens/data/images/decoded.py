"""An image between its decoder and its display."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from twinlens.errors import InputError

MOST_BANDS = 32  # an axis that is longer may as well be the height or the width


class UnreadableImage(InputError):
    """One image cannot be used. `reason` is the clause that skipped.csv shows."""

    def __init__(self, reason: str, name: str = "the image") -> None:
        super().__init__(f"Cannot read {name}: {reason}.")
        self.reason, self.name = reason, name

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (self.reason, self.name)


class BandsNeeded(UnreadableImage):
    """The image is sound, but --bands must say what to show of it."""


@dataclass
class Samples:
    """Stored values that Pillow cannot hold: more than 8 bits, or bands that are not colours."""

    values: np.ndarray
    """(height, width, bands)."""
    has_alpha: bool = False
    """Whether the last band is opacity."""
    premultiplied: bool = False
    no_data: float | None = None
    white_is_zero: bool = False
    usual_range: tuple[float, float] | None = None
    """Black and white by custom, for when no range is given."""

    def __post_init__(self) -> None:
        if self.values.size == 0:  # as tifffile gives them for a bit depth that it does not know
            raise UnreadableImage("it has no pixels of a type that can be read")


@dataclass
class Decoded:
    content: Image.Image | Samples
    format: str
    size: tuple[int, int]
    """Width and height as stored, before any turn or reduced-size decoding."""
    bits: int = 8
    orientation: int = 1
    """The EXIF orientation still to be applied."""
    more_pages: bool = False

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.size[1], self.size[0]) if self.orientation >= 5 else self.size


def require_pixels_within(width: int, height: int, max_pixels: int, bands: int = 1) -> None:
    """Refuse before decoding. Every four bands count as one image."""
    if width <= 0 or height <= 0 or bands <= 0:
        raise UnreadableImage("it has no pixels")
    if width * height * max(bands, 4) > 4 * max_pixels:
        layers = f" in {bands} bands" if bands > 4 else ""
        raise UnreadableImage(
            f"it has {width:,} x {height:,} pixels{layers}, over the limit of {max_pixels:,}; "
            "raise --max-pixels to read it"
        )


def has_bands_first(shape: Sequence[int]) -> bool:
    """Whether three axes are (bands, height, width), as torch and rasterio have them."""
    first, height, width = shape
    if width <= 4:
        return False
    return (
        first <= 4 < height or first <= MOST_BANDS < min(height, width) or height == width != first
    )


def alpha_is_plausible(last_band: np.ndarray) -> bool:
    """Deep data that is nowhere near opaque is a band, whatever it is marked as."""
    if last_band.dtype == np.uint8:
        return True
    if last_band.dtype.kind == "f":
        return bool(last_band.min() >= 0 and last_band.max() == 1)
    return last_band.dtype == np.uint16 and (last_band.max() >= 1 << 15 or not last_band.any())
