"""InfoNCE losses: pick an image's other view out of a crowd of negatives."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from twinlens.methods.losses.precision import in_full_precision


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


@in_full_precision
def moco_loss(queries: Tensor, keys: Tensor, queue: Tensor, *, temperature: float = 0.2) -> Tensor:
    """MoCo v1's and v2's InfoNCE, in one direction.

    `queries` and `keys` are (B, d). `queue` is (K, d): earlier keys, already of unit length.
    """
    logits = moco_logits(queries, keys, queue, temperature)
    return cross_entropy(logits, logits.new_zeros(len(logits), dtype=torch.long))


def moco_logits(queries: Tensor, keys: Tensor, queue: Tensor, temperature: float) -> Tensor:
    """(B, 1 + K), with the positive first."""
    queries, keys = normalize(queries), normalize(keys.detach())
    positive = (queries * keys).sum(dim=1, keepdim=True)
    return torch.cat([positive, queries @ queue.detach().T], dim=1) / temperature


@in_full_precision
def moco_v3_loss(
    q1: Tensor, q2: Tensor, k1: Tensor, k2: Tensor, *, temperature: float = 0.2
) -> Tensor:
    """MoCo v3's symmetrised InfoNCE within the batch, each direction scaled by 2 * temperature.

    `q1`, `q2` are the two views' predictions and `k1`, `k2` their momentum keys, all (B, d).
    """

    def contrast(queries: Tensor, keys: Tensor) -> Tensor:
        logits = normalize(queries) @ normalize(keys.detach()).T / temperature
        same_image = torch.arange(len(logits), device=logits.device)
        return 2 * temperature * cross_entropy(logits, same_image)

    return contrast(q1, k2) + contrast(q2, k1)
