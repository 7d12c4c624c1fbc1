"""Whether a band that is marked as opacity is that, or a measurement such as near infrared."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from twinlens.data.images.decoded import Decoded, Samples

Alpha = Literal["auto", "opacity", "data"]
"""auto judges each image alone."""

# Their writers mark any fourth band as alpha. In other formats it is alpha by the standard.
_DOUBTFUL_FORMATS = ("TIFF", "JPEG 2000", "array")
_LEAST_OPAQUE = 0.05  # of the pixels that show at all
_LEAST_MEASURED = 0.5  # of the pixels; a band that is mostly zero cuts something out
_MOST_PIXELS = 1 << 20
_ROUNDING = 1.5 / 255


def is_opacity(decoded: Decoded, bands: tuple[int, ...] | None, alpha: Alpha) -> bool:
    """Choosing bands switches the blending off, except in a model that was made with it."""
    if alpha == "opacity":
        return True
    if bands is not None:
        return False
    if (share := opaque_share(decoded)) is None:
        return True
    return alpha == "auto" and share >= _LEAST_OPAQUE


def of_set(shares: Sequence[float], bands: tuple[int, ...] | None) -> Alpha:
    """From the `opaque_share` of the images that have one."""
    if bands is not None or not shares:
        return "auto"
    return "opacity" if np.median(shares) >= _LEAST_OPAQUE else "data"


def opaque_share(decoded: Decoded) -> float | None:
    """Of the pixels that show at all, those that are fully opaque. None if there is no doubt."""
    band = alpha_band(decoded) if decoded.format in _DOUBTFUL_FORMATS else None
    if band is None or getattr(decoded.content, "premultiplied", False):
        return None
    some = band[:: band.size // _MOST_PIXELS + 1] / opaque_value(band)
    is_cut_out = (some > 0).mean() < _LEAST_MEASURED
    return 1.0 if is_cut_out or _is_fade(some) else float((some[some > 0] == 1).mean())


def is_translucent(decoded: Decoded) -> bool:
    band = alpha_band(decoded)
    return band is not None and band.min() < opaque_value(band)


def opaque_value(band: np.ndarray) -> float:
    return 1 if band.dtype.kind == "f" else np.iinfo(band.dtype).max


def _is_fade(rows: np.ndarray) -> bool:
    """From clear to opaque, and too smooth to have been measured."""
    bends = np.abs(np.diff(rows, n=2, axis=1))
    return rows.min() == 0 and rows.max() == 1 and (bends > _ROUNDING).sum() <= bends.size / 10


def alpha_band(decoded: Decoded) -> np.ndarray | None:
    content = decoded.content
    if isinstance(content, Samples):
        return content.values[..., -1] if content.has_alpha else None
    return np.asarray(content.getchannel("A")) if content.mode in ("RGBA", "LA") else None
