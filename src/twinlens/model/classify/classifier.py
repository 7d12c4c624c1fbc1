"""The classifier that a model keeps: from embeddings to each class's probability."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from twinlens.model.head import ClassHead
from twinlens.model.spaces.neighbours import landmark_distance

_STRONGEST_PULL = 0.99
_SAME_PICTURE = 1e-5  # cosines this close differ by rounding alone


class Classifier(ClassHead):
    """Logistic regression on whitened unit vectors, less sure of images unlike the set's own."""

    question = "classes"
    arrays: tuple[str, ...] = (
        "centre",
        "projection",
        "weight",
        "bias",
        "landmarks",
        "familiar_range",
    )
    centre: Tensor  # (d,)
    projection: Tensor  # (d, r)
    weight: Tensor  # (classes, r)
    bias: Tensor  # (classes,)
    landmarks: Tensor  # (m, d): the centres of the set's clusters, minus `centre`
    familiar_range: Tensor  # (2,): from one distance to the other, trust falls from all to none

    def __init__(self, classes: Sequence[str], arrays: Mapping[str, Tensor | np.ndarray]) -> None:
        super().__init__(classes)
        for name in self.arrays:
            self.register_buffer(name, torch.as_tensor(arrays[name]).float().contiguous())

    def forward(self, embeddings: Tensor) -> Tensor:
        """(n, d) to probabilities (n, classes)."""
        return self._doubted(self.logits(embeddings).softmax(dim=1), embeddings)

    def logits(self, embeddings: Tensor) -> Tensor:
        return F.linear(self.points(embeddings), self.weight, self.bias)

    def points(self, embeddings: Tensor) -> Tensor:
        """(n, r) unit vectors, in the space where the labels spread."""
        return F.normalize((embeddings - self.centre) @ self.projection, dim=1)

    def _doubted(self, probabilities: Tensor, embeddings: Tensor) -> Tensor:
        near, far = self.familiar_range[0], self.familiar_range[1]
        trust = (far - landmark_distance(embeddings - self.centre, self.landmarks)) / (far - near)
        trust = trust.clamp(0.01, 1.0)[:, None]  # never 0, so that the classes keep their order
        return trust * probabilities + (1 - trust) / (len(self.classes) if self.exclusive else 2)


class LinearTagger(Classifier):
    """A logistic regression for each tag, as a distilled student has."""

    question = "tags"
    exclusive = False

    def forward(self, embeddings: Tensor) -> Tensor:
        return self._doubted(self.logits(embeddings).sigmoid(), embeddings)


class BlendedClassifier(Classifier):
    """The blend of `candidates.py`, with `group_weight` and `bias` as its groups' rule.

    A labelled image gets its label, and so do its near-copies. Copies that were given different
    labels share the answer.
    """

    arrays = (
        *(name for name in Classifier.arrays if name != "weight"),
        *(
            "group_weight",
            "group_share",
            "examples",
            "example_scores",
            "example_targets",
            "example_reach",
        ),
        *("anchors", "anchor_scores", "anchor_shares", "token_mask", "token_weight"),
        *("offset", "gain"),
    )
    group_weight: Tensor  # (classes, d): on the whole embedding, centred and divided as its point
    group_share: Tensor  # (1,)
    examples: Tensor  # (l, r): the labelled images' points
    example_scores: Tensor  # (m, classes): what the Gaussian around each of the first m adds
    example_targets: Tensor  # (l,)
    example_reach: Tensor  # (l,): the distance at which its label no longer pulls
    anchors: Tensor  # (a, r): points of the run's images
    anchor_scores: Tensor  # (a, classes)
    anchor_shares: Tensor  # (k,): how much each of an image's k nearest anchors counts
    token_mask: Tensor  # (d,): 1 for the baseline's class token, else 0
    token_weight: Tensor  # (classes, d)
    offset: Tensor  # (classes,)
    gain: Tensor  # (1,): from scores to logits

    def forward(self, embeddings: Tensor, links: Tensor | None = None) -> Tensor:
        """`links` (n, k) are the images' nearest anchors, if they are known already."""
        points = self.points(embeddings)
        probabilities = (self.gain * self.scores(embeddings, points, links)).softmax(dim=1)
        cosines = points @ self.examples.T
        cosine, example = cosines.max(dim=1)
        distance = (2 - 2 * cosine).clamp_min(0).sqrt()
        pull = (2 - 2 * distance / self.example_reach[example]).clamp(0.0, _STRONGEST_PULL)[:, None]
        targets = self.example_targets[:, None] == torch.arange(len(self.classes))
        votes = (cosines >= cosine[:, None] - _SAME_PICTURE).float() @ targets.float()
        label = F.normalize(votes, p=1, dim=1)
        return self._doubted(pull * label + (1 - pull) * probabilities, embeddings)

    def logits(self, embeddings: Tensor) -> Tensor:
        return self.gain * self.scores(embeddings, self.points(embeddings), None)

    def group_logits(self, embeddings: Tensor) -> Tensor:
        centred = embeddings - self.centre
        length = (centred @ self.projection).norm(dim=1, keepdim=True).clamp_min(1e-12)
        return centred @ self.group_weight.T / length + self.bias

    def scores(self, embeddings: Tensor, points: Tensor, links: Tensor | None) -> Tensor:
        if links is None:
            links = (points @ self.anchors.T).topk(len(self.anchor_shares)).indices
        return (
            self.group_share * self.group_logits(embeddings).softmax(dim=1)
            + (points @ self.examples[: len(self.example_scores)].T - 1).exp() @ self.example_scores
            + (F.embedding(links, self.anchor_scores) * self.anchor_shares[:, None]).sum(dim=1)
            + F.normalize(embeddings * self.token_mask, dim=1) @ self.token_weight.T
            + self.offset
        )
