"""The classifier that a model keeps: from embeddings to each class's probability."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

_ARRAYS = ("centre", "projection", "weight", "bias", "landmarks", "familiar_range")


class Classifier(nn.Module):
    """Logistic regression on whitened unit vectors, less sure of images unlike the set's own."""

    centre: Tensor  # (d,)
    projection: Tensor  # (d, r)
    weight: Tensor  # (classes, r)
    bias: Tensor  # (classes,)
    landmarks: Tensor  # (m, d): the centres of the set's clusters, minus `centre`
    familiar_range: Tensor  # (2,): from one distance to the other, trust falls from all to none

    def __init__(self, classes: Sequence[str], arrays: Mapping[str, Tensor | np.ndarray]) -> None:
        super().__init__()
        self.classes = tuple(classes)
        for name in _ARRAYS:
            self.register_buffer(name, torch.as_tensor(arrays[name]).float().contiguous())

    def forward(self, embeddings: Tensor) -> Tensor:
        """(n, d) to probabilities (n, classes)."""
        centred = embeddings - self.centre
        points = F.normalize(centred @ self.projection, dim=1)
        probabilities = F.linear(points, self.weight, self.bias).softmax(dim=1)
        near, far = self.familiar_range[0], self.familiar_range[1]
        trust = (far - landmark_distance(centred, self.landmarks)) / (far - near)
        trust = trust.clamp(0.01, 1)[:, None]  # never 0, so that the order of the classes survives
        return trust * probabilities + (1 - trust) / len(self.classes)

    def probabilities(self, embeddings: np.ndarray) -> np.ndarray:
        return self(torch.from_numpy(embeddings)).numpy()


def landmark_distance(centred: Tensor, landmarks: Tensor) -> Tensor:
    """Each row's distance to its nearest landmark, (n,)."""
    nearest = (landmarks.square().sum(dim=1) - 2 * centred @ landmarks.T).amin(dim=1)
    return (nearest + centred.square().sum(dim=1)).clamp_min(0).sqrt()
