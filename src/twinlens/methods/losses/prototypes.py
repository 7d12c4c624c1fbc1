"""MSN's and PMSN's losses: anchors predict the target view's soft assignment to prototypes.

Everything is computed from log-probabilities, since sharpened probabilities underflow.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from twinlens.methods.losses.precision import in_full_precision


@in_full_precision
def msn_loss(
    anchors: Tensor,
    targets: Tensor,
    prototypes: Tensor,
    *,
    temperature: float = 0.1,
    target_temperature: float = 0.025,
    me_max_weight: float = 1.0,
    sinkhorn_rounds: int = 3,
) -> Tensor:
    """MSN's cross-entropy plus `me_max_weight` times (log K - entropy of the mean prediction).

    `targets` is (B, d) and `prototypes` (K, d). `anchors` is (V * B, d), view after view: row
    v * B + i is view v of image i. The authors' code sharpens the targets by the power 1 / 0.25
    at temperature 0.1, which is the paper's `target_temperature` of 0.025.
    """
    cross_entropy, me_max = prototype_terms(
        anchors, targets, prototypes, temperature, target_temperature, sinkhorn_rounds
    )
    return cross_entropy + me_max_weight * me_max


@in_full_precision
def pmsn_loss(
    anchors: Tensor,
    targets: Tensor,
    prototypes: Tensor,
    *,
    temperature: float = 0.1,
    target_temperature: float = 0.025,
    prior_weight: float = 5.0,
    prior_exponent: float = 0.25,
    sinkhorn_rounds: int = 0,
) -> Tensor:
    """MSN's cross-entropy plus `prior_weight` times KL(mean prediction ‖ power-law prior).

    Prototype k = 1 … K has a prior proportional to k ** -prior_exponent. Shapes are `msn_loss`'s.
    """
    cross_entropy, divergence = prototype_terms(
        anchors,
        targets,
        prototypes,
        temperature,
        target_temperature,
        sinkhorn_rounds,
        prior_exponent,
    )
    return cross_entropy + prior_weight * divergence


@in_full_precision
def prototype_terms(
    anchors: Tensor,
    targets: Tensor,
    prototypes: Tensor,
    temperature: float,
    target_temperature: float,
    sinkhorn_rounds: int,
    prior_exponent: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """The cross-entropy, and KL(mean prediction ‖ prior).

    An exponent of 0 makes the prior uniform, and the divergence ME-MAX: log K - entropy.
    """
    log_predictions = log_assignments(anchors, prototypes, temperature)
    wanted = target_assignments(targets, prototypes, target_temperature, sinkhorn_rounds)
    cross_entropy = -(wanted * log_predictions.unflatten(0, (-1, len(wanted)))).sum(dim=-1).mean()

    log_mean = log_predictions.logsumexp(dim=0) - math.log(len(anchors))
    divergence = (log_mean.exp() * (log_mean - log_power_law(prototypes, prior_exponent))).sum()
    return cross_entropy, divergence


def log_assignments(outputs: Tensor, prototypes: Tensor, temperature: float) -> Tensor:
    """Each row's log-probabilities over the prototypes, (n, K)."""
    return (normalize(outputs) @ normalize(prototypes).T / temperature).log_softmax(dim=1)


@torch.no_grad()
def target_assignments(
    targets: Tensor, prototypes: Tensor, temperature: float, sinkhorn_rounds: int
) -> Tensor:
    """The probabilities to predict, (B, K). Sinkhorn evens out the prototypes' total mass."""
    log_probabilities = log_assignments(targets, prototypes, temperature)
    for _ in range(sinkhorn_rounds):
        log_probabilities = log_probabilities.log_softmax(dim=0).log_softmax(dim=1)
    return log_probabilities.exp()


def log_power_law(prototypes: Tensor, exponent: float) -> Tensor:
    """The log of the prior over the prototypes, (K,)."""
    ranks = torch.arange(1, len(prototypes) + 1, dtype=prototypes.dtype, device=prototypes.device)
    return (-exponent * ranks.log()).log_softmax(dim=0)
