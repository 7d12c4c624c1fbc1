"""The weighted nearest-neighbour classifier of InstDisc (arXiv 1805.01978, section 3.4)."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

Array = np.ndarray | Tensor

NEIGHBOURS = 200
TEMPERATURE = 0.07  # the papers use 0.1 on CIFAR
_CHUNK = 4096  # rows of each set compared at once: 64 MB of similarities


def knn_votes(
    train_features: Array,
    train_labels: Array,
    test_features: Array,
    *,
    k: int = NEIGHBOURS,
    temperature: float = TEMPERATURE,
    classes: int | None = None,
) -> Tensor:
    """The logarithm of each class's votes, (test rows, classes), on the test features' device.

    Each of the k nearest training rows by cosine votes exp(cosine / temperature) for its label,
    a whole number from 0. Logarithms keep any temperature from overflowing.
    """
    train, test = torch.as_tensor(train_features), torch.as_tensor(test_features)
    test = test.to(torch.promote_types(test.dtype, torch.float32))
    labels = torch.as_tensor(train_labels).to(test.device, torch.int64)
    classes = classes or int(labels.max()) + 1
    votes = []
    with torch.no_grad(), torch.autocast(test.device.type, enabled=False):
        for queries in test.split(_CHUNK):
            cosines, rows = _nearest(F.normalize(queries, dim=1), train, k)
            logits = cosines / temperature
            largest = logits[:, :1]
            sums = logits.new_zeros(len(queries), classes)
            votes.append(
                sums.scatter_add_(1, labels[rows], (logits - largest).exp()).log() + largest
            )
    return torch.cat(votes)


def _nearest(queries: Tensor, train: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Cosines, largest first, and rows of each unit query's neighbours, both (queries, ≤ k)."""
    cosines = queries.new_empty(len(queries), 0)
    rows = cosines.long()
    for start in range(0, len(train), _CHUNK):
        chunk = F.normalize(train[start : start + _CHUNK].to(queries), dim=1)
        best = (queries @ chunk.T).topk(min(k, len(chunk)), dim=1)
        cosines = torch.cat([cosines, best.values], dim=1)
        cosines, kept = cosines.topk(min(k, cosines.shape[1]), dim=1)
        rows = torch.cat([rows, best.indices + start], dim=1).gather(1, kept)
    return cosines, rows
