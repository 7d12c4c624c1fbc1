"""Making `fit`'s choices from a sample of the images, the machine's speed and the time."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from twinlens import ranks
from twinlens.adaptation import probes
from twinlens.adaptation.budget import Budget, Speeds, Split
from twinlens.adaptation.choices import BATCH_SIZE, MASK_RATIO, Choices, most_useful_steps
from twinlens.adaptation.timing import timed, training_seconds
from twinlens.classify.features import sample_positions
from twinlens.console import format_duration
from twinlens.data.labels import LabelledImage
from twinlens.data.preprocessing import Preprocessing, stream_pixels
from twinlens.data.sources import ImageRef
from twinlens.data.survey import Survey
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.frozen import as_images, run_frozen
from twinlens.errors import InputError
from twinlens.hardware import Hardware
from twinlens.settings.fit import Colour, FitSettings
from twinlens.stopwatch import Stopwatch

_PATCHES_A_SIDE = (5, 7, 9, 12)  # fewer than 5 was clearly worse
_SMALL_SAMPLE, _LARGE_SAMPLE, _LABEL_SAMPLE = 96, 48, 64
_GPU_SAMPLE_FACTOR = 4
# Labels show that the starting encoder suffices if it is this accurate, and only at full size.
_ACCURATE, _LOST_WHEN_SMALL = 0.9, 0.1
_HEAVY_SHRINKING = 6


class Planner:
    """The sizes in `settings` must already be whole numbers of patches."""

    def __init__(
        self,
        settings: FitSettings,
        encoder: Encoder,
        frozen: Encoder,
        hardware: Hardware,
        seen: Survey,
    ) -> None:
        self._settings, self._encoder, self._hardware, self._seen = (
            settings,
            encoder,
            hardware,
            seen,
        )
        self._frozen = frozen.with_spec(pooling="cls")
        self._blocks = settings.blocks or max(round(encoder.depth / 3), 1)
        self._sizes = [settings.size] if settings.size else _size_ladder(encoder)
        self._reasons: list[str] = []
        if self._blocks > encoder.depth:
            raise InputError(
                f"--blocks is {self._blocks}, and {encoder.spec.architecture} has "
                f"{encoder.depth}. Give {encoder.depth} or fewer."
            )
        if settings.mask_ratio and encoder.patch_size is None:
            raise InputError(
                f"{encoder.spec.architecture} has no tokens to mask. Leave out --mask-ratio."
            )

    def choose(
        self,
        images: Sequence[ImageRef],
        labels: Sequence[LabelledImage],
        count: int,
        watch: Stopwatch,
    ) -> Choices:
        """`count` images will be embedded; `images` are those that training may see."""
        settings, encoder = self._settings, self._encoder
        factor = 1 if self._hardware.device.type == "cpu" else _GPU_SAMPLE_FACTOR
        small = self._sample(images, _SMALL_SAMPLE * factor, self._sizes[0])
        small_features, small_seconds = self._timed_pass(small)
        # With --size and --steps there is no size to choose, so a look at the size in use will do.
        exact = settings.size is not None and settings.steps is not None
        large_size = self._sizes[0] if exact else max(encoder.spec.size, *self._sizes)
        large_features, large_seconds = small_features, small_seconds
        if large_size != self._sizes[0]:
            large = self._sample(images, _LARGE_SAMPLE * factor, large_size)
            large_features, large_seconds = self._timed_pass(large)
        likeness = probes.mean_likeness(large_features)
        familiar = probes.is_familiar(likeness) or self._labels_need_full_size(labels)

        trains = settings.steps != 0 and (
            not familiar or settings.steps is not None or settings.keep in ("adapted", "both")
        )
        turns, flips, colour = self._augmentations(small, small_features, trains)
        speeds = Speeds(
            small=(self._sizes[0], small_seconds / ranks.count()),
            large=(large_size, large_seconds / ranks.count()),
            training=self._training_seconds(small[: 32 * factor]) if trains and not exact else 0.0,
            decoding=self._seen.seconds_per_image / min(os.cpu_count() or 1, 2 * ranks.count()),
            trained_share=self._blocks / encoder.depth,
        )
        batch_size = settings.batch_size or max(min(BATCH_SIZE, len(images)), 2)
        side = max(self._seen.median_size)
        budget = Budget(speeds, settings.seconds - watch.seconds, count, batch_size, side)
        split = self._split(budget, trains, familiar, watch)
        split = replace(split, train_images=min(split.train_images, len(images)))
        self._explain(budget, split, likeness, familiar, trains)

        is_vit = encoder.patch_size is not None
        ratio = MASK_RATIO if is_vit else 0.0
        return Choices(
            size=split.size,
            start_size=split.start_size,
            # The mean patch adds texture and colour, which tiles need and photographs do not.
            features=(settings.features or ("cls" if familiar else "cls+mean"))
            if is_vit
            else "cls",
            blocks=self._blocks,
            batch_size=batch_size,
            mask_ratio=ratio if settings.mask_ratio is None else settings.mask_ratio,
            turns=turns,
            flips=flips,
            colour=colour,
            train_images=split.train_images,
            precision=self._hardware.precision_flag,
            steps=split.steps,
            familiar=familiar,
            finishing_seconds=split.finishing_seconds,
            reasons=self._reasons,
        )

    def _split(self, budget: Budget, trains: bool, familiar: bool, watch: Stopwatch) -> Split:
        settings = self._settings
        start_sizes = [settings.start_size] if settings.start_size else self._sizes
        needed = budget.least_seconds(start_sizes[0])
        if settings.steps is None and needed > budget.seconds:
            asked = "The default --time" if settings.time is None else "--time"
            raise InputError(
                f"{asked} of {format_duration(settings.seconds)} is too short: one pass over the "
                f"{budget.images:,} images at {start_sizes[0]} px needs about "
                f"{format_duration(watch.seconds + needed)} on this machine. Give --time "
                f"{format_duration(1.25 * (watch.seconds + needed))} or more, and several times "
                "that to leave room for learning."
            )
        if not trains:
            return budget.frozen_only(start_sizes)
        if familiar and settings.steps is not None:
            start_sizes = [budget.frozen_only(start_sizes).size]
        return budget.with_training(self._sizes, start_sizes, settings.steps, settings.train_images)

    def _augmentations(
        self, images: Tensor, features: Tensor, trains: bool
    ) -> tuple[bool, bool, Colour]:
        turns, flips, colour = self._settings.turns, self._settings.flips, self._settings.colour
        if trains and None in (turns, flips, colour):
            found = probes.find_symmetries(images, features, self._embed)
            turns = found.turns if turns is None else turns
            flips = found.flips if flips is None else flips
            colour = colour or ("strong" if found.hue else "mild")
        if trains:
            self._reasons.append(
                f"Training views: {'with' if turns else 'no'} quarter turns, "
                f"{'with' if flips else 'no'} flips, colour changes {colour}. Unless a flag says "
                "otherwise, a change is used where changed images look like the set's own."
            )
        return bool(turns), bool(flips), colour or "mild"

    def _labels_need_full_size(self, labels: Sequence[LabelledImage]) -> bool:
        """Catches photographs of one kind of thing, which are alike and yet well known."""
        chosen = sorted(labels, key=lambda item: item.image.name)
        chosen = [chosen[at] for at in sample_positions(len(chosen), _LABEL_SAMPLE)]
        targets = np.unique([item.label for item in chosen], return_inverse=True)[1]
        if len(self._sizes) == 1 or len(chosen) < 20 or np.bincount(targets).max() < 2:
            return False
        accuracies = []
        for size in (self._sizes[0], self._sizes[-1]):
            pixels, readable = self._read([item.image for item in chosen], size)
            accuracies.append(probes.nearest_class_accuracy(self._embed(pixels), targets[readable]))
            if accuracies[0] > 1 - _LOST_WHEN_SMALL:
                return False
        return accuracies[1] >= max(_ACCURATE, accuracies[0] + _LOST_WHEN_SMALL)

    def _explain(
        self, budget: Budget, split: Split, likeness: float, familiar: bool, trains: bool
    ) -> None:
        settings, said = self._settings, []
        if familiar and not trains and settings.steps is None:
            said.append(
                f"The starting encoder already tells these images apart (mean likeness "
                f"{likeness:.2f}), and training at a small size would cost accuracy. The time goes "
                f"into pixels instead: {split.size} px. --steps N trains all the same."
            )
        elif split.steps == 0:
            why = "--steps is 0" if settings.steps == 0 else "--time leaves no room for training"
            said.append(f"{why}, so the starting encoder is used as it is, at {split.size} px.")
        else:
            about = "" if settings.steps else "about "
            said.append(
                f"Adapting the last {self._blocks} of {self._encoder.depth} blocks at {split.size} "
                f"px for {about}{split.steps:,} steps. The starting encoder is compared at "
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
        width, height = self._seen.median_size
        largest = max(split.size, split.start_size)
        if max(width, height) >= _HEAVY_SHRINKING * largest:
            said.append(
                f"The images are about {width}×{height} px and are shrunk to {largest} px, which "
                "loses small details. If those matter, raise --size or cut the images into tiles."
            )
        self._reasons[:0] = said
        if split.steps == 0:
            self._reasons[len(said) :] = []

    def _sample(self, images: Sequence[ImageRef], count: int, size: int) -> Tensor:
        for most in (count, len(images)):  # a folder may be nearly all unreadable
            chosen = [images[at] for at in sample_positions(len(images), most)]
            pixels = self._read(chosen, size)[0]
            if len(pixels) >= 2:
                return pixels[:count]
        raise InputError("Fewer than two images can be read. Give a folder with more images.")

    def _read(self, images: Sequence[ImageRef], size: int) -> tuple[Tensor, list[int]]:
        seen, settings = self._seen, self._settings
        look = Preprocessing(size, settings.resize, bands=seen.bands, value_range=seen.value_range)
        batch = next(stream_pixels(images, look, settings, len(images)))
        return as_images(batch.pixels, self._hardware), batch.positions

    def _embed(self, images: Tensor) -> Tensor:
        return run_frozen(self._frozen, images, self._hardware)

    def _timed_pass(self, images: Tensor) -> tuple[Tensor, float]:
        """The features, and the seconds for an image once the first part has warmed the kernels."""
        first, rest = images.tensor_split([max(len(images) // 3, 1)])
        warming = self._embed(first)
        features, seconds = timed(lambda: self._embed(rest), self._hardware)
        return torch.cat([warming, features]), seconds / len(rest)

    def _training_seconds(self, images: Tensor) -> float:
        inputs = run_frozen(self._frozen.split(self._blocks)[0], images, self._hardware)
        top = self._encoder.split(self._blocks)[1]
        return training_seconds(top, inputs, self._hardware) / ranks.count()


def _size_ladder(encoder: Encoder) -> list[int]:
    """From the smallest size that works to the one that the encoder was made for."""
    step = encoder.size_step if encoder.size_step > 1 else 16
    native = max(encoder.spec.size // encoder.size_step, 1) * encoder.size_step
    return [*(n * step for n in _PATCHES_A_SIDE if n * step < native), native]
