"""Instance discrimination: every image is its own class, whose weights are its row of a bank."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from twinlens.methods.losses.precision import in_full_precision

_EPSILON = 1e-7  # in NCE's denominators, as in the authors' code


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
