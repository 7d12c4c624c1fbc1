"""From the spread of each 16-bit or float image's values to one range for the set."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from twinlens.data.images import ranges, rendering
from twinlens.data.images.decoders import Decoded, Samples
from twinlens.data.images.ranges import Known, ValueRange, Values

_CLIPPED = 0.01  # of the set's values, at each end
_MOST_VALUES, _POINTS = 1 << 20, 1001
_EDGE = round(_CLIPPED * (_POINTS - 1))
# An image does not count if it reaches this many times as far as nine in ten do.
_FAR, _USUAL = 3.0, 0.9
_SCATTER = 4.5  # median deviations of the images' extremes, which are three of a Gaussian's
_ROOM = 0.5  # of the span of the known values, on each side of them
_WITH_PEAKS = 0.5  # of the images, whose extremes must still fit the range


@dataclass(frozen=True)
class Spread:
    """One 16-bit or float image's measurements."""

    quantiles: np.ndarray  # evenly spaced, from the darkest to the brightest but for hot pixels
    dtype: np.dtype

    @classmethod
    def of(cls, decoded: Decoded, bands: tuple[int, ...] | None) -> "Spread | None":
        samples = decoded.content
        if not isinstance(samples, Samples) or samples.values.dtype == np.uint8:
            return None
        shown = rendering.unblended(samples, bands or tuple(range(1, samples.values.shape[2])))
        values = Values(rendering.chosen_values(shown, bands)[0], samples.no_data)
        measured = np.sort(values.measured(_MOST_VALUES))
        unsaturated = measured[~np.isin(measured, ranges.SATURATED)]
        if unsaturated.size and unsaturated[0] < unsaturated[-1]:  # else it is a mask
            measured = unsaturated
        if measured.size == 0:
            return None
        spared = values.spared(measured.size)
        at = np.linspace(spared, measured.size - 1 - spared, _POINTS).round().astype(np.int64)
        return cls(measured[at].astype(np.float64), measured.dtype)

    def lights(self, shown: ValueRange) -> np.ndarray:
        return (self.quantiles - shown[0]) / (shown[1] - shown[0])


def common_range(spreads: Sequence[Spread]) -> ValueRange:
    """From the 1st to the 99th percentile, without the few images that are far out."""
    quantiles = np.array([each.quantiles for each in spreads])  # (images, points)
    lows, highs = quantiles[:, _EDGE], quantiles[:, -1 - _EDGE]
    usual_low = np.quantile(lows, 1 - _USUAL, method="higher")
    usual_high = np.quantile(highs, _USUAL, method="lower")
    reach = (_FAR - 1) * (usual_high - usual_low) or np.inf
    is_near = (lows >= usual_low - reach) & (highs <= usual_high + reach)
    # Such as an empty frame or a file on another scale: flat, and apart from the middle image.
    middle_low, middle_high = np.median(lows), np.median(highs)
    level = (middle_high - middle_low) / 255
    is_stray = (np.ptp(quantiles, axis=1) < level) & ((highs < middle_low) | (lows > middle_high))
    is_stray &= is_stray.sum() <= (1 - _USUAL) * len(spreads) + 1
    quantiles = quantiles[is_near & ~is_stray]
    low, high = np.quantile(quantiles, [_CLIPPED, 1 - _CLIPPED])
    low, high = _with_peaks(low, high, quantiles)
    if low == high:
        low, high = quantiles.min(), quantiles.max()
    is_uint16 = np.mean([each.dtype == np.uint16 for each in spreads]).item() > 0.5
    # Only pictures that fill 16 bits are shown as they are: a scene from 7,000 to 20,000 is not.
    fills = is_uint16 and (high - low >= 1 << 15 or high == low)
    return ranges.display_range(float(low), float(high), fills)


def _with_peaks(low: float, high: float, quantiles: np.ndarray) -> ValueRange:
    """Stars and stained spots fill less than 1% of an image, and are all that it is about."""
    darkest = np.quantile(quantiles[:, 0], _WITH_PEAKS, method="higher")
    brightest = np.quantile(quantiles[:, -1], 1 - _WITH_PEAKS, method="lower")
    return float(min(low, darkest)), float(max(high, brightest))


def known_values(shown: ValueRange, spreads: list[Spread], taught: list[Spread]) -> Known:
    """An example vouches for its own values, and any other image for those that a second shares.

    So a plate's controls and a country's mountains are known, and a stray file is not.
    """
    are_floats = np.mean([each.dtype.kind == "f" for each in spreads]) > 0.5

    def alike(some: list[Spread]) -> list[np.ndarray]:
        return [each.lights(shown) for each in some if (each.dtype.kind == "f") == are_floats]

    lights = np.array(alike(spreads))  # (images, points)
    black, white = _with_peaks(0.0, 1.0, lights)
    # As far as ordinary images' extremes scatter. Tinting every bright roof costs accuracy.
    ends = lights[:, [0, -1]]
    middle = np.median(ends, axis=0)
    down, up = _SCATTER * np.median(np.abs(ends - middle), axis=0)
    plain = float(min(black, middle[0] - down)), float(max(white, middle[1] + up))

    # Saturated tiles and empty frames come in numbers, so the flat ones vouch for nothing.
    examples = alike(taught)
    vouching = np.vstack([lights[np.ptp(lights, axis=1) > 0], *examples, *examples])
    low = sorted([black, black, *vouching[:, _EDGE]])[1]
    high = sorted([white, white, *vouching[:, -1 - _EDGE]])[-2]
    room = _ROOM * (high - low)
    limits = float(low - room), float(high + room)

    medians = np.vstack([lights, *examples])[:, _POINTS // 2]
    grounds = medians[(medians >= limits[0]) & (medians <= limits[1])]
    lowest, highest = grounds.min(initial=1) - ranges.LEVEL, grounds.max(initial=0)
    # White ones are told apart by their tint. Black ones are all alike, so they get no room.
    highest = limits[1] if highest >= 1 - ranges.LEVEL else highest + ranges.LEVEL
    return Known(plain, limits, (float(lowest), float(highest)))
