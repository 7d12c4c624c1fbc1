"""Colour changes and blur on (n, 3, h, w) images from 0 to 1, each image with its own amounts."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from twinlens.data.augment.draws import BRIGHTNESS, CONTRAST, HUE, SATURATION
from twinlens.data.augment.transfer import to_device


def luma(images: Tensor) -> Tensor:
    """(n, 1, h, w) by ITU-R 601."""
    red, green, blue = images.split(1, dim=1)
    return (red * 0.299).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def jitter(images: Tensor, amounts: np.ndarray, order: np.ndarray, additive: bool) -> Tensor:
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
            images[chosen] = shift_hue(images[chosen], amounts[rows, HUE])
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
    grey = luma(images)
    offset = torch.addcmul(c * grey.mean(dim=(2, 3), keepdim=True) + d, grey, b)
    torch.addcmul(offset, images, a, out=images).clamp_(0, 1)


def shift_hue(images: Tensor, turns: np.ndarray) -> Tensor:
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


def blur(images: Tensor, sigmas: np.ndarray, largest_sigma: float) -> Tensor:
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


def solarise(images: Tensor) -> Tensor:
    return torch.minimum(images, 1 - images)
