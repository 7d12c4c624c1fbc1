"""The random choices behind a batch and its views, as functions of (seed, step, sample).

There is no generator to save, and a sample gets the same numbers whichever process or
micro-batch handles it. They are made on the host, so the device is never asked.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from twinlens.core.settings.views import View
from twinlens.errors import InputError

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)
_CROP_ATTEMPTS = 10
_GEOMETRY = ("boxes", "flip", "vertical_flip", "turns")


@dataclass(frozen=True)
class Randomness:
    """Random numbers for some samples of one step. Asking twice gives the same numbers."""

    seed: int
    step: int
    samples: np.ndarray
    """(B,) positions in the step's whole batch."""
    stream: int = 0

    def fork(self, number: int) -> Self:
        """Numbers independent of these and of every other fork's."""
        return replace(self, stream=derived_seed(self.stream, number))

    def uniform(self, count: int) -> np.ndarray:
        """(B, count) float64 in [0, 1)."""
        return self.integers(count) * 2.0**-53

    def integers(self, count: int) -> np.ndarray:
        """(B, count) int64 under 2**53."""
        key = np.uint64(derived_seed(self.seed, self.step, self.stream))
        per_sample = _mix(key ^ _mix(np.asarray(self.samples).astype(np.uint64)))
        bits = _mix(per_sample[:, None] + np.arange(count, dtype=np.uint64))
        return (bits >> np.uint64(11)).view(np.int64)


def derived_seed(*numbers: int) -> int:
    """A 63-bit seed that depends on all the numbers and on their order."""
    state = np.zeros(1, np.uint64)
    for number in numbers:
        state = _mix(state ^ np.uint64(number % 2**64))
    return int(state[0]) >> 1


def steps_per_epoch(image_count: int, batch_size: int) -> int:
    """As in the papers' code, an epoch leaves out its last, incomplete batch."""
    return max(image_count // batch_size, 1)


def batch_indices(seed: int, step: int, batch_size: int, image_count: int) -> np.ndarray:
    """(batch_size,) rows of the image set. A set smaller than the batch is repeated."""
    epoch, position = divmod(step, steps_per_epoch(image_count, batch_size))
    order = _epoch_order(seed, epoch, image_count)
    return np.resize(order[position * batch_size : (position + 1) * batch_size], batch_size)


@functools.lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, image_count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(image_count)


def _mix(state: np.ndarray) -> np.ndarray:
    """SplitMix64's output function (Steele, Lea and Flood, 2014)."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@dataclass(frozen=True)
class Draws:
    """One row for each of the count·B views. The distributions are torchvision's."""

    boxes: np.ndarray
    """(n, 4): top, left, height and width, in whole pixels."""
    flip: np.ndarray
    vertical_flip: np.ndarray
    turns: np.ndarray
    """Anticlockwise quarter turns, after the flips."""
    jittered: np.ndarray
    jitter: np.ndarray
    """(n, 4): factors for brightness, contrast and saturation, and the hue's shift in turns."""
    jitter_order: np.ndarray
    """(n, 4): BRIGHTNESS, CONTRAST, SATURATION and HUE in the order of their use."""
    grey: np.ndarray
    blurred: np.ndarray
    blur_sigma: np.ndarray
    solarised: np.ndarray

    def take(self, rows: np.ndarray) -> "Draws":
        return Draws(**{name: values[rows] for name, values in vars(self).items()})


def draw_each(views: Sequence[View], randomness: Randomness, sizes: np.ndarray) -> list[Draws]:
    """For all of a method's views, of which the later may share the first one's."""
    drawn = [draw(view, randomness.fork(number), sizes) for number, view in enumerate(views)]
    for number, view in enumerate(views):
        if view.shares != "nothing":
            first = drawn[0].take(np.tile(np.arange(len(sizes)), view.count))
            crop = {name: getattr(first, name) for name in _GEOMETRY}
            drawn[number] = first if view.shares == "all" else replace(drawn[number], **crop)
    return drawn


def as_drawn(views: Sequence[View]) -> list[View]:
    """With the first view's changes in those that share them, as `draw_each` draws them."""
    first, found = views[0], []
    for view in views:
        if view.shares == "all":
            own = ("size", "count", "interpolation", "antialias", "mask_ratio", "shares")
            view = replace(first, **{name: getattr(view, name) for name in own})
        elif view.shares == "crop":
            view = replace(view, quarter_turns=first.quarter_turns)
        found.append(view)
    return found


def kept_patches(view: View, patch_size: int | None, randomness: Randomness) -> np.ndarray | None:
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
    return np.sort(order[:, :kept], axis=1)


def draw(view: View, randomness: Randomness, sizes: np.ndarray) -> Draws:
    """`sizes` is (B, 2): each image's height and width."""
    crop, choices, strengths, order = np.split(
        uniform_per_view(randomness.fork(0), view.count, 2 * _CROP_ATTEMPTS + 2 + 16),
        [-16, -8, -4],
        axis=1,
    )
    flip, vertical_flip, turns, jittered, grey, blurred, sigma, solarised = choices.T
    centre, reach = np.array([1.0, 1.0, 1.0, 0.0]), np.array(view.jitter)
    lowest = centre - reach
    lowest[:HUE] = lowest[:HUE].clip(min=0)
    return Draws(
        boxes=_crop_boxes(view, crop, np.tile(sizes, (view.count, 1))),
        flip=flip < view.flip,
        vertical_flip=vertical_flip < view.vertical_flip,
        turns=(turns * 4).astype(np.int64) * view.quarter_turns,
        jittered=(jittered < view.jitter_probability) & any(view.jitter),
        jitter=lowest + strengths * (centre + reach - lowest),
        jitter_order=order.argsort(axis=1),
        grey=grey < view.grey,
        blurred=blurred < view.blur,
        blur_sigma=np.asarray(np.interp(sigma, (0, 1), view.blur_sigma)),
        solarised=solarised < view.solarise,
    )


def uniform_per_view(randomness: Randomness, count: int, numbers: int) -> np.ndarray:
    """(count·B, numbers), with row v·B + i belonging to view v of image i."""
    by_image = randomness.uniform(count * numbers).reshape(-1, count, numbers)
    return by_image.swapaxes(0, 1).reshape(-1, numbers)


def _crop_boxes(view: View, uniform: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The first of ten attempts that fits, or else the largest central box of an allowed aspect."""
    if view.crop_area[0] == 1:
        return np.concatenate([np.zeros_like(sizes), sizes], axis=1)
    for_area, for_aspect, for_corner = np.split(uniform, [_CROP_ATTEMPTS, -2], axis=1)
    area = sizes.prod(axis=1, keepdims=True) * np.interp(for_area, (0, 1), view.crop_area)
    aspect = np.exp(np.interp(for_aspect, (0, 1), np.log(view.crop_aspect)))
    attempts = np.sqrt(np.stack([area / aspect, area * aspect], axis=2)).round()
    fits = ((attempts >= 1) & (attempts <= sizes[:, None])).all(axis=2)
    found = fits.any(axis=1, keepdims=True)

    height, width = sizes.T
    narrowest, widest = view.crop_aspect
    allowed = np.stack([width / narrowest, height * widest], axis=1).round().clip(min=1)
    first_fit = attempts[np.arange(len(sizes)), fits.argmax(axis=1)]
    extent = np.where(found, first_fit, np.minimum(sizes, allowed))
    slack = sizes - extent
    corner = np.where(found, np.floor(for_corner * (slack + 1)), slack // 2)
    return np.concatenate([corner, extent], axis=1).astype(np.int64)
