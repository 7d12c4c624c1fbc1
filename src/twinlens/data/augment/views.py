"""Views and masks for a whole batch at once, made on the device from uint8 pixels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from twinlens.core.settings.views import View
from twinlens.data.augment import colour
from twinlens.data.augment.draws import Draws, draw, uniform_per_view
from twinlens.data.augment.geometry import resized_crops
from twinlens.data.augment.sampling import Randomness
from twinlens.data.augment.transfer import to_device
from twinlens.data.cache.stores import sizes_of
from twinlens.errors import InputError

_LONG = 1.6  # times the typical short side
_MOST_PIXELS = 1 << 25  # of one pile, which is 400 MB as floats


class Pile(NamedTuple):
    """Some of a batch's whole images, so that one panorama does not pad all the others."""

    positions: np.ndarray  # in the batch
    pixels: Tensor  # (n, H, W, 3) uint8


def of_like_shape(images: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The positions of each pile's images."""
    sizes = sizes_of(images)
    short = np.median(sizes.min(axis=1))
    kinds = np.digitize(sizes, [short, _LONG * short], right=True) @ [3, 1]
    piles = []
    for kind in np.unique(kinds):
        alike = np.flatnonzero(kinds == kind)
        most = max(_MOST_PIXELS // sizes[alike].max(axis=0).prod(), 1)
        piles += np.array_split(alike, -(-len(alike) // most))
    return piles


def make_views(
    pixels: Tensor, view: View, randomness: Randomness, sizes: np.ndarray | None = None
) -> Tensor:
    """(B, H, W, 3) uint8 → (count·B, 3, size, size) float32 from 0 to 1.

    For images padded below and to the right, `sizes` holds their own (height, width).
    """
    if sizes is None:
        sizes = np.tile(pixels.shape[1:3], (len(pixels), 1))
    return render(pixels, view, draw(view, randomness, np.asarray(sizes)))


def render(pixels: Tensor, view: View, draws: Draws) -> Tensor:
    return _recoloured(resized_crops(pixels, view, draws), view, draws)


def render_piles(piles: Sequence[Pile], view: View, draws: Draws) -> Tensor:
    """As if the piles were one array."""
    if len(piles) == 1:
        return render(piles[0].pixels, view, draws)
    count, device = len(draws.boxes), piles[0].pixels.device
    images = torch.empty(count, 3, view.size, view.size, device=device)
    for positions, pixels in piles:
        rows = (np.arange(0, count, count // view.count)[:, None] + positions).ravel()
        images[to_device(rows, device)] = resized_crops(pixels, view, draws.take(rows))
    return _recoloured(images, view, draws)


def _recoloured(images: Tensor, view: View, draws: Draws) -> Tensor:
    def change(chosen: np.ndarray, how: Callable[[Tensor], Tensor]) -> None:
        if chosen.all():
            images.copy_(how(images))
        elif chosen.any():
            rows = to_device(np.flatnonzero(chosen), images.device)
            images[rows] = how(images.index_select(0, rows))

    amounts, order = draws.jitter[draws.jittered], draws.jitter_order[draws.jittered]
    sigmas = draws.blur_sigma[draws.blurred]
    if view.grey_first:
        change(draws.grey, colour.luma)
    change(
        draws.jittered, lambda some: colour.jitter(some, amounts, order, view.additive_brightness)
    )
    if not view.grey_first:
        change(draws.grey, colour.luma)
    change(draws.blurred, lambda some: colour.blur(some, sigmas, view.blur_sigma[1]))
    change(draws.solarised, colour.solarise)
    return images


def make_keep(
    view: View, patch_size: int | None, randomness: Randomness, device: torch.device
) -> Tensor | None:
    """(count·B, kept): the patches that each view's own mask leaves, in rising order."""
    if not view.mask_ratio:
        return None
    if patch_size is None:
        raise InputError(
            "Masking drops patches, and this encoder has none. "
            "Choose a vision transformer with --encoder, or set the mask ratio to 0."
        )
    patches = (view.size // patch_size) ** 2
    kept = max(int(patches * (1 - view.mask_ratio)), 1)
    order = uniform_per_view(randomness.fork(1), view.count, patches).argsort(axis=1)
    return to_device(np.sort(order[:, :kept], axis=1), device)
