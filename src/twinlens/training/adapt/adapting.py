"""Continuing the encoder's last blocks on the images."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import nn

from twinlens.core.settings.fit import FitSettings
from twinlens.core.settings.views import View
from twinlens.core.system import console
from twinlens.data.augment.sampling import Randomness, batch_indices, derived_seed
from twinlens.encoders.encoder import Encoder
from twinlens.methods.msn import MaskedSiamese
from twinlens.methods.registry import build_method
from twinlens.model.choosing import TrainingRisks
from twinlens.model.spaces.features import Features, sample_positions
from twinlens.model.spaces.neighbours import neighbours_within
from twinlens.model.spaces.space import build_space
from twinlens.training.adapt import recipe
from twinlens.training.adapt.plan import HEAD_FITTED_ON, MOST_EPOCHS, FitPlan, most_useful_steps
from twinlens.training.adapt.start import Start, TokenCache
from twinlens.training.batches import CachedBatches
from twinlens.training.schedules import Plan
from twinlens.training.state import Diverged, TrainingResult
from twinlens.training.timed import Clock, TrainingFolder, timed_training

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
    chosen = recipe.method_settings(settings, plan, count)
    views = recipe.training_views(plan, chosen.view_count, encoder)
    method = build_method(chosen, top, views, count, settings.seed)
    sample = features.read(sample_positions(count, HEAD_FITTED_ON))
    recipe.start_from_features(method, sample, settings.seed)
    batches = _batches(tokens, start, plan, views, settings.seed)
    rates = recipe.optimisation(plan, settings)
    course, failure = Plan(rates, plan.steps, plan.batch_size, count, fingerprint), None
    most = most_useful_steps(count, plan.batch_size) if settings.steps is None else None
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
        return cache.tokens.read(np.where(whether < _NEIGHBOUR_TARGETS, neighbour, indices))

    return CachedBatches(
        lambda indices: cache.pixels.read(cache.rows[indices]),
        lambda step: batch_indices(seed, step, plan.batch_size, count),
        views,
        start.hardware,
        seed,
        trunk=start.for_views.split(plan.blocks)[0],
        patch_size=start.encoder.patch_size,
        streams=[derived_seed(0, number) for number in range(len(views))],
        plain_tokens=own_or_neighbours,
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
