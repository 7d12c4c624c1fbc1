"""How a student learns the teacher's answers (Hinton, Vinyals and Dean, 2015), and its points."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from twinlens.core.settings.training import Optimisation
from twinlens.core.settings.views import View
from twinlens.encoders.encoder import Encoder
from twinlens.methods.base import Batch, Method, Outputs
from twinlens.model.classify.classifier import Classifier, LinearTagger
from twinlens.model.spaces.space import familiarity_of
from twinlens.training.adapt.plan import FitPlan

_RIDGE, _LEAST_PROBABILITY = 1e-3, 1e-4
_RATE, _TRANSFORMER_RATE = 2e-3, 2e-4
_LEAST_CROP = 0.8  # of the area. The teacher's answer is for the whole image
_MOST_REPEATS = 10


def training_view(plan: FitPlan, size: int) -> View:
    """Turned and flipped as in the run's own training. Colour may be the answer, so it stays."""
    return View(
        size,
        crop_area=(_LEAST_CROP, 1.0),
        antialias=False,
        flip=0.5 if plan.flips else 0.0,
        quarter_turns=plan.turns,
    )


def optimisation(encoder: Encoder) -> Optimisation:
    return Optimisation(
        lr=_RATE if encoder.size_step == 1 else _TRANSFORMER_RATE,
        head_lr=3e-3,
        weight_decay=0.05,
        schedule="trapezoid",
        warmup_steps=20,
    )


def with_rare_ones_repeated(rows: np.ndarray, said: np.ndarray) -> np.ndarray:
    """`said` (rows, classes) is bool. Otherwise a rare class would cost too little to ignore."""
    counts = said.sum(axis=0)
    repeats = (said * np.sqrt(counts.max() / np.maximum(counts, 1))).max(axis=1)
    return np.repeat(rows, np.clip(repeats, 1, _MOST_REPEATS).astype(int))


class Distillation(Method):
    """A batch's targets are the teacher's probabilities, and its points beside them.

    Learning the points keeps the embeddings of use beyond these classes.
    """

    supervised = True

    def __init__(
        self,
        encoder: nn.Module,
        views: Sequence[View],
        probabilities: np.ndarray,
        points: np.ndarray,
        exclusive: bool,
    ) -> None:
        """The head starts fitted to these answers of the teacher."""
        super().__init__(encoder, views)
        width, self.exclusive = cast(int, encoder.width), exclusive
        self.norm = nn.BatchNorm1d(width, affine=False)
        self.projection = nn.Linear(width, points.shape[1], bias=False)
        self.head = nn.Linear(points.shape[1], probabilities.shape[1])
        self._fit_head(torch.from_numpy(points), torch.from_numpy(probabilities))

    def forward(self, batch: Batch) -> Outputs:
        assert batch.targets is not None
        projected = self.projection(self.norm(self.encoder(batch.views[0]).float()))
        return {"projected": projected, "targets": batch.targets}

    def loss(self, outputs: Outputs) -> Tensor:
        sizes = [self.head.out_features, self.head.in_features]
        probabilities, wanted = outputs["targets"].split(sizes, dim=1)
        points = F.normalize(outputs["projected"], dim=1)
        logits = self.head(points)
        if self.exclusive:
            answers = F.cross_entropy(logits, probabilities)
        else:
            answers = F.binary_cross_entropy_with_logits(logits, probabilities) * sizes[0]
        distance = (points - wanted).square().sum(dim=1).mean()
        self.log(answers=answers, distance=distance)
        return answers + distance

    @torch.no_grad()
    def as_classifier(self, classes: Sequence[str], embeddings: np.ndarray) -> Classifier:
        """`embeddings` are the student's, of a sample of the images."""
        centre, variance = self.norm.running_mean, self.norm.running_var
        assert centre is not None and variance is not None
        landmarks, familiar_range = familiarity_of(embeddings - centre.numpy())
        arrays: dict[str, Tensor | np.ndarray] = {
            "centre": centre,
            "projection": (self.projection.weight / (variance + self.norm.eps).sqrt()).T,
            "weight": self.head.weight.detach(),
            "bias": self.head.bias.detach(),
            "landmarks": landmarks,
            "familiar_range": familiar_range,
        }
        return (Classifier if self.exclusive else LinearTagger)(classes, arrays)

    @torch.no_grad()
    def _fit_head(self, points: Tensor, probabilities: Tensor) -> None:
        if self.exclusive:
            logits = probabilities.clamp_min(_LEAST_PROBABILITY).log()
        else:
            logits = probabilities.logit(_LEAST_PROBABILITY)
        centred = points - points.mean(dim=0)
        scatter = centred.T @ centred + _RIDGE * len(points) * torch.eye(points.shape[1])
        weight = torch.linalg.solve(scatter, centred.T @ logits)
        self.head.weight.copy_(weight.T)
        self.head.bias.copy_((logits - points @ weight).mean(dim=0))
