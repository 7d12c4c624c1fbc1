"""How a pretrained encoder is continued: the views, the optimiser and the method's start."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from twinlens.core.settings.fit import FitSettings
from twinlens.core.settings.methods import (
    MethodSettings,
    PrototypeSettings,
    adaptation_settings,
    with_stop_gradient,
)
from twinlens.core.settings.training import Optimisation
from twinlens.core.settings.views import View
from twinlens.encoders.encoder import Encoder
from twinlens.methods.base import Method
from twinlens.methods.msn import MaskedSiamese
from twinlens.methods.simsiam import SimSiam
from twinlens.model.spaces.space import k_means, principal_axes, unit
from twinlens.training.adapt.plan import FOCAL_SIDE, LEARNING_RATE, FitPlan

_JITTER = {"none": (0.0,) * 4, "mild": (0.2, 0.2, 0.2, 0.0), "strong": (0.4, 0.4, 0.2, 0.1)}
_SINKHORN_ROUNDS = 3
_HEAD_OUTPUT_LENGTH = 10.0  # sets how far one AdamW step turns the head's output
# SimSiam has no teacher to hold it back, and at MSN's rate it loses most of the features' rank.
_SIMSIAM_RATE, _SIMSIAM_STEPS = 2e-5, 200  # a longer run is slowed to go no further


def method_settings(settings: FitSettings, plan: FitPlan, image_count: int) -> MethodSettings:
    chosen = plan.simsiam or adaptation_settings(settings.method, image_count, plan.batch_size)
    if isinstance(chosen, PrototypeSettings):
        chosen = replace(
            chosen,
            prototypes=settings.prototypes or chosen.prototypes,
            sinkhorn_rounds=_SINKHORN_ROUNDS if settings.sinkhorn else 0,
        )
    return with_stop_gradient(chosen, settings.stop_gradient)


def large_view(plan: FitPlan) -> View:
    return View(
        plan.size,
        crop_area=(0.4, 1.0),
        antialias=False,  # the crops only enlarge, or nearly so
        flip=0.5 if plan.flips else 0.0,
        quarter_turns=plan.turns,
        jitter=_JITTER[plan.colour],  # type: ignore[arg-type]
        grey=0.2 if plan.colour == "strong" else 0.0,
        mask_ratio=plan.mask_ratio,
    )


def training_views(plan: FitPlan, view_count: int | None, encoder: Encoder) -> tuple[View, ...]:
    """A plain view is a target: the image or a neighbour of it, from the cached tokens."""
    masked = large_view(plan)
    focal_size = max(round(FOCAL_SIDE * plan.size / encoder.size_step), 1) * encoder.size_step
    if not encoder.takes(focal_size):  # the small crop is then enlarged
        focal_size = plan.size
    focal = replace(masked, size=focal_size, crop_area=(0.15, 0.4), mask_ratio=0.0)
    plain = View(plan.size)
    return {None: (plain, masked, focal), 1: (masked,), 2: (masked, plain)}[view_count]


def optimisation(plan: FitPlan, settings: FitSettings) -> Optimisation:
    lr = settings.lr or plan.learning_rate
    if lr is None and settings.method == "simsiam":
        lr = _SIMSIAM_RATE * _SIMSIAM_STEPS / max(plan.steps, _SIMSIAM_STEPS)
    chosen = Optimisation(
        optimiser="adamw",
        lr=LEARNING_RATE,
        head_lr=1e-3,
        clip_norm=3.0,
        schedule="trapezoid",
        warmup_steps=12,
        ema=0.98,
    )
    return chosen.for_batch(plan.batch_size, lr)


@torch.no_grad()
def start_from_features(method: Method, features: np.ndarray, seed: int) -> None:
    """The first step then already has targets that mean something, so a few hundred suffice."""
    if isinstance(method, MaskedSiamese):
        _start_prototypes(method, features, seed)
    elif isinstance(method, SimSiam) and method.settings.direct_predictor:
        _fix_projector(method, features)


def _fix_projector(method: SimSiam, features: np.ndarray) -> None:
    """As the features' PCA. One that learnt would turn all its axes to the few easiest."""
    linear = method.projector[0]
    assert isinstance(linear, nn.Linear)
    projection = principal_axes(features, whitening=1.0, axes=linear.out_features)[1]
    # A batch norm before the layer divides each feature by its spread; the weights undo that.
    weight = unit(projection.T * features.std(axis=0))
    linear.requires_grad_(False).weight.zero_()
    linear.weight[: len(weight)] = torch.from_numpy(weight)
    method.projector.insert(0, nn.BatchNorm1d(linear.in_features, affine=False))


def _start_prototypes(method: MaskedSiamese, features: np.ndarray, seed: int) -> None:
    """The head starts as the features' PCA, and the prototypes as their k-means."""
    linear = method.head[-1]
    assert isinstance(linear, nn.Linear)
    centre, projection = principal_axes(features, whitening=0.5, axes=linear.out_features)
    # The batch norm before the layer divides each feature by its spread; the weights undo that.
    weight = _HEAD_OUTPUT_LENGTH * projection.T * features.std(axis=0)
    linear.weight.zero_()
    linear.weight[: len(weight)] = torch.from_numpy(weight)
    outputs = np.zeros((len(features), linear.out_features), np.float32)
    outputs[:, : len(weight)] = unit((features - centre) @ projection)
    centres = k_means(outputs, len(method.prototypes), seed)[0]
    method.prototypes[: len(centres)] = torch.from_numpy(unit(centres))
    method.reset_target()
