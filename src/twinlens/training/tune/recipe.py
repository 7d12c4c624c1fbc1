"""How the labels train the encoder: the view and the optimiser."""

from dataclasses import replace

from twinlens.core.settings.training import Optimisation
from twinlens.core.settings.views import View
from twinlens.training.adapt.plan import FitPlan
from twinlens.training.adapt.recipe import large_view

_LEARNING_RATE = 3e-5
_LEAST_CROP, _LEAST_CROP_OF_TAGS = 0.5, 0.8  # a tag may rest on one corner


def training_view(plan: FitPlan, exclusive: bool) -> View:
    area = _LEAST_CROP if exclusive else _LEAST_CROP_OF_TAGS
    return replace(large_view(plan), crop_area=(area, 1.0), mask_ratio=0.0)


def optimisation(batch_size: int, lr: float | None) -> Optimisation:
    chosen = Optimisation(
        lr=_LEARNING_RATE, head_lr=3e-3, clip_norm=3.0, schedule="trapezoid", warmup_steps=8
    )
    return chosen.for_batch(batch_size, lr)
