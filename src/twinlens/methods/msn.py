"""MSN: Assran et al., "Masked Siamese Networks for Label-Efficient Learning", 2022.

The target network sees a whole view and assigns it, sharply, to learnt prototypes. The anchor
network sees masked and focal views and must predict that assignment. ME-MAX keeps every
prototype in use. The first view is the target's, and all others are anchors.
"""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from twinlens.core.settings.methods import MSNSettings, PrototypeSettings
from twinlens.core.settings.views import View
from twinlens.methods.base import (
    Batch,
    Method,
    Outputs,
    by_image,
    by_view,
    hidden_layers,
    in_full_precision,
    make_teacher,
    update_teacher,
)


class MaskedSiamese(Method):
    """The networks and prototypes, which PMSN shares."""

    def __init__(
        self, encoder: nn.Module, views: Sequence[View], settings: PrototypeSettings
    ) -> None:
        super().__init__(encoder, views)
        self.settings = settings
        d = settings.output_width
        hidden, width = hidden_layers(
            encoder, settings, lambda m, n: [_linear(m, n), nn.BatchNorm1d(n), nn.GELU()]
        )
        if settings.input_batch_norm:
            hidden.insert(0, nn.BatchNorm1d(cast(int, encoder.width), affine=False))
        self.head = nn.Sequential(*hidden, _linear(width, d))
        self.prototypes = nn.Parameter(
            torch.empty(settings.prototypes, d).uniform_(-(d**-0.5), d**-0.5)
        )
        self.target_encoder = make_teacher(encoder)
        self.target_head = make_teacher(self.head)

    def forward(self, batch: Batch) -> Outputs:
        with torch.no_grad():
            target_features = self.target_encoder(batch.views[0], batch.keep[0])
            targets = self.target_head(target_features)
        anchors = [
            by_image(self.head(self.encoder(images, keep)), view.count)
            for view, images, keep in zip(
                self.views[1:], batch.views[1:], batch.keep[1:], strict=True
            )
        ]
        return {
            "anchors": torch.cat(anchors, dim=1),  # (B, V, d)
            "targets": targets,
            "target_features": target_features,
        }

    def terms(self, outputs: Outputs, prior_exponent: float = 0.0) -> tuple[Tensor, Tensor]:
        """The cross-entropy, and the mean prediction's divergence from the prior."""
        return prototype_terms(
            by_view(outputs["anchors"]),
            outputs["targets"],
            self.prototypes,
            self.settings.temperature,
            self.settings.target_temperature,
            self.settings.sinkhorn_rounds,
            prior_exponent,
        )

    def after_step(self, outputs: Outputs, ema: float) -> None:
        update_teacher(self.target_encoder, self.encoder, ema)
        update_teacher(self.target_head, self.head, ema)

    def reset_target(self) -> None:
        """Make the target network a copy again, after setting the anchor network's weights."""
        self.target_encoder.load_state_dict(self.encoder.state_dict())
        self.target_head.load_state_dict(self.head.state_dict())

    @property
    def result_encoder(self) -> nn.Module:
        return self.target_encoder

    @property
    def result_head(self) -> nn.Module:
        return self.target_head


class MSN(MaskedSiamese):
    settings: MSNSettings

    def loss(self, outputs: Outputs) -> Tensor:
        cross_entropy, me_max = self.terms(outputs)
        self.log(cross_entropy=cross_entropy, me_max=me_max)
        return cross_entropy + self.settings.me_max_weight * me_max


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=0.02)
    nn.init.zeros_(layer.bias)
    return layer


@in_full_precision
def msn_loss(
    anchors: Tensor,
    targets: Tensor,
    prototypes: Tensor,
    *,
    temperature: float = 0.1,
    target_temperature: float = 0.025,
    me_max_weight: float = 1.0,
    sinkhorn_rounds: int = 3,
) -> Tensor:
    """MSN's cross-entropy plus `me_max_weight` times (log K - entropy of the mean prediction).

    `targets` is (B, d) and `prototypes` (K, d). `anchors` is (V * B, d), view after view: row
    v * B + i is view v of image i. The authors' code sharpens the targets by the power 1 / 0.25
    at temperature 0.1, which is the paper's `target_temperature` of 0.025.
    """
    cross_entropy, me_max = prototype_terms(
        anchors, targets, prototypes, temperature, target_temperature, sinkhorn_rounds
    )
    return cross_entropy + me_max_weight * me_max


@in_full_precision
def prototype_terms(
    anchors: Tensor,
    targets: Tensor,
    prototypes: Tensor,
    temperature: float,
    target_temperature: float,
    sinkhorn_rounds: int,
    prior_exponent: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """The cross-entropy, and KL(mean prediction ‖ prior).

    An exponent of 0 makes the prior uniform, and the divergence ME-MAX: log K - entropy.
    """
    log_predictions = log_assignments(anchors, prototypes, temperature)
    wanted = target_assignments(targets, prototypes, target_temperature, sinkhorn_rounds)
    cross_entropy = -(wanted * log_predictions.unflatten(0, (-1, len(wanted)))).sum(dim=-1).mean()

    log_mean = log_predictions.logsumexp(dim=0) - math.log(len(anchors))
    divergence = (log_mean.exp() * (log_mean - log_power_law(prototypes, prior_exponent))).sum()
    return cross_entropy, divergence


def log_assignments(outputs: Tensor, prototypes: Tensor, temperature: float) -> Tensor:
    """Each row's log-probabilities over the prototypes, (n, K). Sharp probabilities underflow."""
    return (normalize(outputs) @ normalize(prototypes).T / temperature).log_softmax(dim=1)


@torch.no_grad()
def target_assignments(
    targets: Tensor, prototypes: Tensor, temperature: float, sinkhorn_rounds: int
) -> Tensor:
    """The probabilities to predict, (B, K). Sinkhorn evens out the prototypes' total mass."""
    log_probabilities = log_assignments(targets, prototypes, temperature)
    for _ in range(sinkhorn_rounds):
        log_probabilities = log_probabilities.log_softmax(dim=0).log_softmax(dim=1)
    return log_probabilities.exp()


def log_power_law(prototypes: Tensor, exponent: float) -> Tensor:
    """The log of the prior over the prototypes, (K,)."""
    ranks = torch.arange(1, len(prototypes) + 1, dtype=prototypes.dtype, device=prototypes.device)
    return (-exponent * ranks.log()).log_softmax(dim=0)
