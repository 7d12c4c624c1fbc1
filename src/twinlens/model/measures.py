"""Plain measures of the pixels that an encoder sees, which show a new lamp, lens or camera."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Measure(NamedTuple):
    lower: str  # what images are when it falls; empty if that is no change
    higher: str
    # On a steady line a change that nobody can see, or a flaw, would count without these.
    least_spread: float  # for a batch
    least_odd: float  # the difference from which one image is odd


# Logarithms or shares, so 0.06 is 6%.
MEASURES = (
    Measure("smaller", "larger", 0.2, 0.3),
    Measure("darker", "brighter", 0.11, 0.3),
    Measure("bluer", "redder", 0.06, 0.18),
    Measure("more purple", "greener", 0.03, 0.12),
    Measure("greyer", "more colourful", 0.06, 0.18),
    Measure("blurrier", "", 0.4, 0.6),  # a scratch adds edges
    Measure("", "noisier or sharper", 0.35, 1.0),  # all over, which a scratch does not make it
    Measure("less overexposed", "more overexposed", 0.04, 0.16),
)
_BLACK = 0.02  # added to each colour, or the noise in a dark image would decide its ratios
_FLAT = 0.002  # the detail that rounding to bytes makes
_WHITE = 0.98


def measures_of(images: Tensor, areas: Tensor) -> Tensor:
    """(n, measures) from images (n, 3, h, w) in [0, 1], and the pixels that each had before it was
    resized: NaN where that says nothing."""
    colours, light = images.mean(dim=(2, 3)) + _BLACK, images.mean(dim=1)
    (red, green, blue), brightness = colours.log().unbind(dim=1), colours.mean(dim=1)
    # Second differences over two pixels, since an enlarged image has no finer detail to lose.
    rims = light[:, 4:, 2:-2] + light[:, :-4, 2:-2], light[:, 2:-2, 4:] + light[:, 2:-2, :-4]
    down, across = ((each - 2 * light[:, 2:-2, 2:-2]).abs() for each in rims)
    detail = down + across + _FLAT
    measures = (
        areas.log() / 2,
        brightness.log(),
        red - blue,
        green - (red + blue) / 2,
        (images - light[:, None]).abs().mean(dim=(1, 2, 3)) * 3 / brightness,
        (detail.mean(dim=(1, 2)) / brightness).log(),
        detail.log().mean(dim=(1, 2)) - brightness.log(),
        (light > _WHITE).float().mean(dim=(1, 2)),
    )
    return torch.stack(measures, dim=1)


def measures_of_bytes(pixels: np.ndarray, areas: Sequence[int] | float = np.nan) -> np.ndarray:
    """The same from (n, h, w, 3) uint8."""
    images = torch.from_numpy(pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C"))
    return measures_of(images.div_(255), torch.tensor(areas).float().expand(len(pixels))).numpy()
