"""InstDisc: Wu et al., "Unsupervised Feature Learning via Non-Parametric Instance
Discrimination", 2018.

Every image is its own class. A memory bank holds each image's recent output, and one view of
the image must pick its own row out of the bank.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from twinlens.core.settings.methods import InstDiscSettings
from twinlens.core.settings.views import View
from twinlens.methods.base import (
    Batch,
    Method,
    Outputs,
    hidden_layers,
    in_full_precision,
    linear_relu,
)

_EPSILON = 1e-7  # in NCE's denominators, as in the authors' code


class InstDisc(Method):
    bank: Tensor
    normaliser: Tensor

    def __init__(
        self,
        encoder: nn.Module,
        views: Sequence[View],
        settings: InstDiscSettings,
        image_count: int,
    ) -> None:
        super().__init__(encoder, views)
        self.settings = settings
        self.random_count = settings.noise_samples if settings.loss == "nce" else 0
        d = settings.output_width
        hidden, width = hidden_layers(encoder, settings, linear_relu)
        self.projector = nn.Sequential(*hidden, nn.Linear(width, d))
        bound = (3 / d) ** 0.5  # rows of about unit length
        self.register_buffer("bank", torch.empty(image_count, d).uniform_(-bound, bound))
        self.register_buffer("normaliser", torch.ones(()))  # NCE's Z: 1 until the first batch

    def forward(self, batch: Batch) -> Outputs:
        features = self.projector(self.encoder(batch.views[0], batch.keep[0]))
        noise = {} if batch.random is None else {"noise": batch.random % len(self.bank)}
        return {"features": features, "indices": batch.indices, **noise}

    def loss(self, outputs: Outputs) -> Tensor:
        features, indices = outputs["features"], outputs["indices"]
        temperature, count = self.settings.temperature, len(self.bank)
        if self.settings.loss == "softmax":
            return instdisc_loss(features, indices, self.bank, temperature=temperature)
        scores = _scores(features, indices, outputs["noise"], self.bank, temperature)
        estimate = count * scores.detach().mean()
        self.normaliser.copy_(torch.where(self.normaliser == 1, estimate, self.normaliser))
        return _nce(scores / self.normaliser, count)

    def after_step(self, outputs: Outputs, ema: float) -> None:
        """A running mean, as in the authors' code. The paper has a proximal term instead."""
        indices, momentum = outputs["indices"], self.settings.bank_momentum
        # A set smaller than the batch repeats images, whose outputs are then averaged.
        same_image = (indices[:, None] == indices).to(self.bank.dtype)
        features = same_image @ normalize(outputs["features"]) / same_image.sum(1, keepdim=True)
        self.bank[indices] = normalize(momentum * self.bank[indices] + (1 - momentum) * features)


@in_full_precision
def instdisc_loss(
    features: Tensor, indices: Tensor, bank: Tensor, *, temperature: float = 0.07
) -> Tensor:
    """InstDisc's non-parametric softmax over the whole bank.

    `features` is (B, d), and `indices` (B,) gives each image's row of `bank`, (N, d), which is
    used as it is.
    """
    return cross_entropy(normalize(features) @ bank.detach().T / temperature, indices)


@in_full_precision
def instdisc_nce_loss(
    features: Tensor,
    indices: Tensor,
    noise_indices: Tensor,
    bank: Tensor,
    normaliser: Tensor | float,
    *,
    temperature: float = 0.07,
) -> Tensor:
    """InstDisc's noise-contrastive estimate of the same softmax.

    `noise_indices` is (B, n): uniformly drawn rows of the bank. `normaliser` is the softmax's
    denominator Z, which `nce_normaliser` estimates once, on the first batch.
    """
    scores = _scores(features, indices, noise_indices, bank, temperature)
    return _nce(scores / normaliser, len(bank))


def _nce(probabilities: Tensor, image_count: int) -> Tensor:
    noise_odds = (probabilities.shape[1] - 1) / image_count
    denominators = probabilities + noise_odds + _EPSILON
    own_row = torch.log(probabilities[:, 0] / denominators[:, 0])
    noise_rows = torch.log(noise_odds / denominators[:, 1:]).sum(dim=1)
    return -(own_row + noise_rows).mean()


@in_full_precision
def nce_normaliser(
    features: Tensor,
    indices: Tensor,
    noise_indices: Tensor,
    bank: Tensor,
    *,
    temperature: float = 0.07,
) -> Tensor:
    """The Monte Carlo estimate of Z for `instdisc_nce_loss`: a scalar without a gradient."""
    return len(bank) * _scores(features.detach(), indices, noise_indices, bank, temperature).mean()


def _scores(
    features: Tensor, indices: Tensor, noise_indices: Tensor, bank: Tensor, temperature: float
) -> Tensor:
    """exp(similarity / temperature), (B, 1 + n), with the image's own row first."""
    features, bank = normalize(features), bank.detach()
    rows = torch.cat([indices[:, None], noise_indices], dim=1)
    if len(bank) <= rows.shape[1] * bank.shape[1]:
        # One product with the whole bank is smaller and faster than a (B, 1 + n, d) gather.
        similarities = (features @ bank.T).gather(1, rows)
    else:
        similarities = torch.einsum("bd,bnd->bn", features, bank[rows])
    return torch.exp(similarities / temperature)
