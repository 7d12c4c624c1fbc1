"""Masks of photographs that EXIF turns: some programs show them turned, and others as stored."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from PIL import Image
from scipy import ndimage

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.decoders import UnreadableImage
from twinlens.data.images.reading import decode_source, named_errors
from twinlens.data.images.rendering import render, upright
from twinlens.data.marks.marks import UNMARKED, Marks

_SIDE = 192
_CLEARLY = 0.25  # of `_fit`


def turned_with_images(
    marks: Sequence[Marks], images: Sequence[ImageRef], reading: ReadingSettings
) -> tuple[list[Marks], list[str]]:
    """A mask's size may tell which way it lies; else its fit to the picture, or the others'."""
    leads: dict[int, tuple[float, int]] = {}  # of the turned mask, over the mask as it is
    for at, (own, image) in enumerate(zip(marks, images, strict=True)):
        with suppress(UnreadableImage), named_errors(image):
            decoded = decode_source(image, reading.max_pixels, lambda *size: min(size) / _SIDE)
            if (
                decoded.orientation == 1
                or (mask := Image.fromarray(own.numbers())).size != decoded.size
            ):
                continue
            turned, lead = upright(mask, decoded.orientation), 1.0
            if turned.size == mask.size:
                shown = render(decoded, None, None).resize((_SIDE, _SIDE), Image.Resampling.BOX)
                lead = _fit(turned, shown) - _fit(mask, shown)
            leads[at] = lead, decoded.orientation
    usual, found, notices = sum(lead for lead, _ in leads.values()), list(marks), {}
    for at, (lead, orientation) in leads.items():
        lead = lead if abs(lead) > _CLEARLY else usual
        if lead > _CLEARLY:
            turned = upright(Image.fromarray(marks[at].numbers()), orientation)
            found[at] = Marks.of(marks[at].legend, np.asarray(turned))
            notices["turned"] = (
                f"Masks such as that of {images[at].name} fit the pixels as they are stored, and "
                "are turned with them by the image's EXIF orientation."
            )
        elif lead > -_CLEARLY:
            notices["unclear"] = (
                f"EXIF turns {images[at].name}, and its mask fits either way. It is taken as "
                "drawn on what a viewer shows: check that in the report."
            )
    return found, [*notices.values()]


def _fit(mask: Image.Image, shown: Image.Image) -> float:
    """The share of colour and texture that the classes explain, plus their edges' log contrast."""
    numbers = np.asarray(mask.resize(shown.size, Image.Resampling.NEAREST))
    colours = np.asarray(shown, float)
    slopes = ndimage.gaussian_gradient_magnitude(colours.mean(axis=2), 1)
    if not (marked := numbers != UNMARKED).any():
        return 0.0
    kinds, features = numbers[marked], np.dstack([colours, slopes])[marked]
    within = sum(features[kinds == k].var(axis=0) * np.mean(kinds == k) for k in np.unique(kinds))
    highest = ndimage.maximum_filter(numbers, 2)
    edges = (ndimage.minimum_filter(numbers, 2) != highest) & (highest != UNMARKED)
    contrast = np.log(slopes[edges].mean() + 0.1) if edges.sum() > 10 else 0
    return float(1 - np.mean((within + 1e-6) / (features.var(axis=0) + 1e-6)) + contrast)
