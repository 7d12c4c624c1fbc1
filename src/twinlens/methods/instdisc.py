"""InstDisc: Wu et al., "Unsupervised Feature Learning via Non-Parametric Instance
Discrimination", 2018.

Every image is its own class. A memory bank holds each image's recent output, and one view of
the image must pick its own row out of the bank.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from twinlens.core.settings.methods import InstDiscSettings
from twinlens.core.settings.views import View
from twinlens.data.augment.sampling import step_generator
from twinlens.methods.base import Batch, Method, Outputs
from twinlens.methods.heads import hidden_layers, linear_relu
from twinlens.methods.losses.memory_bank import instdisc_loss, instdisc_nce_loss, nce_normaliser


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
