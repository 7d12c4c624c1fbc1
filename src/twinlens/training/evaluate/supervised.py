"""Training on labelled random views, which linear probes and fine-tuning share."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from twinlens.core.settings.training import Optimisation, TrainingFlags
from twinlens.core.settings.views import View
from twinlens.core.system.hardware import Hardware
from twinlens.data.augment.sampling import derived_seed, steps_per_epoch
from twinlens.data.cache.stores import WholeCache
from twinlens.methods.base import Method
from twinlens.training.batches import PixelBatches
from twinlens.training.generators import forked_generators
from twinlens.training.loop import train
from twinlens.training.schedules import Plan

_LEAST_STEPS_AN_EPOCH = 16
_LEAST_BATCH = 16
_PIXELS_A_PASS = {"cuda": 64 * 224**2, "other": 16 * 224**2}


@dataclass(frozen=True)
class Schedule:
    optimisation: Optimisation
    epochs: int
    batch_size: int

    def fitted(
        self, image_count: int, epochs: int | None, batch_size: int | None, lr: float | None
    ) -> Self:
        """With the user's choices, and rates for a batch that the set can fill."""
        suitable = max(image_count // _LEAST_STEPS_AN_EPOCH, _LEAST_BATCH)
        batch_size = batch_size or min(self.batch_size, suitable, image_count)
        epochs = epochs or self.epochs
        warmup = self.optimisation.warmup_epochs * min(epochs / self.epochs, 1)
        rates = replace(self.optimisation.for_batch(batch_size, lr), warmup_epochs=warmup)
        return replace(self, optimisation=rates, epochs=epochs, batch_size=batch_size)


@dataclass(frozen=True)
class SupervisedData:
    """What is learnt from, for how long, and where."""

    pixels: WholeCache
    labels: np.ndarray  # one for each row of `pixels`, from 0
    classes: int
    size: int
    schedule: Schedule
    hardware: Hardware
    seed: int = 0
    micro_batch: int | None = None

    @property
    def views(self) -> list[View]:
        return [View(self.size, crop_area=(0.08, 1.0), flip=0.5)]

    def seeded(self) -> AbstractContextManager[None]:
        return forked_generators(self.hardware.device, derived_seed(self.seed))


def train_on(data: SupervisedData, method: Method) -> None:
    schedule, device, count = data.schedule, data.hardware.device, len(data.labels)
    batch_size = schedule.batch_size
    steps = schedule.epochs * steps_per_epoch(count, batch_size)
    source = PixelBatches(
        data.pixels, method.views, batch_size, data.seed, device, targets=data.labels
    )
    budget = _PIXELS_A_PASS.get(device.type, _PIXELS_A_PASS["other"])
    flags = TrainingFlags(micro_batch=data.micro_batch or max(budget // data.size**2, 2))
    train(
        method, source, Plan(schedule.optimisation, steps, batch_size, count), data.hardware, flags
    )
