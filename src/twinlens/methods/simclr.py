"""SimCLR: Chen et al., "A Simple Framework for Contrastive Learning of Visual
Representations", 2020.

One network sees two views of each image. Each view must find its twin among all the other views
of the batch, so a large batch helps.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from twinlens.core.settings.methods import SimCLRSettings
from twinlens.core.settings.views import View
from twinlens.methods.base import (
    Batch,
    Method,
    Outputs,
    hidden_layers,
    in_full_precision,
    linear_norm_relu,
)


class SimCLR(Method):
    def __init__(self, encoder: nn.Module, views: Sequence[View], settings: SimCLRSettings) -> None:
        super().__init__(encoder, views)
        self.settings = settings
        d = settings.output_width
        hidden, width = hidden_layers(encoder, settings, linear_norm_relu)
        # The authors' code ends in a batch norm that has a scale but no shift.
        self.projector = nn.Sequential(
            *hidden, nn.Linear(width, d, bias=False), nn.BatchNorm1d(d, affine=False)
        )
        self.output_scale = nn.Parameter(torch.ones(d))

    def forward(self, batch: Batch) -> Outputs:
        # Both views form one batch, with one set of batch-norm statistics.
        first, second = batch.views
        if first.shape == second.shape and all(keep is None for keep in batch.keep):
            features = self.encoder(torch.cat([first, second]), None)
        else:
            features = torch.cat(list(map(self.encoder, batch.views, batch.keep)))
        z1, z2 = (self.projector(features) * self.output_scale).chunk(2)
        return {"z1": z1, "z2": z2}

    def loss(self, outputs: Outputs) -> Tensor:
        return simclr_loss(**outputs, temperature=self.settings.temperature)


@in_full_precision
def simclr_loss(z1: Tensor, z2: Tensor, *, temperature: float = 0.1) -> Tensor:
    """SimCLR's NT-Xent over the two views' projections, (B, d) each.

    As in the authors' code, the two directions are summed: twice the mean over the 2B rows.
    """
    z = normalize(torch.cat([z1, z2]))
    itself = torch.eye(len(z), dtype=torch.bool, device=z.device)
    logits = (z @ z.T / temperature).masked_fill(itself, -torch.inf)
    other_view = torch.arange(len(z), device=z.device).roll(len(z1))
    return 2 * cross_entropy(logits, other_view)
