"""A method that twinlens does not have, in its loop: Barlow Twins (Zbontar et al., 2021).

python examples/own_method.py IMAGES RUN [STEPS]

The loop brings the views, the optimiser, checkpoints, many processes and the collapse warning.
"""

import sys

import torch
from torch import nn

import twinlens


class BarlowTwins(twinlens.Method):
    """Make the two views' outputs agree, and their channels independent."""

    def __init__(self, encoder, views, width=512, redundancy_weight=0.005):
        super().__init__(encoder, views)
        self.redundancy_weight = redundancy_weight
        self.projector = nn.Sequential(
            nn.Linear(encoder.width, width, bias=False),
            nn.BatchNorm1d(width),
            nn.ReLU(),
            nn.Linear(width, width, bias=False),
        )

    def forward(self, batch):
        """One row for each image. This may be only a part of the batch."""
        z1, z2 = map(self.projector, map(self.encoder, batch.views, batch.keep))
        return {"z1": z1, "z2": z2}

    def loss(self, outputs):
        """Here the rows of the whole batch have been joined."""
        z1, z2 = (nn.functional.batch_norm(z, None, None, training=True) for z in outputs.values())
        errors = (z1.T @ z2 / len(z1) - torch.eye(z1.shape[1], device=z1.device)) ** 2
        invariance = errors.trace()
        redundancy = errors.sum() - invariance
        self.log(invariance=invariance, redundancy=redundancy)
        return invariance + self.redundancy_weight * redundancy


def main(images, out, steps=100):
    summary = twinlens.pretrain(
        images,
        out=out,
        method=BarlowTwins,
        recipe="byol-cifar",  # for its two views and its optimiser
        encoder="resnet10t",
        batch_size=32,
        steps=int(steps),
    )
    print(summary["verdict"]["text"])


if __name__ == "__main__":
    main(*sys.argv[1:])
