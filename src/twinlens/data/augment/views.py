"""Views for a whole batch at once, made on the device from uint8 pixels.

The host puts every draw into one table. From there on no shape and no branch depends on a draw, so
the work can be recorded and compiled. A change that a view does not get has an amount of nothing.
"""

import math
from collections.abc import Sequence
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
    kept_patches,
)

# The table's columns. An axis has the crop's start, its length, and whether it is read backwards.
_ROWS, _COLUMNS, _TRANSPOSED, _GREY, _HUE_SHIFT, _SIGMA, _SOLARISED = 0, 3, 6, 7, 8, 9, 10
_BLENDS = 11  # four terms for each of the three blends before the hue's shift, then for three after
_NO_BLUR = 0.01  # pixels


class Pile(NamedTuple):
    """Some of a batch's whole images, padded below and to the right."""

    positions: Tensor | None  # in the batch, unless the pile is all of it
    pixels: Tensor  # (n, H, W, 3) uint8


def make_views(pixels: Tensor, view: View, randomness: Randomness) -> Tensor:
    """(B, H, W, 3) uint8 → (count·B, 3, size, size) float32 from 0 to 1."""
    sizes = np.tile(pixels.shape[1:3], (len(pixels), 1))
    return render(pixels, view, draw(view, randomness, sizes))


def render(pixels: Tensor, view: View, draws: Draws) -> Tensor:
    """The images may be padded below and to the right, if the draws are for their own sizes."""
    return render_piles([Pile(None, pixels)], view, to_device(tabled(view, draws), pixels.device))


def make_keep(
    view: View, patch_size: int | None, randomness: Randomness, device: torch.device
) -> Tensor | None:
    keep = kept_patches(view, patch_size, randomness)
    return None if keep is None else to_device(keep, device)


def tabled(view: View, draws: Draws, lying: np.ndarray | None = None) -> np.ndarray:
    """(count·B, columns). `lying` (B,) says which images' pixels will be given transposed."""
    # Any flips and turns amount to reading each axis forwards or backwards, then a transposition.
    upside_down = draws.vertical_flip ^ (draws.turns >= 2)
    mirrored = draws.flip ^ ((draws.turns == 1) | (draws.turns == 2))
    top, left, height, width = draws.boxes.T
    axes, transposed = (
        np.array([[top, height, upside_down], [left, width, mirrored]]),
        draws.turns % 2,
    )
    if lying is not None:
        lying = np.tile(lying, view.count)
        axes, transposed = np.where(lying, axes[::-1], axes), transposed ^ lying
    hue = draws.jitter[:, HUE] * draws.jittered
    sigma = np.where(draws.blurred, draws.blur_sigma, _NO_BLUR)
    columns = [*axes[0], *axes[1], transposed, draws.grey, hue, sigma, draws.solarised]
    return np.column_stack([*columns, _blend_terms(view, draws)]).astype(np.float32)


def _blend_terms(view: View, draws: Draws) -> np.ndarray:
    """(n, 6 · 4). Brightness, contrast and saturation all have the form a·x + b·luma + c·mean luma
    + d, so one pass over the batch serves whichever of them is an image's next."""
    change = draws.jitter_order[draws.jitter_order != HUE].reshape(-1, 3)
    factor = np.where(draws.jittered[:, None], np.take_along_axis(draws.jitter, change, 1), 1)
    hue_turn = (draws.jitter_order == HUE).argmax(axis=1)[:, None] if view.jitter[HUE] else 3
    is_before = np.arange(3) < hue_turn
    factor = np.hstack([np.where(is_before, factor, 1), np.where(is_before, 1, factor)])
    change = np.tile(change, 2)
    adds = (change == BRIGHTNESS) & view.additive_brightness
    terms = [
        np.where(adds, 1.0, factor),
        (1 - factor) * (change == SATURATION),
        (1 - factor) * (change == CONTRAST),
        (factor - 1) * adds,
    ]
    return np.stack(terms, axis=2).reshape(len(factor), -1)


def render_piles(piles: Sequence[Pile], view: View, table: Tensor, lying: bool = False) -> Tensor:
    """As if the piles were one array. `lying` says whether `tabled` was told of such images."""
    if len(piles) == 1:
        images = _resized_crops(piles[0].pixels, view, table)
    else:
        by_view = table.unflatten(0, (view.count, -1))
        images = table.new_empty(*by_view.shape[:2], 3, view.size, view.size)
        for positions, pixels in piles:
            crops = _resized_crops(pixels, view, by_view[:, positions].flatten(0, 1))
            images[:, positions] = crops.unflatten(0, (view.count, -1))
        images = images.flatten(0, 1)
    amounts = table.T[..., None, None, None]  # each is (n, 1, 1, 1)
    if view.quarter_turns or lying:
        images = torch.where(amounts[_TRANSPOSED] == 0, images, images.mT).contiguous()
    return _recoloured(images, view, amounts)


def _recoloured(images: Tensor, view: View, amounts: Tensor) -> Tensor:
    if view.grey and view.grey_first:
        images.lerp_(_luma(images), amounts[_GREY])
    if any(view.jitter) and view.jitter_probability:
        for number, terms in enumerate(amounts[_BLENDS:].split(4)[: 6 if view.jitter[HUE] else 3]):
            if number == 3:
                images = _shift_hue(images, amounts[_HUE_SHIFT])
            _blend(images, *terms.unbind())
    if view.grey and not view.grey_first:
        images.lerp_(_luma(images), amounts[_GREY])
    if view.blur:
        images = _blur(images, amounts[_SIGMA].flatten(1), view.blur_sigma[1])
    if view.solarise:
        images = torch.minimum(images, 1 - images * amounts[_SOLARISED])
    return images


def _resized_crops(pixels: Tensor, view: View, table: Tensor) -> Tensor:
    """(B, H, W, 3) uint8 → (count·B, 3, size, size) float32 from 0 to 1."""
    rows, columns = (_Axis(table[:, at : at + 3], view) for at in (_ROWS, _COLUMNS))
    resample = _filter if view.antialias else _sample
    return resample(pixels, rows, columns, view).div_(255).clamp_(0, 1)


class _Axis:
    """Where the output's pixels lie along one axis of the source. Shapes are (count, B, ·)."""

    def __init__(self, table: Tensor, view: View) -> None:
        first, extent, reverse = table.unflatten(0, (view.count, -1)).split(1, dim=2)
        share = (torch.arange(view.size, device=table.device) + 0.5) / view.size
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


def _blend(images: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> None:
    grey = _luma(images)
    offset = torch.addcmul(c * grey.mean(dim=(2, 3), keepdim=True) + d, grey, b)
    torch.addcmul(offset, images, a, out=images).clamp_(0, 1)


def _shift_hue(images: Tensor, turns: Tensor) -> Tensor:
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
    own_hues = torch.arange(0, 6, 2, device=images.device).view(3, 1, 1)
    distance = sixths + (6 * turns - own_hues)
    distance.sub_((distance / 6).round_(), alpha=6).abs_()
    return torch.addcmul(value, chroma, distance.sub_(1).clamp_(0, 1), value=-1).clamp_(min=0)


def _blur(images: Tensor, sigmas: Tensor, largest_sigma: float) -> Tensor:
    """A Gaussian along each axis in turn, reaching 3 × `largest_sigma`, with mirrored edges."""
    reach = min(math.ceil(3 * largest_sigma), images.shape[-1] - 1)
    offsets = torch.arange(-reach, reach + 1, device=images.device)
    bell = (-0.5 * (offsets / sigmas).square()).softmax(dim=1)
    bell = functional.threshold(bell, 1e-12, 0)  # denormal numbers are very slow on CPUs
    taps = bell[:, None].expand(-1, 3, -1).reshape(-1, 1, 1, len(offsets))
    planes = functional.pad(images, (reach,) * 4, mode="reflect").flatten(0, 1)[None]
    for kernels in (taps, taps.mT):
        planes = functional.conv2d(planes, kernels, groups=len(taps))
    return planes.reshape(images.shape).clamp_(max=1)
