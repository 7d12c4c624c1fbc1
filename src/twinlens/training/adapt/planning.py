"""Making `fit`'s choices from a sample of the images, the machine's speed and the time."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from torch import Tensor

from twinlens.core.settings.fit import FitSettings
from twinlens.core.settings.refit import WITH_TUNED
from twinlens.core.system import distributed
from twinlens.core.system.console import format_duration
from twinlens.core.system.stopwatch import Stopwatch
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.parallel import decoding_threads
from twinlens.data.images.survey import Survey
from twinlens.encoders.building import require_blocks
from twinlens.encoders.frozen import as_images, run_frozen
from twinlens.errors import InputError
from twinlens.training.adapt.budget import Budget, Disk, Speeds, TimeSplit, training_bytes
from twinlens.training.adapt.plan import (
    BATCH_SIZE,
    BRIEF_ADAPTING,
    MASK_RATIO,
    FitPlan,
    Grounds,
    StepsSetBy,
)
from twinlens.training.adapt.start import (
    FAMILIAR_BELOW,
    Start,
    mean_likeness,
    read_sample,
    settled_views,
    size_ladder,
)
from twinlens.training.timed import frozen_pass, rehearsal_seconds, training_seconds

_SMALL_SAMPLE, _LARGE_SAMPLE, _TRAINED_SAMPLE = 96, 48, 32  # images, on a CPU
_GPU_SAMPLE_FACTOR = 4
# Tuning costs another pass over the images, and leaves a fifth of the labels for the estimate. So
# it takes this share of the time only with so many labels, and so many images in its steps. Fewer
# labels were not measured.
_TUNING_SHARE, _LABELS, _LABELS_A_CLASS, _TUNED_IMAGES = 0.45, 32, 4, 2000
# A brief plan adapts at full size, and then 4 labels a class do nearly as well as 100 on tiles.
# Tuning was measured there only with 100.
_LABELS_A_CLASS_IF_BRIEF = 50


class Planner:
    """The sizes in `settings` must already be whole numbers of patches."""

    def __init__(
        self, settings: FitSettings, start: Start, survey: Survey, images: Sequence[ImageRef]
    ) -> None:
        """Training may see `images`."""
        self._settings, self._start, self._survey, self._images = settings, start, survey, images
        self._encoder = encoder = start.encoder
        self._frozen, self._hardware = start.frozen.with_spec(pooling="cls"), start.hardware
        self._factor = 1 if start.hardware.device.type == "cpu" else _GPU_SAMPLE_FACTOR
        self._blocks = settings.blocks or max(round(encoder.depth / 3), 1)
        self._sizes = [settings.size] if settings.size else size_ladder(encoder)
        self._must_train = bool(settings.steps) or settings.keep in ("adapted", "both")
        is_open = settings.time is None and settings.steps is None
        self._is_brief = is_open and start.hardware.device.type == "cuda"
        require_blocks(encoder, self._blocks)
        if settings.features and encoder.patch_size:
            encoder.require_pooling(settings.features)
        if settings.mask_ratio and encoder.patch_size is None:
            raise InputError(
                f"{encoder.spec.architecture} has no tokens to mask. Leave out --mask-ratio."
            )

    def choose(
        self, classes: Sequence[Hashable | None], count: int, stored: int, watch: Stopwatch
    ) -> FitPlan:
        """`stored` images are decoded, and `count` of them embedded.

        `classes` has an entry for each example: None where its answer is no class.
        """
        settings, encoder, processes = self._settings, self._encoder, distributed.count()
        # With --size and --steps there is no size to choose, so a look at the size in use will do.
        exact = settings.size is not None and settings.steps is not None
        small = self._sizes[0]
        large = small if exact else max(encoder.spec.size, *self._sizes)
        look = functools.cache(self._look)
        likeness = mean_likeness(look(large)[1])
        familiar = likeness < FAMILIAR_BELOW
        trains = settings.steps != 0 and (not familiar or self._must_train)
        turns, flips, colour = bool(settings.turns), bool(settings.flips), settings.colour or "mild"
        if trains:
            asked = settings.turns, settings.flips, settings.colour
            embed = functools.partial(run_frozen, self._frozen, hardware=self._hardware)
            turns, flips, colour = settled_views(asked, *look(small)[:2], embed)
        machines = processes // distributed.local_count()
        speeds = Speeds(
            small=(small, look(small)[2] / processes),
            large=(large, look(large)[2] / processes),
            training=self._training(look(small)[0]) / processes if trains and not exact else 0.0,
            decoding=self._survey.seconds_per_image / (decoding_threads() * machines),
            trained_share=self._blocks / encoder.depth,
            rehearsal=rehearsal_seconds(self._hardware),
        )
        batch_size = settings.batch_size or max(min(BATCH_SIZE, len(self._images)), 2)
        left, disk = settings.seconds - watch.seconds, self._disk(max(count, stored))
        side, seen = max(self._survey.median_size), BRIEF_ADAPTING if self._is_brief else math.inf
        budget = Budget(speeds, left, count, batch_size, side, disk, seen)
        split_of = functools.partial(self._split, trains=trains, familiar=familiar)
        extra_seconds = self._extra_seconds(budget, watch)
        while True:
            longer = replace(budget, seconds=left + extra_seconds)
            if split_of(longer).steps or not self._must_train or settings.time is not None:
                break
            extra_seconds = 2 * extra_seconds + settings.seconds  # --keep needs some training
        for_tuning = self._tuning_seconds(classes, longer, split_of)
        split = split_of(replace(longer, seconds=longer.seconds - for_tuning))
        split = replace(split, train_images=min(split.train_images, len(self._images)))
        rest = longer.seconds if split.steps else budget.least_seconds(split.size)

        is_vit = encoder.patch_size is not None
        ratio = MASK_RATIO if is_vit else 0.0
        # The mean patch adds texture and colour, which tiles need and photographs do not.
        features = settings.features or ("cls" if familiar else "cls+mean")
        return FitPlan(
            **vars(split),
            features=features if is_vit else "cls",
            blocks=self._blocks,
            batch_size=batch_size,
            mask_ratio=ratio if settings.mask_ratio is None else settings.mask_ratio,
            turns=turns,
            flips=flips,
            colour=colour,
            precision=self._hardware.precision_flag,
            familiar=familiar,
            extra_seconds=extra_seconds,
            tuning_seconds=for_tuning,
            is_brief=self._is_brief,
            grounds=Grounds(
                steps_set_by=self._steps_set_by(split, budget, trains),
                likeness=likeness,
                depth=encoder.depth,
                images=count,
                tunes_by_time=bool(for_tuning) and settings.tuning_steps is None,
                overrun=(settings.seconds, watch.seconds + rest) if extra_seconds else None,
            ),
        )

    def _look(self, size: int) -> tuple[Tensor, Tensor, float]:
        """A sample of the images, its features, and the seconds for an image."""
        count = (_SMALL_SAMPLE if size == self._sizes[0] else _LARGE_SAMPLE) * self._factor
        way = replace(self._survey.shown, resize=self._settings.resize, size=size)
        pixels = read_sample(self._images, count, way, self._settings)
        sample = as_images(pixels, self._hardware)
        return sample, *frozen_pass(self._frozen, sample, self._hardware)

    def _training(self, sample: Tensor) -> float:
        """The seconds for one image, through the blocks that will be trained."""
        trunk, top = self._frozen.split(self._blocks)[0], self._encoder.split(self._blocks)[1]
        tokens = run_frozen(trunk, sample[: _TRAINED_SAMPLE * self._factor], self._hardware)
        return training_seconds(top, tokens, self._hardware)

    def _disk(self, images: int) -> Disk:
        @functools.cache
        def for_one(size: int) -> int:
            widest = self._encoder.with_spec(pooling=self._encoder.poolings[-1]).width
            return training_bytes(self._start.token_bytes(size, self._blocks), widest)

        return Disk(self._settings.cache_gb * 1e9, for_one, images)

    def _extra_seconds(self, budget: Budget, watch: Stopwatch) -> float:
        """If the time is too short for one pass, the default grows and the user's is refused."""
        settings = self._settings
        size = settings.start_size or self._sizes[0]
        if settings.steps is not None or budget.least_seconds(size) <= budget.seconds:
            return 0.0
        needed = watch.seconds + budget.least_seconds(size)
        if settings.time is None:
            return needed
        raise InputError(
            f"--time of {format_duration(settings.seconds)} is too short: one pass over the "
            f"{budget.images:,} images at {size} px needs about {format_duration(needed)} on this "
            f"machine. Give --time {format_duration(1.25 * needed)} or more, and several times "
            "that to leave room for learning."
        )

    def _split(self, budget: Budget, trains: bool, familiar: bool) -> TimeSplit:
        settings = self._settings
        start_sizes = [settings.start_size] if settings.start_size else self._sizes
        frozen = budget.frozen_only(start_sizes)
        if not trains:
            return frozen
        if familiar and settings.steps is not None:
            start_sizes = [frozen.size]
        return budget.with_training(self._sizes, start_sizes, settings.steps, settings.train_images)

    def _tuning_seconds(
        self,
        classes: Sequence[Hashable | None],
        budget: Budget,
        split_of: Callable[[Budget], TimeSplit],
    ) -> float:
        settings, seconds = self._settings, _TUNING_SHARE * budget.seconds
        if settings.steps is not None or settings.tuning_steps == 0:
            return 0.0
        if settings.tuning_steps or settings.keep in WITH_TUNED:
            return seconds
        split = split_of(replace(budget, seconds=budget.seconds - seconds))
        a_class = _LABELS_A_CLASS_IF_BRIEF if self._is_brief else _LABELS_A_CLASS
        fewest = max(_LABELS, a_class * len(set(classes)))
        has_time = split.steps > 0 and budget.tuned_images(seconds, split.size) >= _TUNED_IMAGES
        return seconds if has_time and len(classes) >= fewest and not settings.keep else 0.0

    def _steps_set_by(self, split: TimeSplit, budget: Budget, trains: bool) -> StepsSetBy:
        if self._settings.steps is not None:
            return "flag"
        if not trains:
            return "familiar images"
        has_all = split.steps == budget.useful_steps(split)
        return "usefulness" if has_all and split.size == self._sizes[-1] else "time"
