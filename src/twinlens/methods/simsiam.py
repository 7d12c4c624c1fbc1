"""SimSiam: Chen and He, "Exploring Simple Siamese Representation Learning", 2021.

One network sees two views, and a predictor matches each view's projection to the other's. There
are no negatives and no momentum encoder: the stop-gradient alone prevents collapse.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from twinlens.core.settings.methods import SimSiamSettings
from twinlens.core.settings.views import View
from twinlens.methods.base import (
    Batch,
    Method,
    Outputs,
    hidden_layers,
    in_full_precision,
    linear_norm_relu,
    linear_relu,
)
from twinlens.methods.direct_predictor import DirectPredictor


class SimSiam(Method):
    def __init__(
        self, encoder: nn.Module, views: Sequence[View], settings: SimSiamSettings
    ) -> None:
        super().__init__(encoder, views)
        self.settings = settings
        d, bottleneck = settings.output_width, settings.predictor_width
        layer = linear_relu if settings.head_batch_norm == "none" else linear_norm_relu
        # PyTorch's default initialisation matters here: smaller weights may not converge.
        hidden, width = hidden_layers(encoder, settings, layer)
        ends_in_norm = settings.head_batch_norm == "all"
        self.projector = nn.Sequential(*hidden, nn.Linear(width, d, bias=not ends_in_norm))
        if ends_in_norm:
            self.projector.append(nn.BatchNorm1d(d, affine=False))
        self.predictor: nn.Module = nn.Identity()
        if settings.predictor and settings.direct_predictor:
            self.predictor = DirectPredictor(d)
        elif settings.predictor:
            self.predictor = nn.Sequential(*layer(d, bottleneck), nn.Linear(bottleneck, d))
            self.predictor.requires_grad_(settings.predictor_learns)

    def forward(self, batch: Batch) -> Outputs:
        # One view at a time, so that each has its own batch-norm statistics.
        z1 = self.projector(self.encoder(batch.views[0], batch.keep[0]))
        only_a_target = self.settings.stop_gradient and not self.settings.symmetric
        with torch.no_grad() if only_a_target else nullcontext():
            z2 = self.projector(self.encoder(batch.views[1], batch.keep[1]))
        return {"z1": z1, "z2": z2, "p1": self.predictor(z1), "p2": self.predictor(z2)}

    def loss(self, outputs: Outputs) -> Tensor:
        chosen = self.settings
        return simsiam_loss(
            **outputs,
            stop_gradient=chosen.stop_gradient,
            similarity=chosen.similarity,
            symmetric=chosen.symmetric,
        )

    def after_step(self, outputs: Outputs, ema: float) -> None:
        if isinstance(self.predictor, DirectPredictor) and self.settings.predictor_learns:
            self.predictor.follow(torch.cat([outputs["z1"], outputs["z2"]]))


@in_full_precision
def simsiam_loss(
    p1: Tensor,
    p2: Tensor,
    z1: Tensor,
    z2: Tensor,
    *,
    stop_gradient: bool = True,
    similarity: Literal["cosine", "cross-entropy"] = "cosine",
    symmetric: bool = True,
) -> Tensor:
    """SimSiam's symmetrised negative cosine, from -1 to 1.

    `p1`, `p2` are the two views' predictions and `z1`, `z2` their projections, all (B, d).
    Without `stop_gradient` the projections take a gradient too, and training collapses. The paper
    also tries the cross-entropy between softmaxes (§4.5), and `p1` against `z2` alone (§4.6).
    """

    def distance(p: Tensor, z: Tensor) -> Tensor:
        z = z.detach() if stop_gradient else z
        return -mean_cosine(p, z) if similarity == "cosine" else cross_entropy(p, z.softmax(dim=1))

    return (distance(p1, z2) + distance(p2, z1)) / 2 if symmetric else distance(p1, z2)


def mean_cosine(first: Tensor, second: Tensor) -> Tensor:
    return (normalize(first) * normalize(second)).sum(dim=1).mean()
