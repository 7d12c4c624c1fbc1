"""Views and masks for a whole batch at once, made on the device from uint8 pixels."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from twinlens.core.settings.views import View
from twinlens.core.system.hardware import to_device
from twinlens.data.augment.sampling import (
    BRIGHTNESS,
    CONTRAST,
    HUE,
    SATURATION,
    Draws,
    Randomness,
    draw,
    uniform_per_view,
)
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


def make_views(pixels: Tensor, view: View, randomness: Randomness) -> Tensor:
    """(B, H, W, 3) uint8 → (count·B, 3, size, size) float32 from 0 to 1."""
    sizes = np.tile(pixels.shape[1:3], (len(pixels), 1))
    return render(pixels, view, draw(view, randomness, sizes))


def render(pixels: Tensor, view: View, draws: Draws) -> Tensor:
    """The images may be padded below and to the right, if the draws are for their own sizes."""
    return _recoloured(_resized_crops(pixels, view, draws), view, draws)


def render_piles(piles: Sequence[Pile], view: View, draws: Draws) -> Tensor:
    """As if the piles were one array."""
    if len(piles) == 1:
        return render(piles[0].pixels, view, draws)
    count, device = len(draws.boxes), piles[0].pixels.device
    images = torch.empty(count, 3, view.size, view.size, device=device)
    for positions, pixels in piles:
        rows = (np.arange(0, count, count // view.count)[:, None] + positions).ravel()
        images[to_device(rows, device)] = _resized_crops(pixels, view, draws.take(rows))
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
        change(draws.grey, _luma)
    change(draws.jittered, lambda some: _jitter(some, amounts, order, view.additive_brightness))
    if not view.grey_first:
        change(draws.grey, _luma)
    change(draws.blurred, lambda some: _blur(some, sigmas, view.blur_sigma[1]))
    change(draws.solarised, _solarise)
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


def _resized_crops(pixels: Tensor, view: View, draws: Draws) -> Tensor:
    """(B, H, W, 3) uint8 → (count·B, 3, size, size) float32 from 0 to 1."""
    # Any flips and turns amount to reading each axis forwards or backwards, then a transposition.
    upside_down = draws.vertical_flip ^ (draws.turns >= 2)
    mirrored = draws.flip ^ ((draws.turns == 1) | (draws.turns == 2))
    top, left, height, width = draws.boxes.T
    rows = _Axis(top, height, upside_down, view, pixels.device)
    columns = _Axis(left, width, mirrored, view, pixels.device)

    resample = _filter if view.antialias else _sample
    images = resample(pixels, rows, columns, view).div_(255).clamp_(0, 1)
    transposed = np.flatnonzero(draws.turns % 2)
    if len(transposed):
        chosen = to_device(transposed, pixels.device)
        images[chosen] = images[chosen].transpose(2, 3)
    return images


class _Axis:
    """Where the output's pixels lie along one axis of the source. Shapes are (count, B, ·)."""

    def __init__(
        self,
        start: np.ndarray,
        length: np.ndarray,
        backwards: np.ndarray,
        view: View,
        device: torch.device,
    ) -> None:
        table = np.stack([start, length, backwards]).astype(np.float32)
        first, extent, reverse = to_device(table, device).view(3, view.count, -1, 1)
        share = (torch.arange(view.size, device=device) + 0.5) / view.size
        self.first, self.last = first, first + extent - 1
        self.centres = first + (share - reverse).abs() * extent - 0.5
        self.shrinkage = (extent / view.size).clamp(min=1)

    def weights(self, number: int, source_length: int, interpolation: str) -> Tensor:
        """(B, size, source_length): Pillow's filter for view `number`, cut at the crop's edges."""
        source = torch.arange(source_length, device=self.centres.device)
        distance = (source - self.centres[number, ..., None]).abs_()
        distance /= self.shrinkage[number, ..., None]
        if interpolation == "bilinear":
            weights = distance.neg_().add_(1).clamp_(min=0)
        else:  # Keys' cubic with a = −0.5
            near = (1.5 * distance - 2.5) * distance.square() + 1
            far = -0.5 * (distance - 1) * (distance - 2).clamp_(max=0).square_()
            weights = torch.where(distance < 1, near, far)
        weights *= ((source >= self.first[number]) & (source <= self.last[number]))[:, None]
        return weights.div_(weights.sum(dim=2, keepdim=True))

    def grid(self, source_length: int) -> Tensor:
        """(B, count, size) in `grid_sample`'s coordinates."""
        inside = self.centres.clamp(self.first, self.last)
        return ((2 * inside + 1) / source_length - 1).transpose(0, 1)


def _filter(pixels: Tensor, rows: _Axis, columns: _Axis, view: View) -> Tensor:
    """An antialiased resize is linear and separable: one matrix product for each axis."""
    batch, height, width, _ = pixels.shape
    source = pixels.permute(0, 1, 3, 2).to(torch.float32, memory_format=torch.contiguous_format)
    images = source.new_empty(view.count, batch, 3, view.size, view.size)
    for number in range(view.count):
        strips = rows.weights(number, height, view.interpolation) @ source.flatten(2)
        crops = (
            strips.view(batch, -1, width) @ columns.weights(number, width, view.interpolation).mT
        )
        images[number] = crops.view(batch, view.size, 3, view.size).transpose(1, 2)
    return images.flatten(0, 1)


def _sample(pixels: Tensor, rows: _Axis, columns: _Axis, view: View) -> Tensor:
    """One `grid_sample` call, with an image's views laid one below the other."""
    _, height, width, _ = pixels.shape
    across, down = columns.grid(width)[:, :, None, :], rows.grid(height)[:, :, :, None]
    grid = torch.stack(torch.broadcast_tensors(across, down), dim=-1).flatten(1, 2)
    source = pixels.permute(0, 3, 1, 2).float()
    # Only the bicubic filter reaches past the edge, and MPS has no border padding.
    padding = "border" if view.interpolation == "bicubic" else "zeros"
    stacked = functional.grid_sample(source, grid, view.interpolation, padding, align_corners=False)
    by_view = stacked.unflatten(2, (view.count, view.size)).permute(2, 0, 1, 3, 4)
    return by_view.flatten(0, 1).contiguous()


def _luma(images: Tensor) -> Tensor:
    """(n, 3, h, w) → (n, 1, h, w) by ITU-R 601."""
    red, green, blue = images.split(1, dim=1)
    return (red * 0.299).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def _jitter(images: Tensor, amounts: np.ndarray, order: np.ndarray, additive: bool) -> Tensor:
    """Change brightness, contrast, saturation and hue in each image's own order, in place.

    The first three all have the form a·x + b·luma + c·mean luma + d, so one pass over the batch
    serves whichever of them is an image's next.
    """
    others = order[order != HUE].reshape(-1, 3)
    hue_turn = np.where(amounts[:, HUE] != 0, (order == HUE).argmax(axis=1), -1)
    for turn in range(4):
        rows = np.flatnonzero(hue_turn == turn)
        if len(rows):
            chosen = to_device(rows, images.device)
            images[chosen] = _shift_hue(images[chosen], amounts[rows, HUE])
        if turn < 3:
            change = others[:, turn]
            _blend(images, change, amounts[np.arange(len(change)), change], additive)
    return images


def _blend(images: Tensor, change: np.ndarray, factor: np.ndarray, additive: bool) -> None:
    adds = (change == BRIGHTNESS) & additive
    terms = [
        np.where(adds, 1.0, factor),
        (1 - factor) * (change == SATURATION),
        (1 - factor) * (change == CONTRAST),
        (factor - 1) * adds,
    ]
    a, b, c, d = to_device(np.stack(terms), images.device).view(4, -1, 1, 1, 1)
    grey = _luma(images)
    offset = torch.addcmul(c * grey.mean(dim=(2, 3), keepdim=True) + d, grey, b)
    torch.addcmul(offset, images, a, out=images).clamp_(0, 1)


def _shift_hue(images: Tensor, turns: np.ndarray) -> Tensor:
    """Turn the HSV hue, keeping each pixel's largest and smallest channel values."""
    red, green, blue = images.split(1, dim=1)
    value = images.amax(dim=1, keepdim=True)
    chroma = value - images.amin(dim=1, keepdim=True)
    sixths = torch.where(
        value == red,
        green - blue,
        torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    ).div_(chroma.clamp(min=1e-8))
    # A channel is at `value` within a sixth of its own hue, and falls by `chroma` over the next.
    from_own_hue = to_device(6 * turns[:, None] - np.array([0, 2, 4]), images.device)
    distance = sixths + from_own_hue[..., None, None]
    distance.sub_((distance / 6).round_(), alpha=6).abs_()
    return torch.addcmul(value, chroma, distance.sub_(1).clamp_(0, 1), value=-1).clamp_(min=0)


def _blur(images: Tensor, sigmas: np.ndarray, largest_sigma: float) -> Tensor:
    """A Gaussian along each axis in turn, reaching 3 × `largest_sigma`, with mirrored edges."""
    side = images.shape[-1]
    reach = min(math.ceil(3 * largest_sigma), side - 1)
    bell = np.exp(-0.5 * (np.arange(-reach, reach + 1)[:, None] / sigmas) ** 2)
    bell[bell < 1e-12] = 0  # denormal numbers are very slow on CPUs
    taps = to_device(bell / bell.sum(axis=0), images.device)[..., None, None, None]
    images = functional.pad(images, (reach,) * 4, mode="reflect")
    for axis in (2, 3):
        total = images.narrow(axis, 0, side) * taps[0]
        for offset in range(1, len(taps)):
            total.addcmul_(images.narrow(axis, offset, side), taps[offset])
        images = total
    return images.clamp_(max=1)


def _solarise(images: Tensor) -> Tensor:
    return torch.minimum(images, 1 - images)
