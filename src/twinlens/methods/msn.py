"""MSN: Assran et al., "Masked Siamese Networks for Label-Efficient Learning", 2022.

The target network sees a whole view and assigns it, sharply, to learnt prototypes. The anchor
network sees masked and focal views and must predict that assignment. ME-MAX keeps every
prototype in use. The first view is the target's, and all others are anchors.
"""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from twinlens.core.settings.methods import MSNSettings, PrototypeSettings
from twinlens.core.settings.views import View
from twinlens.methods.base import (
    Batch,
    Method,
    Outputs,
    by_image,
    by_view,
    make_teacher,
    update_teacher,
)
from twinlens.methods.heads import hidden_layers
from twinlens.methods.losses.prototypes import prototype_terms


class MaskedSiamese(Method):
    """The networks and prototypes, which PMSN shares."""

    def __init__(
        self, encoder: nn.Module, views: Sequence[View], settings: PrototypeSettings
    ) -> None:
        super().__init__(encoder, views)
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
    def __init__(self, encoder: nn.Module, views: Sequence[View], settings: MSNSettings) -> None:
        super().__init__(encoder, views, settings)
        self.settings = settings

    def loss(self, outputs: Outputs) -> Tensor:
        cross_entropy, me_max = prototype_terms(
            by_view(outputs["anchors"]),
            outputs["targets"],
            self.prototypes,
            self.settings.temperature,
            self.settings.target_temperature,
            self.settings.sinkhorn_rounds,
        )
        self.log(cross_entropy=cross_entropy, me_max=me_max)
        return cross_entropy + self.settings.me_max_weight * me_max


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=0.02)
    nn.init.zeros_(layer.bias)
    return layer
