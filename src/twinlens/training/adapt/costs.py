"""What `fit` costs in time and disk, by arithmetic that needs no torch."""

import timeit
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from twinlens.data.cache import thumbnails
from twinlens.data.images.parallel import decoding_threads
from twinlens.training.adapt.plan import FOCAL_SIDE, MASK_RATIO, TUNED_SHARE

# The default encoder, DINOv2-S/14.
_PATCH, _WIDTH, _FLOP_PER_TOKEN = 14, 384, 43e6
# A transformer reaches about this share of the rate of one large matrix product.
_EFFICIENCY = 0.6
_SMALLEST_SIZE, _LARGEST_SIZE = 70, 224


@dataclass(frozen=True)
class Speeds:
    """Seconds for one image, by the whole job."""

    small: tuple[int, float]  # a size, and a frozen pass at it
    large: tuple[int, float]
    training: float  # forwards and backwards through the trained blocks, at the small size
    decoding: float
    trained_share: float  # of the encoder's blocks

    def frozen(self, size: int) -> float:
        """The cost of a pixel rises with the area, since attention is quadratic."""
        (small, at_small), (large, at_large) = self.small, self.large
        along = 0.0 if large == small else max((size**2 - small**2) / (large**2 - small**2), 0)
        first, last = at_small / small**2, at_large / large**2
        return size**2 * max(first + along * (last - first), min(first, last))

    def step(self, size: int, batch_size: int) -> float:
        anchors = 1 - MASK_RATIO + FOCAL_SIDE**2  # in whole images
        training = self.training * self.frozen(size) / self.small[1]
        trunk = self.frozen(size) * (1 - self.trained_share)
        return batch_size * (anchors * (trunk + training) + training / 3)


def concluding_seconds(images: int, tuned: bool = False) -> float:
    """For the classifier, the report and the files. A tuned encoder brings two more spaces."""
    return 4 + images * (16e-4 if tuned else 6e-4)


def tuning_seconds(frozen: float) -> float:
    """For one image of a step with labels, from its frozen pass."""
    return 1.1 * frozen * (1 + 2 * TUNED_SHARE)


def pixel_bytes(images: int, sizes: Iterable[int]) -> int:
    return images * sum(3 * size**2 for size in set(sizes))


def training_bytes(token_bytes: int, width: int) -> int:
    """One training image's tokens and starting features."""
    return token_bytes + 4 * width


def disk_bytes(
    images: int, sizes: Iterable[int], trained_on: int, token_bytes: int, width: int
) -> tuple[int, int]:
    """What a run needs only while it lasts, and what it keeps, apart from weights."""
    cache = pixel_bytes(images, sizes) + trained_on * training_bytes(token_bytes, width)
    return cache, images * (3 * 4 * width + thumbnails.TYPICAL_BYTES)


@dataclass(frozen=True)
class Forecast:
    size: int
    prepare_seconds: float
    pass_seconds: float
    """For one pass of the default encoder over all images, on this machine's CPU in fp32."""
    disk_bytes: int


def forecasts(images: int, seconds_per_image: float) -> list[Forecast]:
    """Without an encoder to time: at the smallest and the largest size that `fit` chooses."""
    rate = _matrix_flop_per_second() * _EFFICIENCY
    preparing, found = round(images * seconds_per_image / decoding_threads(), 2), []
    for size in (_SMALLEST_SIZE, _LARGEST_SIZE):
        tokens = (size // _PATCH) ** 2 + 1
        disk = sum(disk_bytes(images, [size], images, 2 * _WIDTH * tokens, 2 * _WIDTH))
        one_pass = round(images * tokens * _FLOP_PER_TOKEN / rate, 2)
        found.append(Forecast(size, preparing, one_pass, disk))
    return found


def _matrix_flop_per_second() -> float:
    left, right = np.ones((1024, _WIDTH), np.float32), np.ones((_WIDTH, 4 * _WIDTH), np.float32)
    return 2 * len(left) * right.size / min(timeit.repeat(lambda: left @ right, number=1))
