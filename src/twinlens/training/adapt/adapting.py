"""Continuing the encoder's last blocks on the images: the views, the start and the training."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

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
from twinlens.core.system import console
from twinlens.data.augment.sampling import Randomness, batch_indices, derived_seed
from twinlens.encoders.encoder import Encoder
from twinlens.methods.base import Method
from twinlens.methods.msn import MaskedSiamese
from twinlens.methods.registry import build_method
from twinlens.methods.simsiam import SimSiam
from twinlens.model.choosing import TrainingRisks
from twinlens.model.spaces.features import Features, sample_positions
from twinlens.model.spaces.neighbours import neighbours_within
from twinlens.model.spaces.space import build_space, k_means, principal_axes, unit
from twinlens.training.adapt.plan import (
    BRIEF_ADAPTING,
    FOCAL_SIDE,
    HEAD_FITTED_ON,
    LEARNING_RATE,
    MOST_EPOCHS,
    FitPlan,
    most_useful_steps,
)
from twinlens.training.adapt.start import Start, TokenCache
from twinlens.training.batches import CachedBatches, StoredTokens
from twinlens.training.schedules import Plan
from twinlens.training.state import Diverged, TrainingResult
from twinlens.training.timed import Clock, TrainingFolder, timed_training

_JITTER = {"none": (0.0,) * 4, "mild": (0.2, 0.2, 0.2, 0.0), "strong": (0.4, 0.4, 0.2, 0.1)}
_SINKHORN_ROUNDS = 3
_HEAD_OUTPUT_LENGTH = 10.0  # sets how far one AdamW step turns the head's output
# SimSiam has no teacher to hold it back, and at MSN's rate it loses most of the features' rank.
_SIMSIAM_RATE, _SIMSIAM_STEPS = 2e-5, 200  # a longer run is slowed to go no further
_OVERTRAINED = 3 * MOST_EPOCHS
_NEIGHBOURS = 10
_NEIGHBOUR_TARGETS = 0.5  # the share of targets that are a neighbour instead of the image itself


@dataclass(frozen=True)
class Adapted:
    encoder: Encoder
    training: TrainingResult
    risks: TrainingRisks
    prototypes: np.ndarray | None
    """(K, width + 1): the product with an embedding and a 1 is largest for its prototype."""


def train_top(
    settings: FitSettings,
    plan: FitPlan,
    start: Start,
    tokens: TokenCache,
    fingerprint: str,
    clock: Clock,
    folder: TrainingFolder,
) -> Adapted:
    count, features = len(tokens.rows), Features(tokens.features)
    history = (*start.encoder.spec.history, f"adapted by {settings.method}")
    encoder = copy.deepcopy(start.encoder).with_spec(history=history)
    top = encoder.split(plan.blocks)[1].requires_grad_(True)
    chosen = method_settings(settings, plan, count)
    views = training_views(plan, chosen.view_count, encoder)
    method = build_method(chosen, top, views, count, settings.seed)
    sample = features.read(sample_positions(count, HEAD_FITTED_ON))
    start_from_features(method, sample, settings.seed)
    batches = _batches(tokens, start, plan, views, settings.seed)
    rates = optimisation(plan, settings)
    course, failure = Plan(rates, plan.steps, plan.batch_size, count, fingerprint), None
    seen = BRIEF_ADAPTING if plan.is_brief else math.inf
    most = most_useful_steps(count, plan.batch_size, seen) if settings.steps is None else None
    try:
        result = timed_training(method, batches, course, clock, most, folder, settings)
    except Diverged as error:
        console.warn(str(error))
        failure = f"the training loss stopped being finite after step {error.good_step}"
        result = TrainingResult(error.good_step)
    prototypes = _prototype_scorer(method) if isinstance(method, MaskedSiamese) else None
    # The student: in so short a run, its moving average still lags behind it.
    return Adapted(encoder.eval(), result, _risks(plan, result, failure), prototypes)


def _batches(
    cache: TokenCache, start: Start, plan: FitPlan, views: Sequence[View], seed: int
) -> CachedBatches:
    count = len(cache.rows)
    nearest = max(min(_NEIGHBOURS, count // 20), 1)  # more would reach into other classes
    neighbours = neighbours_within(build_space([Features(cache.features)]).points, nearest)

    def own_or_neighbours(indices: np.ndarray, randomness: Randomness) -> np.ndarray:
        whether, which = randomness.uniform(2).T
        neighbour = neighbours[indices, (which * neighbours.shape[1]).astype(int)]
        return np.where(whether < _NEIGHBOUR_TARGETS, neighbour, indices)

    return CachedBatches(
        cache.squares,
        lambda step: batch_indices(seed, step, plan.batch_size, count),
        views,
        start.hardware,
        seed,
        start.for_views,
        plan.blocks,
        streams=[derived_seed(0, number) for number in range(len(views))],
        plain=StoredTokens(cache.tokens, own_or_neighbours),
    )


def _risks(plan: FitPlan, result: TrainingResult, failure: str | None) -> TrainingRisks:
    sees_more, risk = plan.start_size > plan.size, None
    epochs = result.steps * plan.batch_size / plan.train_images
    if epochs > _OVERTRAINED and result.steps > most_useful_steps(
        plan.train_images, plan.batch_size
    ):
        risk = f"{epochs:,.0f} passes over the same images invite learning them by heart"
    elif plan.familiar and sees_more:
        risk = "it already knows such images and sees them at a larger size"
    if result.collapse:
        risk = "the adapted encoder's outputs collapsed"
    return TrainingRisks(failure, risk, sees_more)


@torch.no_grad()
def _prototype_scorer(method: MaskedSiamese) -> np.ndarray:
    """The target's head, whose batch norm has seen whole images, is an affine map in evaluation."""
    head, width = method.target_head.eval(), cast(int, method.encoder.width)
    bias = head(torch.zeros(1, width))
    affine = torch.cat([head(torch.eye(width)) - bias, bias]).T
    return (nn.functional.normalize(method.prototypes, dim=1) @ affine).numpy()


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
