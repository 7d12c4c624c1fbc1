"""How the labels and the guesses train the encoder: the view, the optimiser and the loss."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from twinlens.core.settings.training import Optimisation
from twinlens.core.settings.views import View
from twinlens.methods.base import Batch, Method, Outputs
from twinlens.model.spaces.space import principal_axes
from twinlens.training.adapt.plan import FitPlan
from twinlens.training.adapt.recipe import large_view
from twinlens.training.tune.lesson import UNKNOWN

_PENALTY, _HEAD_ROUNDS = 2e-5, 60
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


class PseudoLabelling(Method):
    """A linear head on the space that the classifier will work in. It is thrown away afterwards."""

    supervised = True
    centre: Tensor
    projection: Tensor

    def __init__(
        self,
        top: nn.Module,
        views: Sequence[View],
        features: np.ndarray,
        marks: np.ndarray,
        whitening: float,
        exclusive: bool,
    ) -> None:
        """The head starts fitted to these `features`, so that no step is spent on its mistakes."""
        super().__init__(top, views)
        centre, projection = principal_axes(features, whitening)
        self.register_buffer("centre", torch.from_numpy(centre))
        self.register_buffer("projection", torch.from_numpy(projection))
        self.exclusive = exclusive
        self.head = nn.utils.skip_init(nn.Linear, projection.shape[1], marks.shape[1])
        self._fit_head(self._points(torch.from_numpy(features)), torch.from_numpy(marks))

    def forward(self, batch: Batch) -> Outputs:
        assert batch.targets is not None
        return {"features": self.encoder(batch.views[0]), "marks": batch.targets}

    def loss(self, outputs: Outputs) -> Tensor:
        return self._loss(self._points(outputs["features"]), outputs["marks"])

    def _points(self, features: Tensor) -> Tensor:
        return F.normalize((features - self.centre) @ self.projection, dim=1)

    def _loss(self, points: Tensor, marks: Tensor) -> Tensor:
        logits, wanted = self.head(points), marks.clamp_min(0).float()
        if self.exclusive:
            return F.cross_entropy(logits, wanted)
        terms = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        return (terms * (marks != UNKNOWN)).sum(dim=1).mean()

    @torch.enable_grad()
    def _fit_head(self, points: Tensor, marks: Tensor) -> None:
        weight, bias = (nn.init.zeros_(each) for each in self.head.parameters())
        search = torch.optim.LBFGS(
            [weight, bias], max_iter=_HEAD_ROUNDS, line_search_fn="strong_wolfe"
        )

        def objective() -> Tensor:
            search.zero_grad()
            loss = self._loss(points, marks) + _PENALTY * weight.square().sum()
            loss.backward()
            return loss

        search.step(objective)
        search.zero_grad()
