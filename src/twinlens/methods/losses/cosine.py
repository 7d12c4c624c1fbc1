"""Losses without negatives: each view's prediction is drawn to the other view's projection."""

from typing import Literal

from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from twinlens.methods.losses.precision import in_full_precision


@in_full_precision
def simsiam_loss(
    p1: Tensor,
    p2: Tensor,
    z1: Tensor,
    z2: Tensor,
    *,
    stop_gradient: bool = True,
    similarity: Literal["cosine", "cross-entropy"] = "cosine",
    symmetric: bool = True,
) -> Tensor:
    """SimSiam's symmetrised negative cosine, from -1 to 1.

    `p1`, `p2` are the two views' predictions and `z1`, `z2` their projections, all (B, d).
    Without `stop_gradient` the projections take a gradient too, and training collapses. The paper
    also tries the cross-entropy between softmaxes (§4.5), and `p1` against `z2` alone (§4.6).
    """

    def distance(p: Tensor, z: Tensor) -> Tensor:
        z = z.detach() if stop_gradient else z
        return -mean_cosine(p, z) if similarity == "cosine" else cross_entropy(p, z.softmax(dim=1))

    return (distance(p1, z2) + distance(p2, z1)) / 2 if symmetric else distance(p1, z2)


@in_full_precision
def byol_loss(p1: Tensor, p2: Tensor, z1: Tensor, z2: Tensor) -> Tensor:
    """BYOL's squared distance between unit vectors, summed over both directions: 0 to 8.

    `p1`, `p2` are the online network's predictions and `z1`, `z2` the target network's
    projections, all (B, d).
    """
    return 4 - 2 * mean_cosine(p1, z2.detach()) - 2 * mean_cosine(p2, z1.detach())


def mean_cosine(first: Tensor, second: Tensor) -> Tensor:
    return (normalize(first) * normalize(second)).sum(dim=1).mean()
