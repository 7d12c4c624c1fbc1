"""What `fit` costs, and how its time is split between pixels and steps. It needs no torch."""

import math
import timeit
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from twinlens.data.cache.stores import THUMBNAIL_BYTES
from twinlens.data.images.parallel import decoding_threads
from twinlens.training.adapt.plan import FOCAL_SIDE, MASK_RATIO, TUNED_SHARE, most_useful_steps

# The default encoder, DINOv2-S/14.
_PATCH, _WIDTH, _FLOP_PER_TOKEN = 14, 384, 43e6
# A transformer reaches about this share of the rate of one large matrix product.
_EFFICIENCY = 0.6
_SMALLEST_SIZE, _LARGEST_SIZE = 70, 224
# Images that training must still see for a larger size to be bought. Real pixels are worth more
# than steps; enlarging an image beyond its own size is worth less.
_ENOUGH_WITH_DETAIL, _ENOUGH_WHEN_ENLARGING = 9_000, 25_000
_FEWEST_STEPS = 4
_HOLDS_DETAIL = 0.85  # of the image's side
_LOSES_DETAIL = 2  # images shrunk by this factor or more get a word about it
_START_SHARE = 0.25  # of the time, for the starting encoder at a size larger than the training's
_DETAIL_SHARE = 0.5  # the same, for a size that it takes to hold the images' detail
_SAFETY = 0.85  # a single long pass cannot be corrected on the way, so it leaves a margin
_SMALLEST_SAMPLE = 20_000
_LARGEST_SAMPLE = 200_000


@dataclass(frozen=True)
class Speeds:
    """Seconds for one image, by the whole job."""

    small: tuple[int, float]  # a size, and a frozen pass at it
    large: tuple[int, float]
    training: float  # forwards and backwards through the trained blocks, at the small size
    decoding: float
    trained_share: float  # of the encoder's blocks
    rehearsal: float = 0.0  # before a training's first step, and not for each image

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
    return cache, images * (3 * 4 * width + THUMBNAIL_BYTES)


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


def holds_detail(size: int, image_side: int) -> bool:
    return size >= _HOLDS_DETAIL * image_side


def lost_detail_text(image_size: Sequence[int], size: int) -> str | None:
    width, height = image_size
    if max(width, height) < _LOSES_DETAIL * size:
        return None
    return (
        f"The images are about {width}×{height} px, and are shrunk to {size} px and described as "
        "a whole, so small details are lost. If the classes turn on those, raise --size, or read "
        "large images in pieces with --tile."
    )


@dataclass(frozen=True)
class TimeSplit:
    size: int
    start_size: int
    steps: int
    train_images: int
    finishing_seconds: float


@dataclass(frozen=True)
class Disk:
    """The room for what a run needs only while it lasts."""

    most_bytes: float = math.inf
    training_bytes: Callable[[int], int] = lambda _size: 0  # for one image that is trained on
    images: int = 0  # whose pixels are stored

    def left(self, *sizes: int) -> float:
        return self.most_bytes - pixel_bytes(self.images, sizes)


@dataclass(frozen=True)
class Budget:
    speeds: Speeds
    seconds: float  # left when the planning ends
    images: int
    batch_size: int
    image_side: int  # of the typical image, in pixels
    disk: Disk = field(default_factory=Disk)
    most_seen: float = math.inf  # images, by the training

    @property
    def concluding_seconds(self) -> float:
        return concluding_seconds(self.images)

    def one_pass_seconds(self, size: int) -> float:
        return self.images * (self.speeds.decoding + self.speeds.frozen(size))

    def least_seconds(self, size: int) -> float:
        return self.one_pass_seconds(size) + self.concluding_seconds

    def useful_steps(self, split: TimeSplit) -> int:
        return most_useful_steps(split.train_images, self.batch_size, self.most_seen)

    def tuned_images(self, seconds: float, size: int) -> float:
        """How many images the labels' training sees in this much more time."""
        each = self.speeds.frozen(size)
        closing = concluding_seconds(self.images, tuned=True) - self.concluding_seconds
        seconds -= self.speeds.rehearsal
        return (seconds - self.images * each - closing) / max(tuning_seconds(each), 1e-9)

    def frozen_only(self, sizes: Sequence[int]) -> TimeSplit:
        """No training: the largest size at which one pass fits."""
        stored = [size for size in sizes if self.disk.left(size) >= 0]
        fitting = [size for size in stored if self.least_seconds(size) <= _SAFETY * self.seconds]
        size = max(fitting, default=min(sizes))
        return TimeSplit(size, size, 0, 0, self.concluding_seconds)

    def with_training(
        self,
        sizes: Sequence[int],
        start_sizes: Sequence[int],
        steps: int | None,
        train_images: int | None,
    ) -> TimeSplit:
        """The largest size that leaves enough steps, or else the smallest."""
        splits = [self._at(size, start_sizes, train_images, steps) for size in sorted(sizes)]
        # If none fits the disk, the run is refused for the least that it needs.
        splits = [
            each for each in splits if self._holds(each.size, each.start_size, train_images)
        ] or splits[:1]

        def wanted(split: TimeSplit) -> int:
            has_detail = split.size <= self.image_side
            enough = _ENOUGH_WITH_DETAIL if has_detail else _ENOUGH_WHEN_ENLARGING
            return max(min(enough // self.batch_size, self.useful_steps(split)), steps or 0)

        split = next((each for each in reversed(splits) if each.steps >= wanted(each)), splits[0])
        if steps is None and split.steps < _FEWEST_STEPS:
            return self.frozen_only(start_sizes)
        return replace(split, steps=steps or min(split.steps, self.useful_steps(split)))

    def _at(
        self, size: int, start_sizes: Sequence[int], sample: int | None, steps: int | None
    ) -> TimeSplit:
        speeds, count = self.speeds, self.images
        start_size = start_sizes[0] if len(start_sizes) == 1 else self._start(size, start_sizes)
        passes = self.one_pass_seconds(size)
        if start_size != size:
            passes += count * speeds.frozen(start_size)
        finishing = self.concluding_seconds + count * speeds.frozen(size) * speeds.trained_share
        # With --size and --steps training is not timed, and there may be no frozen block to time.
        step_seconds = max(speeds.step(size, self.batch_size), 1e-9)
        affordable_steps = int(
            (self.seconds - passes - finishing - speeds.rehearsal) / step_seconds
        )
        if sample is None:
            seen = (steps or affordable_steps) * self.batch_size
            room = max(self._room(size, start_size), self.batch_size)
            sample = int(min(max(seen, _SMALLEST_SAMPLE), _LARGEST_SAMPLE, room, self.most_seen))
        sample = min(sample, count)
        # Images outside the sample have their first pass after the training.
        finishing += (count - sample) * speeds.frozen(size)
        return TimeSplit(size, start_size, affordable_steps, sample, finishing)

    def _start(self, size: int, start_sizes: Sequence[int]) -> int:
        """The starting encoder's size, beside training at `size`."""
        start = max(size, min(start_sizes))
        for larger in sorted(start_sizes):
            share = _START_SHARE if holds_detail(start, self.image_side) else _DETAIL_SHARE
            in_time = self.images * self.speeds.frozen(larger) <= share * self.seconds
            if larger > start and in_time and self._holds(size, larger):
                start = larger
        return start

    def _holds(self, size: int, start_size: int, sample: int | None = None) -> bool:
        """Whether the disk has room for the pixels and for a sample that is worth training on."""
        return self._room(size, start_size) >= min(sample or _SMALLEST_SAMPLE, self.images)

    def _room(self, size: int, start_size: int) -> float:
        """For so many training images."""
        left = self.disk.left(size, start_size)
        return left / max(self.disk.training_bytes(size), 1)
