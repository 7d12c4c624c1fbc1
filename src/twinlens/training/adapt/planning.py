"""Making `fit`'s choices from a sample of the images, the machine's speed and the time."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from twinlens.core.settings.fit import Colour, FitSettings
from twinlens.core.system import distributed
from twinlens.core.system.console import format_duration
from twinlens.core.system.stopwatch import Stopwatch
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.parallel import decoding_threads
from twinlens.data.images.survey import Survey
from twinlens.data.tables.labels import LabelledImage
from twinlens.encoders.building import require_blocks
from twinlens.errors import InputError
from twinlens.training.adapt import probes, resolution
from twinlens.training.adapt.budget import Budget, Disk, Split
from twinlens.training.adapt.costs import Speeds, training_bytes
from twinlens.training.adapt.measuring import Measurements
from twinlens.training.adapt.plan import (
    BATCH_SIZE,
    MASK_RATIO,
    RECIPE_VERSION,
    FitPlan,
    most_useful_steps,
)
from twinlens.training.adapt.sharing import share_with_labels
from twinlens.training.adapt.size_trials import SizeTrials, try_sizes
from twinlens.training.adapt.start import Start

_TRIAL_SHARE = 0.06  # of the time


class Planner:
    """The sizes in `settings` must already be whole numbers of patches."""

    def __init__(self, settings: FitSettings, start: Start, survey: Survey) -> None:
        self._settings, self._survey, self._hardware = settings, survey, start.hardware
        self._start = start
        self._encoder = encoder = start.encoder
        self._blocks = settings.blocks or max(round(encoder.depth / 3), 1)
        self._sizes = [settings.size] if settings.size else resolution.size_ladder(encoder)
        self._side = max(survey.median_size)
        self._reasons: list[str] = []
        require_blocks(encoder, self._blocks)
        if settings.mask_ratio and encoder.patch_size is None:
            raise InputError(
                f"{encoder.spec.architecture} has no tokens to mask. Leave out --mask-ratio."
            )

    def choose(
        self,
        images: Sequence[ImageRef],
        labels: Sequence[LabelledImage],
        count: int,
        stored: int,
        watch: Stopwatch,
    ) -> FitPlan:
        """`stored` images are decoded, `count` of them embedded, and training may see `images`."""
        settings, encoder = self._settings, self._encoder
        # With --size and --steps there is no size to choose, so a look at the size in use will do.
        exact = settings.size is not None and settings.steps is not None
        small = self._sizes[0]
        large = small if exact else max(encoder.spec.size, *self._sizes)
        shown = replace(self._survey.shown, resize=settings.resize)
        measured = Measurements(self._start, images, shown, settings, (small, large))
        likeness = measured.likeness()
        machines = distributed.count() // distributed.local_count()
        speeds = Speeds(
            small=(small, measured.frozen_seconds(small) / distributed.count()),
            large=(large, measured.frozen_seconds(large) / distributed.count()),
            training=0.0,
            decoding=self._survey.seconds_per_image / (decoding_threads() * machines),
            trained_share=self._blocks / encoder.depth,
        )
        trials = self._try_sizes(labels, speeds, measured)
        familiar = probes.is_familiar(likeness) or bool(trials and trials.start_suffices)

        trains = settings.steps != 0 and (not familiar or self._must_train)
        turns, flips, colour = self._augmentations(measured, trains)
        if trains and not exact:
            training = measured.training_seconds(self._blocks) / distributed.count()
            speeds = replace(speeds, training=training)
        batch_size = settings.batch_size or max(min(BATCH_SIZE, len(images)), 2)
        left, disk = settings.seconds - watch.seconds, self._disk(max(count, stored))
        budget = Budget(speeds, left, count, batch_size, self._side, disk)
        extra_seconds = self._extra_seconds(budget, watch)
        while True:
            longer = replace(budget, seconds=budget.seconds + extra_seconds)
            split = self._split(longer, trains, familiar, trials)
            if split.steps or not self._must_train or settings.time is not None:
                break
            extra_seconds = 2 * extra_seconds + settings.seconds  # --keep needs some training
        shared = share_with_labels(
            settings, labels, longer, lambda less: self._split(less, trains, familiar, trials)
        )
        split, for_tuning = shared or (split, 0.0)
        split = replace(split, train_images=min(split.train_images, len(images)))
        self._explain(budget, split, likeness, familiar, trains)
        self._explain_sizes(split, trials)
        if for_tuning and settings.tuning_steps is None:
            self._reasons.append(
                f"About {format_duration(for_tuning)} are kept for training with the labels."
            )
        if extra_seconds:
            rest = longer.seconds if split.steps else budget.least_seconds(split.size)
            self._reasons.append(
                f"The usual {format_duration(settings.seconds)} are not enough on this machine, "
                f"so the run will take about {format_duration(watch.seconds + rest)}."
            )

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
            recipe_version=RECIPE_VERSION,
            reasons=self._reasons,
        )

    def _disk(self, images: int) -> Disk:
        @functools.cache
        def for_one(size: int) -> int:
            widest = 2 * self._encoder.width  # the class token and the mean patch
            return training_bytes(self._start.token_bytes(size, self._blocks), widest)

        return Disk(self._settings.cache_gb * 1e9, for_one, images)

    @property
    def _must_train(self) -> bool:
        return bool(self._settings.steps) or self._settings.keep in ("adapted", "both")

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

    def _split(
        self, budget: Budget, trains: bool, familiar: bool, trials: SizeTrials | None
    ) -> Split:
        settings, sizes = self._settings, self._sizes
        start_sizes, seeing = sizes, sizes[0]
        if trials:
            # The size that the labels need comes first, and training gets the time that is left.
            up_to_needed = [size for size in {*sizes, *trials.trials} if size <= trials.needed]
            needed = budget.frozen_only(up_to_needed).size
            start_sizes = [needed, *(size for size in sizes if size > needed)]
            seeing = trials.smallest_seeing
        if settings.start_size:
            start_sizes = [settings.start_size]
        frozen = budget.frozen_only(start_sizes)
        if not trains:
            return frozen
        if familiar and settings.steps is not None:
            start_sizes = [frozen.size]
        for usable in ([s for s in sizes if s >= seeing], sizes if self._must_train else []):
            if usable:
                split = budget.with_training(
                    usable, start_sizes, settings.steps, settings.train_images
                )
                if split.steps:
                    return split
        return frozen

    def _augmentations(self, measured: Measurements, trains: bool) -> tuple[bool, bool, Colour]:
        turns, flips, colour = self._settings.turns, self._settings.flips, self._settings.colour
        if not trains:
            return bool(turns), bool(flips), colour or "mild"
        turns, flips, colour = probes.settled_views((turns, flips, colour), measured.symmetries)
        self._reasons.append(
            f"Training views: {'with' if turns else 'no'} quarter turns, "
            f"{'with' if flips else 'no'} flips, colour changes {colour}. Unless a flag says "
            "otherwise, a change is used where changed images look like the set's own."
        )
        return turns, flips, colour

    def _try_sizes(
        self, labels: Sequence[LabelledImage], speeds: Speeds, measured: Measurements
    ) -> SizeTrials | None:
        def affordable(sizes: list[int]) -> int:
            each = (
                sum(speeds.frozen(size) + speeds.decoding for size in sizes) * distributed.count()
            )
            return int(_TRIAL_SHARE * self._settings.seconds / each)

        if self._settings.size:
            return None
        return try_sizes(labels, self._encoder, self._side, measured, affordable)

    def _explain(
        self, budget: Budget, split: Split, likeness: float, familiar: bool, trains: bool
    ) -> None:
        settings, said = self._settings, []
        if familiar and not trains and settings.steps is None:
            said.append(
                f"The starting encoder already tells these images apart (mean likeness "
                f"{likeness:.2f}), and training at a small size would cost accuracy. The run uses "
                f"a larger image size instead: {split.size} px. --steps N trains all the same."
            )
        elif split.steps == 0:
            why = "--steps is 0" if settings.steps == 0 else "--time leaves no room for training"
            said.append(f"{why}, so the starting encoder is used as it is, at {split.size} px.")
        else:
            about = "" if settings.steps else "about "
            said.append(
                f"Adapting the last {self._blocks} of {self._encoder.depth} blocks at {split.size} "
                f"px for {about}{split.steps:,} steps. The starting encoder works at "
                f"{split.start_size} px."
            )
        useful = most_useful_steps(split.train_images, budget.batch_size) if trains else 0
        if settings.steps is None and split.steps == useful and split.size == self._sizes[-1]:
            said.append("More time would not help, so the run may end before --time.")
        if 0 < split.train_images < 0.9 * budget.images:
            finishing = format_duration(split.finishing_seconds)
            said.append(
                f"Training on a sample of {split.train_images:,} images. Labelling all "
                f"{budget.images:,} afterwards takes about {finishing}."
            )
        self._reasons[:0] = said
        if split.steps == 0:
            self._reasons[len(said) :] = []

    def _explain_sizes(self, split: Split, trials: SizeTrials | None) -> None:
        largest = max(split.size, split.start_size)
        tried = trials.explained(largest, skips_training=not split.steps) if trials else None
        self._reasons += filter(None, [tried])
