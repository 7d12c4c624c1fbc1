"""The papers' linear probes: one layer, trained on random crops through a frozen encoder."""

from dataclasses import replace
from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

from twinlens.core.settings.evaluate import ProbeName
from twinlens.core.settings.training import Optimisation
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.frozen import freeze, run_frozen
from twinlens.methods.base import Batch, Method, Outputs
from twinlens.training.evaluate.supervised import Schedule, SupervisedData, train_on


def probe_schedule(name: ProbeName, encoder: Encoder) -> Schedule:
    """The settings of each paper's code. Rates are for a batch of 256."""
    sgd = Optimisation(optimiser="sgd", lr_scaling="linear", decay_vectors=True)
    nesterov = replace(sgd, optimiser="nesterov")
    larc = replace(sgd, optimiser="larc", schedule="cosine-per-epoch")
    return {
        # SimSiam's paper says 0.02.
        "simsiam": Schedule(replace(larc, lr=0.1), 90, 4096),
        "moco": Schedule(replace(sgd, lr=30, schedule="drops", drops=(0.6, 0.8)), 100, 256),
        "moco-v3": Schedule(replace(sgd, lr=3 if encoder.patch_size else 0.1), 90, 1024),
        "simclr": Schedule(replace(nesterov, lr=0.1, weight_decay=1e-6), 90, 4096),
        "byol": Schedule(replace(nesterov, lr=0.2), 80, 4096),
        "msn": Schedule(replace(nesterov, lr=0.1), 100, 16384),
    }[name]


class LinearProbe(Method):
    """The head is all that it trains, and stands in the encoder's place."""

    supervised = True

    def __init__(self, name: ProbeName, encoder: Encoder, data: SupervisedData) -> None:
        super().__init__(_head(name, encoder.width, data.classes), data.views)
        self._features = partial(run_frozen, freeze(encoder, data.hardware), hardware=data.hardware)

    def forward(self, batch: Batch) -> Outputs:
        assert batch.targets is not None
        return {"features": self._features(batch.views[0]), "targets": batch.targets}

    def loss(self, outputs: Outputs) -> Tensor:
        return F.cross_entropy(self.encoder(outputs["features"]), outputs["targets"])


def train_probe(name: ProbeName, encoder: Encoder, data: SupervisedData) -> nn.Module:
    """A head, on the CPU, from the encoder's features to logits."""
    with data.seeded():
        probe = LinearProbe(name, encoder, data)
    train_on(data, probe)
    return probe.encoder.cpu().eval()


class _UnitLength(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(features, dim=1)


def _head(name: ProbeName, width: int, classes: int) -> nn.Module:
    linear = nn.Linear(width, classes)
    nn.init.normal_(linear.weight, std=0.01)
    nn.init.zeros_(linear.bias)
    # MSN's code has this norm; its paper does not.
    return nn.Sequential(nn.LayerNorm(width), _UnitLength(), linear) if name == "msn" else linear
