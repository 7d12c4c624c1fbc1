"""16-bit and float values: which are black and white, and what becomes of those beyond.

A *light* is a value on the scale on which black is 0 and white is 1.
"""

import itertools
import math
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

ValueRange = tuple[float, float]

CUSTOMS: tuple[ValueRange, ...] = (0.0, 1.0), (0.0, 255.0)  # of 8-bit pictures in a wider type
# Below the range and above it: the first colour, and the one that it turns into far out.
COLD, HOT = ((0, 128, 255), (0, 255, 64)), ((255, 0, 128), (64, 0, 255))
HALF_TINTED, HALF_TURNED = 0.25, 4  # lights beyond the plain ones
SATURATED = (32767, 65535)  # what sensors write for it, and tiling for the fill
# GIS tools mark missing floats with values near the type's limit, or with -9999.
_HUGE_FLOAT, _CUSTOMARY_NO_DATA = 1e30, (-9999, -32768)
LEVEL = 1 / 255  # in lights: the least difference that shows
_HOT_PIXEL_SHARE, _GLINT_SHARE = 1e-4, 0.01  # of the values, which may lie anywhere
_FEWEST_TO_SPARE = 64  # values; in fewer, none is taken for a sensor's fault
_SAMPLED_VALUES, _VALUES_PER_STRIP = 1 << 16, 1 << 21
_OVERSHOOT = 0.1  # of a float picture's range, as resizing leaves it
_DIMMEST_OF_255 = 16  # fractions that stay below it were never a picture of 0 to 255
_MOST_UNKNOWN = 0.05  # of an image's values; less may be a glint or a speck of dust
_LONE_JUMP = 0.25  # in lights, beyond all eight neighbours, which noise never is


@dataclass(frozen=True)
class Known:
    """The lights of the images that a model was made from."""

    plain: ValueRange
    """Those that are only clipped. They reach from 0 to 1, and as far as ordinary images do."""
    limits: ValueRange
    """An image with many beyond them is unlike any that the model knows."""
    grounds: ValueRange
    """The lowest and the highest median. An empty well is black, but on a known ground."""


@dataclass(frozen=True)
class Values:
    """The bands that are shown of a 16-bit or float image."""

    stored: np.ndarray  # (height, width, 1 to 3)
    no_data: float | None = None
    opacity: np.ndarray | None = None  # (height, width)

    def valid(self, part: tuple[slice, ...]) -> np.ndarray:
        """A mask of those that are measurements."""
        values = self.stored[part]
        valid = np.ones(values.shape, bool)
        if values.dtype.kind == "f":
            valid = np.abs(values) < min(_HUGE_FLOAT, float(np.finfo(values.dtype).max))
        markers = _CUSTOMARY_NO_DATA if values.dtype.kind in "if" else ()
        for marker in markers if self.no_data is None else (self.no_data,):
            with np.errstate(over="ignore"):
                valid &= values != marker
        return valid if self.opacity is None else valid & (self.opacity[part][..., None] > 0)

    def measured(self, most: float = math.inf) -> np.ndarray:
        """Those of evenly spaced pixels, in one row."""
        part = (slice(None, None, int(math.sqrt(self.stored.size / most)) + 1),) * 2
        return self.stored[part][self.valid(part)]

    def strips(self) -> list[slice]:
        height, rows = len(self.stored), max(_VALUES_PER_STRIP // self.stored[0].size, 1)
        return [slice(top, min(top + rows, height)) for top in range(0, height, rows)]

    def lights(self, rows: slice, shown: ValueRange) -> np.ndarray:
        """NaN where there is no measurement."""
        working: np.dtype = np.dtype(np.float32 if self.stored.itemsize <= 2 else np.float64)
        with np.errstate(all="ignore"):
            lights = (self.stored[rows].astype(working) - shown[0]) / (shown[1] - shown[0])
        lights[~self.valid((rows,))] = np.nan
        return lights

    def neighbours(self, rows: slice, shown: ValueRange) -> tuple[np.ndarray, ...]:
        """The lights; and the lowest and the highest of the eight around each, if all are there."""
        top, end = max(rows.start - 1, 0), min(rows.stop + 1, len(self.stored))
        edges = (int(top == rows.start), int(end == rows.stop)), (1, 1), (0, 0)
        lights = np.pad(self.lights(slice(top, end), shown), edges, "reflect")
        found = [lights[1:-1, 1:-1]]
        for pick in (np.minimum, np.maximum):
            beside = pick(lights[:, :-2], lights[:, 2:])
            three = pick(beside, lights[:, 1:-1])
            found.append(pick(pick(three[:-2], three[2:]), beside[1:-1]))
        return tuple(found)

    def spared(self, count: int, share: float = _HOT_PIXEL_SHARE) -> int:
        """How many of `count` values, at each end, may be a sensor's faults."""
        return int(count * share) + self.stored.shape[2] * (count >= _FEWEST_TO_SPARE)

    def ends(self, measured: np.ndarray, share: float = _HOT_PIXEL_SHARE) -> ValueRange:
        """The lowest and the highest of these, but for the spared ones."""
        at = [spared := self.spared(measured.size, share), measured.size - 1 - spared]
        low, high = (np.partition(measured, each)[each] for each in at)  # faster than both at once
        return float(low), float(high)


def display_range(low: float, high: float, is_uint16: bool) -> ValueRange:
    """The values to show as black and white, for data that runs from `low` to `high`."""
    if is_uint16 and high >= 1 << 14 and (high - low >= 1 << 12 or high == low):
        return 0.0, 65535.0
    if high > low:
        return low, high
    # One flat value has no range to stretch.
    return (0.0, 1.0) if 0 <= low <= 1 else (low - abs(low), low + abs(low))


def stretched_range(values: Values) -> ValueRange:
    """One image's lowest to its highest value, unless a few lie far from the rest."""
    if (measured := values.measured()).size == 0:
        return 0.0, 1.0
    lowest, highest = float(measured.min()), float(measured.max())
    low, high = values.ends(measured)
    reach = (high - low) / 2 or math.inf
    low, high = (
        lowest if lowest >= low - reach else low,
        highest if highest <= high + reach else high,
    )
    return display_range(low, high, measured.dtype == np.uint16)


def customary_range(values: Values) -> ValueRange | None:
    """That of an 8-bit picture which was divided by 255, or only given a wider type."""
    kind, is_colour = values.stored.dtype, values.stored.shape[2] == 3
    if (measured := values.measured(_SAMPLED_VALUES)).size == 0:
        return None
    # Converters multiply by 257. Zeros say nothing: they are most of a sparse image.
    if kind == np.uint16 and (measured % 257 > 0).sum() < _GLINT_SHARE * (measured > 0).sum():
        return 0.0, 65535.0
    if kind in (np.uint16, np.int16) and not is_colour:
        return None
    low, high = values.ends(measured, _GLINT_SHARE)
    if high <= LEVEL:  # a few thin strokes on black
        high = values.ends(measured)[1] or float(measured.max())
    if kind.kind == "f" and low >= -_OVERSHOOT and 1 / 256 <= high <= 1 + _OVERSHOOT:
        return CUSTOMS[0]
    is_whole = np.mean(measured % 1 == 0) > 1 - _GLINT_SHARE
    is_picture = is_whole or (is_colour and high > _DIMMEST_OF_255)
    # Cells fill less than a glint's share of an image, and have counts far beyond 255.
    is_within = low >= 0 and values.ends(measured)[1] <= 255 * (1 + _OVERSHOOT)
    return CUSTOMS[1] if is_picture and is_within else None


def tint(shown: np.ndarray, lights: np.ndarray, plain: ValueRange) -> None:
    """Move `shown` (rows, width, 3) nearer to a colour, the further its lights lie beyond `plain`.

    So the encoder sees what clipping would hide, and every other pixel stays as it is.
    """
    bands = lights.transpose(2, 0, 1)
    above, below = reduce(np.fmax, bands) - plain[1], plain[0] - reduce(np.fmin, bands)
    for excess, (near, far) in ((below, np.array(COLD)), (above, np.array(HOT))):
        beyond = np.unravel_index(np.flatnonzero(excess > 0), excess.shape)
        by = excess[beyond][:, None]
        colour = far + (near - far) / (1 + by / HALF_TURNED)
        shown[beyond] = np.rint(colour + (shown[beyond] - colour) / (1 + by / HALF_TINTED))


def is_blank(low: float, high: float) -> bool:
    """Whether these lights lose all contrast. A picture that is black or white itself has none."""
    return (high <= LEVEL or low >= 1 - LEVEL) and not (low == high and low in (0, 1))


def reason_to_skip(values: Values, shown: ValueRange, known: Known | None) -> str | None:
    """Without `known`, only an image that lies wholly outside the range has one."""
    black, white = shown
    span, remedy = white - black, "put it on the scale of the others, or give --value-range"
    sample = values.measured(_SAMPLED_VALUES).astype(np.float64)
    lights = (sample - black) / span
    if sample.size == 0 or is_blank(*values.ends(lights)):  # the sample may have missed a few stars
        if (every := values.measured()).size == 0:
            return "all its values are missing"
        low, high, ground = (np.append(values.ends(every), np.median(every)) - black) / span
        if known is None:
            is_known = high >= 0 and low <= 1
        else:
            is_divided = 0 < every.max() <= 1 and span > 255 and every.dtype.kind == "f"
            is_known = known.grounds[0] <= ground <= known.grounds[1] and not is_divided
        if is_blank(low, high) and not is_known:
            colour = "black" if high <= LEVEL else "white"
            return f"it is all {colour} in the range {black:g} to {white:g}; {remedy}"
    if known is None:
        return None
    unknown = (lights < known.limits[0]) | (lights > known.limits[1])
    if (unknown & ~np.isin(sample, SATURATED)).sum() <= _MOST_UNKNOWN * sample.size:
        return None
    return (
        f"{unknown.mean():.0%} of its values lie far outside the range {black:g} to {white:g}, "
        f"where no example's do; {remedy}, or label it in a new fit"
    )


def without_lone_pixels(values: Values, shown: ValueRange, with_ends: bool) -> Values:
    """A lone pixel that is missing, or far outside the range, becomes like its neighbours.

    `with_ends`, so does one that is stuck at black or white.
    """
    mended, edge = values.stored, LEVEL / 2 * with_ends
    for rows in values.strips():
        lights, low, high = values.neighbours(rows, shown)
        is_alike = (lights >= low - _LONE_JUMP) & (lights <= high + _LONE_JUMP)
        is_inside = (lights >= edge) & (lights <= 1 - edge)
        if (lone := ~(is_alike | is_inside | np.isnan(low))).any():
            mended = mended.copy() if mended is values.stored else mended
            between = (low[lone] + high[lone]).astype(np.float64) / 2
            mended[rows][lone] = shown[0] + between * (shown[1] - shown[0])
    return replace(values, stored=mended)


def extremes_by_cell(values: Values, shown: ValueRange, grid: tuple[int, int]) -> np.ndarray:
    """(2, rows, columns): the lowest and the highest light that two pixels side by side reach."""
    height, width, _ = values.stored.shape
    tops, lefts = np.arange(grid[0] + 1) * height // grid[0], np.arange(grid[1]) * width // grid[1]
    found = np.empty((2, *grid), np.float32)
    for row, (top, end) in enumerate(itertools.pairwise(tops)):
        lights = np.clip(*values.neighbours(slice(top, max(end, top + 1)), shown))
        for side, pick in enumerate((np.fmin, np.fmax)):
            found[side, row] = pick.reduceat(pick.reduce(pick.reduce(lights, 0), 1), lefts)
    return found
