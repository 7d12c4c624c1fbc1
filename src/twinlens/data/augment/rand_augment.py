"""RandAugment (Cubuk et al., 2020) on a whole batch, on its device: timm's rand-m9-mstd0.5-inc1.

Each change takes (n, 3, s, s) whole numbers from 0 to 255 as floats, and each image's strength
from -1 to 1. Only the changes that have two directions read the sign.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.v2.functional import autocontrast, equalize

from twinlens.data.augment.colour import luma
from twinlens.data.augment.transfer import to_device

Change = Callable[[Tensor, np.ndarray], Tensor]

_LAYERS, _PROBABILITY = 2, 0.5
_STRENGTH, _STRENGTH_SPREAD = 0.9, 0.05


def rand_augment(images: Tensor, fill: Tensor, random: np.random.Generator) -> Tensor:
    """(n, 3, s, s) from 0 to 1. `fill`, (1, 3, 1, 1), shows where a warp leaves the image."""
    changes = list(changes_with(255 * fill).values())
    values = (images * 255).round()
    for _ in range(_LAYERS):
        chosen = random.integers(len(changes), size=len(values))
        chosen[random.random(len(values)) > _PROBABILITY] = -1
        strengths = random.normal(_STRENGTH, _STRENGTH_SPREAD, len(values)).clip(0, 1)
        strengths *= random.choice([-1, 1], len(values))
        for number in np.unique(chosen[chosen >= 0]):
            some = np.flatnonzero(chosen == number)
            rows = to_device(some, values.device)
            changed = changes[number](values[rows], strengths[some])
            values[rows] = changed.round().clamp(0, 255)
    return values / 255


def changes_with(fill: Tensor) -> dict[str, Change]:
    """Under timm's names."""
    warps = ("Rotate", "ShearX", "ShearY", "TranslateXRel", "TranslateYRel")
    return {
        "AutoContrast": lambda x, _: autocontrast(x / 255) * 255,
        "Equalize": lambda x, _: equalize(x.byte()).float(),
        "Invert": lambda x, _: 255 - x,
        "PosterizeIncreasing": _posterised,
        "SolarizeIncreasing": lambda x, s: x.where(x < _each(256 - _part(256, s), x), 255 - x),
        "SolarizeAdd": lambda x, s: x.where(x >= 128, x + _each(_part(110, s), x)),
        "ColorIncreasing": lambda x, s: _away_from(luma(x), x, s),
        "ContrastIncreasing": lambda x, s: _away_from(luma(x).mean((2, 3), keepdim=True), x, s),
        "BrightnessIncreasing": lambda x, s: _away_from(torch.zeros_like(x), x, s),
        "SharpnessIncreasing": lambda x, s: _away_from(_smoothed(x), x, s),
        **{name: partial(_warped, name, fill) for name in warps},
    }


def _each(values: np.ndarray, like: Tensor) -> Tensor:
    return to_device(values, like.device).view(-1, 1, 1, 1)


def _part(whole: int, strengths: np.ndarray) -> np.ndarray:
    return np.floor(whole * np.abs(strengths))


def _posterised(values: Tensor, strengths: np.ndarray) -> Tensor:
    step = _each(2 ** (4 + _part(4, strengths)), values)
    return (values / step).floor() * step


def _away_from(plain: Tensor, values: Tensor, strengths: np.ndarray) -> Tensor:
    return plain + (values - plain) * _each(1 + 0.9 * strengths, values)


def _smoothed(values: Tensor) -> Tensor:
    """Pillow's filter: 5 in the middle and 1 around it, which leaves the border alone."""
    smooth = values.clone()
    if min(values.shape[2:]) >= 3:
        inner = smooth[..., 1:-1, 1:-1]
        inner.mul_(4).add_(functional.avg_pool2d(values, 3, stride=1), alpha=9).div_(13)
    return smooth


def _warped(name: str, fill: Tensor, values: Tensor, strengths: np.ndarray) -> Tensor:
    """Each matrix takes an output position to its source, where the image spans -1 to 1."""
    matrices = np.tile(np.eye(2, 3), (len(values), 1, 1))
    axis = int("Y" in name)
    if name == "Rotate":
        cos, sin = (wave(np.radians(30 * strengths)) for wave in (np.cos, np.sin))
        matrices[:, :, :2] = np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2)
    elif name.startswith("Shear"):  # about the top left corner
        matrices[:, axis, 1 - axis] = matrices[:, axis, 2] = 0.3 * strengths
    else:
        matrices[:, axis, 2] = 2 * 0.45 * strengths
    grid = functional.affine_grid(to_device(matrices, values.device), [*values.shape], False)
    return functional.grid_sample(values - fill, grid, align_corners=False) + fill
