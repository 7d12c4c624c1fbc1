"""One range of values for a set of 16-bit or float images, from percentiles."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from twinlens.data.images import rendering
from twinlens.data.images.decoded import Decoded, Samples
from twinlens.data.images.rendering import ValueRange

_CLIPPED = 0.01  # of the set's values, at each end
_HOT_PIXEL_SHARE = 1e-4
_MOST_VALUES, _POINTS = 1 << 20, 1001
# An image does not count if it reaches this many times as far as nine in ten do.
_FAR, _USUAL = 3.0, 0.9
_SATURATED = (32767, 65535)  # what sensors write for it, and tiling for the fill
_WITH_PEAKS = 0.5  # of the images, whose extremes must still fit the range


@dataclass(frozen=True)
class Quantiles:
    """One image's measurements."""

    quantiles: np.ndarray  # evenly spaced, from the darkest to the brightest but for hot pixels
    is_uint16: bool

    @classmethod
    def of(cls, decoded: Decoded, bands: tuple[int, ...] | None) -> "Quantiles | None":
        samples = decoded.content
        if not isinstance(samples, Samples) or samples.values.dtype == np.uint8:
            return None
        shown = rendering.unblended(samples, bands or tuple(range(1, samples.values.shape[2])))
        values = rendering.chosen_values(shown, bands)[0]
        step = int(np.sqrt(values.size / _MOST_VALUES)) + 1
        values = values[::step, ::step]
        measured = np.sort(values[rendering.valid_values(values, samples.no_data)])
        unsaturated = measured[~np.isin(measured, _SATURATED)]
        if unsaturated.size and unsaturated[0] < unsaturated[-1]:  # else it is a mask
            measured = unsaturated
        if measured.size == 0:
            return None
        spared = int(measured.size * _HOT_PIXEL_SHARE) + (measured.size >= 1000)
        at = np.linspace(spared, measured.size - 1 - spared, _POINTS).round().astype(np.int64)
        return cls(measured[at].astype(np.float64), values.dtype == np.uint16)


def common_range(spreads: Sequence[Quantiles]) -> ValueRange:
    """From the 1st to the 99th percentile, without the few images that are far out."""
    quantiles = np.array([each.quantiles for each in spreads])  # (images, points)
    edge = round(_CLIPPED * (_POINTS - 1))
    lows, highs = quantiles[:, edge], quantiles[:, -1 - edge]
    usual_low = np.quantile(lows, 1 - _USUAL, method="higher")
    usual_high = np.quantile(highs, _USUAL, method="lower")
    reach = (_FAR - 1) * (usual_high - usual_low) or np.inf
    quantiles = quantiles[(lows >= usual_low - reach) & (highs <= usual_high + reach)]
    low, high = np.quantile(quantiles, [_CLIPPED, 1 - _CLIPPED])
    # Stars and stained spots fill less than 1% of an image, and are all that it is about.
    low = min(low, np.quantile(quantiles[:, 0], _WITH_PEAKS, method="higher"))
    high = max(high, np.quantile(quantiles[:, -1], 1 - _WITH_PEAKS, method="lower"))
    if low == high:
        low, high = quantiles.min(), quantiles.max()
    is_uint16 = all(each.is_uint16 for each in spreads)
    # Only pictures that fill 16 bits are shown as they are: a scene from 7,000 to 20,000 is not.
    fills = is_uint16 and (high - low >= 1 << 15 or high == low)
    return rendering.display_range(float(low), float(high), fills)


def share_outside(spreads: Sequence[Quantiles], value_range: ValueRange) -> float:
    quantiles = np.array([each.quantiles for each in spreads])
    return float(((quantiles < value_range[0]) | (quantiles > value_range[1])).mean())


def misses(spread: Quantiles, value_range: ValueRange) -> bool:
    """Whether a picture is lost, as all black or all white."""
    low, high = spread.quantiles[[0, -1]]
    black, white = value_range
    level = (white - black) / 255
    return bool(low < high and (high <= black + level or low >= white - level))
