"""BYOL: Grill et al., "Bootstrap Your Own Latent", 2020.

The online network predicts what a slowly moving target network makes of the other view. There
are no negatives.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from twinlens.core.settings.methods import BYOLSettings
from twinlens.core.settings.views import View
from twinlens.methods.base import (
    Batch,
    Method,
    Outputs,
    hidden_layers,
    hidden_width,
    in_full_precision,
    linear_norm_relu,
    make_teacher,
    update_teacher,
)
from twinlens.methods.simsiam import mean_cosine

_hidden_layer = partial(linear_norm_relu, bias=True)


class BYOL(Method):
    def __init__(
        self,
        encoder: nn.Module,
        views: Sequence[View],
        settings: BYOLSettings,
        other_encoder: nn.Module | None = None,
    ) -> None:
        """Given `other_encoder`, a second draw of random weights, the target starts on its own."""
        super().__init__(encoder, views)
        self.settings = settings
        d, width = settings.output_width, hidden_width(encoder, settings)
        self.projector = self._new_projector()
        self.predictor = nn.Sequential(*_hidden_layer(d, width), nn.Linear(width, d, bias=False))
        if other_encoder is None:
            self.target_encoder = make_teacher(encoder)
            self.target_projector = make_teacher(self.projector)
        else:
            self.target_encoder = make_teacher(other_encoder)
            self.target_projector = make_teacher(self._new_projector())

    def _new_projector(self) -> nn.Sequential:
        hidden, width = hidden_layers(self.encoder, self.settings, _hidden_layer)
        return nn.Sequential(*hidden, nn.Linear(width, self.settings.output_width, bias=False))

    def forward(self, batch: Batch) -> Outputs:
        online1, online2 = map(self.projector, map(self.encoder, batch.views, batch.keep))
        with torch.no_grad():
            z1, z2 = map(self.target_projector, map(self.target_encoder, batch.views, batch.keep))
        return {"z1": z1, "z2": z2, "p1": self.predictor(online1), "p2": self.predictor(online2)}

    def loss(self, outputs: Outputs) -> Tensor:
        return byol_loss(**outputs)

    def after_step(self, outputs: Outputs, ema: float) -> None:
        update_teacher(self.target_encoder, self.encoder, ema)
        update_teacher(self.target_projector, self.projector, ema)


@in_full_precision
def byol_loss(p1: Tensor, p2: Tensor, z1: Tensor, z2: Tensor) -> Tensor:
    """BYOL's squared distance between unit vectors, summed over both directions: 0 to 8.

    `p1`, `p2` are the online network's predictions and `z1`, `z2` the target network's
    projections, all (B, d).
    """
    return 4 - 2 * mean_cosine(p1, z2.detach()) - 2 * mean_cosine(p2, z1.detach())
