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
from twinlens.data.augment.sampling import step_generator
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
        seed: int,
    ) -> None:
        super().__init__(encoder, views)
        self.settings = settings
        self.seed = seed
        self.step = 0
        d = settings.output_width
        hidden, width = hidden_layers(encoder, settings, linear_relu)
        self.projector = nn.Sequential(*hidden, nn.Linear(width, d))
        bound = (3 / d) ** 0.5  # rows of about unit length
        self.register_buffer("bank", torch.empty(image_count, d).uniform_(-bound, bound))
        self.register_buffer("normaliser", torch.ones(()))  # NCE's Z, set by the first batch

    def before_step(self, step: int, ema: float) -> None:
        self.step = step

    def forward(self, batch: Batch) -> Outputs:
        features = self.projector(self.encoder(batch.views[0], batch.keep[0]))
        return {"features": features, "indices": batch.indices.to(features.device)}

    def loss(self, outputs: Outputs) -> Tensor:
        features, indices = outputs["features"], outputs["indices"]
        temperature = self.settings.temperature
        if self.settings.loss == "softmax":
            return instdisc_loss(features, indices, self.bank, temperature=temperature)
        noise = self.draw_noise(len(features))
        if self.step == 0:
            self.normaliser.copy_(
                nce_normaliser(features, indices, noise, self.bank, temperature=temperature)
            )
        return instdisc_nce_loss(
            features, indices, noise, self.bank, self.normaliser, temperature=temperature
        )

    def draw_noise(self, batch_size: int) -> Tensor:
        shape = (batch_size, self.settings.noise_samples)
        generator = step_generator(self.seed, self.step)
        return torch.randint(len(self.bank), shape, generator=generator).to(self.bank.device)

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
    probabilities = _scores(features, indices, noise_indices, bank, temperature) / normaliser
    noise_odds = noise_indices.shape[1] / len(bank)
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
