"""Stored pixels to the 8-bit RGB that a viewer shows: bands, range, transparency and turn."""

from dataclasses import replace
from typing import Literal

import numpy as np
from PIL import Image

from twinlens.data.images import ranges
from twinlens.data.images.decoders import BandsNeeded, Decoded, Samples
from twinlens.data.images.ranges import ValueRange, Values

Alpha = Literal["auto", "opacity", "data"]
"""auto judges each image alone."""

# Their writers mark any fourth band as alpha. In other formats it is alpha by the standard.
_DOUBTFUL_FORMATS = ("TIFF", "JPEG 2000", "array")
LEAST_OPAQUE = 0.05  # of the pixels that show at all
_LEAST_MEASURED = 0.5  # of the pixels; a band that is mostly zero cuts something out
_MOST_PIXELS = 1 << 20
_ROUNDING = 1.5 / 255
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def render(
    decoded: Decoded,
    bands: tuple[int, ...] | None,
    value_range: ValueRange | None,
    alpha: Alpha = "auto",
) -> Image.Image:
    """May return the decoder's own image, so do not draw on the result."""
    if values := deep_values(decoded, bands, alpha):
        return render_values(decoded, values, value_range or ranges.stretched_range(values))
    content, blends = decoded.content, _is_opacity(decoded, bands, alpha)
    if isinstance(content, Image.Image) and content.mode in ("RGBA", "LA") and not blends:
        content = Samples(np.asarray(content), has_alpha=True)
    if isinstance(content, Samples):
        samples = content if blends else unblended(content, bands)
    elif bands is not None and content.mode not in ("1", "L", "LA"):
        stored = np.asarray(content if content.mode == "RGBA" else _over_white(content))
        samples = Samples(stored, stored.shape[2] == 4)
    else:
        return upright(_over_white(content), decoded.orientation)
    stored, opacity = chosen_values(samples, bands)
    return render_values(decoded, Values(stored, None, opacity), (0, 255))


def deep_values(decoded: Decoded, bands: tuple[int, ...] | None, alpha: Alpha) -> Values | None:
    """What `render` shows of a 16-bit or float image."""
    samples = decoded.content
    if not isinstance(samples, Samples) or samples.values.dtype == np.uint8:
        return None
    shown = samples if _is_opacity(decoded, bands, alpha) else unblended(samples, bands)
    values, opacity = chosen_values(shown, bands)
    return Values(values, samples.no_data, opacity)


def render_values(
    decoded: Decoded, values: Values, value_range: ValueRange, plain: ValueRange | None = None
) -> Image.Image:
    """Lights beyond `plain` are tinted. Without it, they are only clipped."""
    white_is_zero = isinstance(decoded.content, Samples) and decoded.content.white_is_zero
    premultiplied = isinstance(decoded.content, Samples) and decoded.content.premultiplied
    (height, width, count), alpha = values.stored.shape, values.opacity
    shown = np.zeros((height, width, 3), np.uint8)

    def fill(rows: slice, levels: np.ndarray) -> None:
        """Two bands are red and green. NumPy is far slower if it spreads grey itself."""
        for first in range(3 if count == 1 else 1):
            shown[rows, :, first : first + count] = levels

    if values.stored.dtype == np.uint8 and alpha is None and not white_is_zero:
        fill(slice(None), values.stored)
        return upright(Image.fromarray(shown), decoded.orientation)
    for rows in values.strips():
        lights = values.lights(rows, value_range)
        light = np.fmax(np.minimum(1 - lights if white_is_zero else lights, 1), 0)
        if alpha is not None:
            opacity = alpha[rows, :, None].astype(light.dtype) / _opaque_value(alpha)
            light = np.fmin(light * (1 if premultiplied else opacity) + 1 - opacity, 1)
        fill(rows, np.rint(light * 255).astype(np.uint8))
        if plain:
            ranges.tint(shown[rows], lights, plain)
    return upright(Image.fromarray(shown), decoded.orientation)


def upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation > 1 else image


def stored_bands(decoded: Decoded) -> np.ndarray:
    """(height, width, bands), upright, with the values that the file holds."""
    if isinstance(content := decoded.content, Samples):
        values = content.values
    else:
        is_plain = content.mode in ("L", "LA", "RGB", "RGBA")
        values = np.atleast_3d(np.asarray(content if is_plain else content.convert("RGB")))
    turn = decoded.orientation
    values = values.transpose(1, 0, 2) if turn > 4 else values
    return values[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]


def unblended(samples: Samples, bands: tuple[int, ...] | None) -> Samples:
    """With the alpha band as data. 8-bit colour is still shown as colour."""
    values = samples.values
    if samples.has_alpha and values.shape[2] not in (bands or ()):
        is_shown = bands is not None or values.dtype == np.uint8 or values.shape[2] == 2
        values = values[..., :-1] if is_shown else values
    return replace(samples, values=values, has_alpha=False)


def band_count(decoded: Decoded) -> int:
    """How many bands there are, without alpha."""
    content = decoded.content
    if isinstance(content, Samples):
        return content.values.shape[2] - content.has_alpha
    return 1 if content.mode in ("1", "L", "LA") else 3


def chosen_values(
    samples: Samples, bands: tuple[int, ...] | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """One to three bands (height, width, n), and the alpha band unless it is among them."""
    values, total = samples.values, samples.values.shape[2]
    count = total - samples.has_alpha
    alpha = values[..., -1] if samples.has_alpha else None
    if bands is None and count > 3:
        example = "4,3,2 if it is from Sentinel-2" if count in (12, 13) else "1,2,3"
        raise BandsNeeded(
            f"it has {count} bands, and three can be shown; choose those for red, green and blue, "
            f"counting from 1, as in --bands {example}"
        )
    if bands is None or total == 1:
        return values[..., :count], alpha
    if max(bands) > total:
        raise BandsNeeded(f"--bands asks for band {max(bands)}, and it has {count}, counted from 1")
    return values[..., [band - 1 for band in bands]], None if total in bands else alpha


def _over_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    if image.mode == "La":
        image = image.convert("LA")
    image = image.convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(image, mask=image)
    return white


def _is_opacity(decoded: Decoded, bands: tuple[int, ...] | None, alpha: Alpha) -> bool:
    """Whether a band that is marked as opacity is that, or a measurement such as near infrared.

    Choosing bands switches the blending off, except in a model that was made with it.
    """
    if alpha == "opacity":
        return True
    if bands is not None:
        return False
    if (share := opaque_share(decoded)) is None:
        return True
    return alpha == "auto" and share >= LEAST_OPAQUE


def opaque_share(decoded: Decoded) -> float | None:
    """Of the pixels that show at all, those that are fully opaque. None if there is no doubt."""
    band = _alpha_band(decoded) if decoded.format in _DOUBTFUL_FORMATS else None
    if band is None or getattr(decoded.content, "premultiplied", False):
        return None
    some = band[:: band.size // _MOST_PIXELS + 1] / _opaque_value(band)
    is_cut_out = (some > 0).mean() < _LEAST_MEASURED
    return 1.0 if is_cut_out or _is_fade(some) else float((some[some > 0] == 1).mean())


def is_translucent(decoded: Decoded) -> bool:
    band = _alpha_band(decoded)
    return band is not None and band.min() < _opaque_value(band)


def _opaque_value(band: np.ndarray) -> float:
    return 1 if band.dtype.kind == "f" else np.iinfo(band.dtype).max


def _is_fade(rows: np.ndarray) -> bool:
    """From clear to opaque, and too smooth to have been measured."""
    bends = np.abs(np.diff(rows, n=2, axis=1))
    return rows.min() == 0 and rows.max() == 1 and (bends > _ROUNDING).sum() <= bends.size / 10


def _alpha_band(decoded: Decoded) -> np.ndarray | None:
    content = decoded.content
    if isinstance(content, Samples):
        return content.values[..., -1] if content.has_alpha else None
    return np.asarray(content.getchannel("A")) if content.mode in ("RGBA", "LA") else None
