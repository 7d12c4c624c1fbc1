"""Whether two thumbnails show the same picture, perhaps resized, recompressed or turned."""

import io
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from PIL import Image

SIGNATURE_SIDE = 8

_SIDE = 32  # coarse enough that resizing and JPEG leave it alone
_DETAIL_SIGMA = 2.0  # px; this blur keeps the layout that look-alikes share, and is taken away
_LEAST_DETAIL = 0.75  # grey levels; below it, compression makes as much detail as the scene
_PATCH = 4  # px
# How far the detail may differ: a share of its spread, plus grey levels of compression noise.
_CHANGE, _NOISE = 0.25, 0.5
_PATCH_CHANGE, _PATCH_NOISE = 0.75, 1.5
_MOST_CHANGE = 0.55  # of the spread, noise included; this is a correlation of 0.85
_MOST_TINT = 10.0  # levels by which the colours may differ, brightness aside


@dataclass(frozen=True)
class Sketch:
    """An image squeezed to a small square."""

    colours: np.ndarray  # (32, 32, 3) float32, from 0 to 255

    @classmethod
    def of(cls, jpeg: bytes) -> "Sketch":
        with Image.open(io.BytesIO(jpeg)) as image:
            small = image.convert("RGB").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
        return cls(np.asarray(small, np.float32))

    @cached_property
    def grey(self) -> np.ndarray:
        return self.colours @ np.array([0.299, 0.587, 0.114], np.float32)

    @cached_property
    def signature(self) -> np.ndarray:
        """(8, 8), centred and of unit length, for finding candidates by cosine."""
        blocks = _block_means(self.grey, _SIDE // SIGNATURE_SIDE)
        blocks -= blocks.mean()
        return blocks / max(float(np.linalg.norm(blocks)), 1e-3)

    @cached_property
    def detail(self) -> np.ndarray:
        return self.grey - scipy.ndimage.gaussian_filter(self.grey, _DETAIL_SIGMA)

    @property
    def is_flat(self) -> bool:
        """Such as open sea or a blank page, whose thumbnail cannot tell it from another."""
        return bool(self.detail.std() < _LEAST_DETAIL)


def orientations(squares: np.ndarray) -> list[np.ndarray]:
    """The eight turns and flips of the axes 0 and 1."""
    return [np.rot90(side, turns) for side in (squares, squares[::-1]) for turns in range(4)]


def same_picture(first: Sketch, second: Sketch) -> bool:
    """The fine detail must agree overall and in every part, and so must the colours."""
    if first.is_flat or second.is_flat:
        return False
    spread = float(first.detail.std())
    details = orientations(second.detail * (spread / second.detail.std()))
    turn = int(np.argmax([np.vdot(first.detail, detail) for detail in details]))
    squares = (first.detail - details[turn]) ** 2
    if np.sqrt(squares.mean()) > min(_CHANGE * spread + _NOISE, _MOST_CHANGE * spread):
        return False
    if np.sqrt(_block_means(squares, _PATCH).max()) > _PATCH_CHANGE * spread + _PATCH_NOISE:
        return False
    difference = _block_means(first.colours - orientations(second.colours)[turn], _PATCH)
    tint = np.abs(difference - difference.mean(axis=2, keepdims=True)).max(axis=2).mean()
    return bool(tint <= _MOST_TINT)


def _block_means(square: np.ndarray, side: int) -> np.ndarray:
    blocks = len(square) // side
    return square.reshape(blocks, side, blocks, side, *square.shape[2:]).mean(axis=(1, 3))
