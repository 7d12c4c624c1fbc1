"""MoCo v3: Chen, Xie and He, "An Empirical Study of Training Self-Supervised Vision
Transformers", 2021.

MoCo without the queue: the negatives are the batch's other keys. The query network gains a
predictor, and the loss runs in both directions.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from twinlens.core.settings.methods import MoCoV3Settings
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


class MoCoV3(Method):
    def __init__(self, encoder: nn.Module, views: Sequence[View], settings: MoCoV3Settings) -> None:
        super().__init__(encoder, views)
        self.settings = settings
        d = settings.output_width
        hidden, width = hidden_layers(encoder, settings, linear_norm_relu)
        self.projector = nn.Sequential(
            *hidden, nn.Linear(width, d, bias=False), nn.BatchNorm1d(d, affine=False)
        )
        width = hidden_width(encoder, settings)
        self.predictor = nn.Sequential(*linear_norm_relu(d, width), nn.Linear(width, d, bias=False))
        if settings.predictor_batch_norm:
            self.predictor.append(nn.BatchNorm1d(d, affine=False))
        self.key_encoder = make_teacher(encoder)
        self.key_projector = make_teacher(self.projector)

    def before_step(self, step: int, ema: float) -> None:
        update_teacher(self.key_encoder, self.encoder, ema)
        update_teacher(self.key_projector, self.projector, ema)

    def forward(self, batch: Batch) -> Outputs:
        z1, z2 = map(self.projector, map(self.encoder, batch.views, batch.keep))
        with torch.no_grad():
            k1, k2 = map(self.key_projector, map(self.key_encoder, batch.views, batch.keep))
        return {"k1": k1, "k2": k2, "q1": self.predictor(z1), "q2": self.predictor(z2)}

    def loss(self, outputs: Outputs) -> Tensor:
        return moco_v3_loss(**outputs, temperature=self.settings.temperature)


@in_full_precision
def moco_v3_loss(
    q1: Tensor, q2: Tensor, k1: Tensor, k2: Tensor, *, temperature: float = 0.2
) -> Tensor:
    """MoCo v3's symmetrised InfoNCE within the batch, each direction scaled by 2 * temperature.

    `q1`, `q2` are the two views' predictions and `k1`, `k2` their momentum keys, all (B, d).
    """

    def contrast(queries: Tensor, keys: Tensor) -> Tensor:
        logits = normalize(queries) @ normalize(keys.detach()).T / temperature
        same_image = torch.arange(len(logits), device=logits.device)
        return 2 * temperature * cross_entropy(logits, same_image)

    return contrast(q1, k2) + contrast(q2, k1)
