"""`twinlens.losses` in a training loop of your own: SimCLR on scikit-learn's digits.

python examples/own_loop.py
"""

import torch
from sklearn.datasets import load_digits
from torch import nn

from twinlens.losses import simclr_loss


def augment(images: torch.Tensor) -> torch.Tensor:
    """Add noise, and blank a fifth of the pixels."""
    return (images + 0.1 * torch.randn_like(images)) * (torch.rand_like(images) > 0.2)


def train(steps: int = 200) -> list[float]:
    torch.manual_seed(0)
    digits = torch.tensor(load_digits().data, dtype=torch.float32) / 16
    encoder = nn.Sequential(nn.Linear(64, 128), nn.BatchNorm1d(128), nn.ReLU())
    network = nn.Sequential(encoder, nn.Linear(128, 32))
    optimiser = torch.optim.AdamW(network.parameters(), lr=3e-3)

    losses = []
    for _ in range(steps):
        images = digits[torch.randperm(len(digits))[:128]]
        # The loss takes raw outputs, and normalises them itself.
        loss = simclr_loss(network(augment(images)), network(augment(images)), temperature=0.2)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    first, *_, last = train()
    print(f"The loss went from {first:.2f} to {last:.2f}.")
