"""Splitting the time between pixels and steps. Plain arithmetic on measured speeds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from twinlens.training.adapt.costs import Speeds, concluding_seconds, pixel_bytes, tuning_seconds
from twinlens.training.adapt.plan import most_useful_steps
from twinlens.training.adapt.resolution import holds_detail

# Images that training must still see for a larger size to be bought. Real pixels are worth more
# than steps; enlarging an image beyond its own size is worth less.
_ENOUGH_WITH_DETAIL, _ENOUGH_WHEN_ENLARGING = 9_000, 25_000
_FEWEST_STEPS = 4
_START_SHARE = 0.25  # of the time, for the starting encoder at a size larger than the training's
_DETAIL_SHARE = 0.5  # the same, for a size that it takes to hold the images' detail
_SAFETY = 0.85  # a single long pass cannot be corrected on the way, so it leaves a margin
_SMALLEST_SAMPLE = 20_000
_LARGEST_SAMPLE = 200_000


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

    @property
    def concluding_seconds(self) -> float:
        return concluding_seconds(self.images)

    def one_pass_seconds(self, size: int) -> float:
        return self.images * (self.speeds.decoding + self.speeds.frozen(size))

    def least_seconds(self, size: int) -> float:
        return self.one_pass_seconds(size) + self.concluding_seconds

    def tuned_images(self, seconds: float, size: int) -> float:
        """How many images the labels' training sees in this much more time."""
        each = self.speeds.frozen(size)
        closing = concluding_seconds(self.images, tuned=True) - self.concluding_seconds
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
            useful = most_useful_steps(split.train_images, self.batch_size)
            has_detail = split.size <= self.image_side
            enough = _ENOUGH_WITH_DETAIL if has_detail else _ENOUGH_WHEN_ENLARGING
            return max(min(enough // self.batch_size, useful), steps or 0)

        split = next((each for each in reversed(splits) if each.steps >= wanted(each)), splits[0])
        if steps is None and split.steps < _FEWEST_STEPS:
            return self.frozen_only(start_sizes)
        useful = most_useful_steps(split.train_images, self.batch_size)
        return replace(split, steps=steps or min(split.steps, useful))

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
        affordable_steps = int((self.seconds - passes - finishing) / step_seconds)
        if sample is None:
            seen = (steps or affordable_steps) * self.batch_size
            room = max(self._room(size, start_size), self.batch_size)
            sample = int(min(max(seen, _SMALLEST_SAMPLE), _LARGEST_SAMPLE, room))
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
