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
    """Reads whitened unit vectors, and is less sure of images unlike the set's own."""

    question = "classes"
    centre: Tensor  # (d,)
    projection: Tensor  # (d, r)
    landmarks: Tensor  # (m, d): the centres of the set's clusters, minus `centre`
    familiar_range: Tensor  # (2,): from one distance to the other, trust falls from all to none
    is_checked: Tensor  # (1,): 0 if no label could be held out to scale its confidence

    def __init__(self, classes: Sequence[str], arrays: Mapping[str, Tensor | np.ndarray]) -> None:
        arrays = {"is_checked": np.ones(1), **arrays}
        super().__init__(classes, {name: torch.as_tensor(a).float() for name, a in arrays.items()})

    @property
    def gives_confidence(self) -> bool:
        return bool(self.is_checked)

    def forward(self, embeddings: Tensor, *links: Tensor) -> Tensor:
        """(n, d) to probabilities (n, classes). `links` are for a ridge."""
        logits = self.logits(embeddings, *links)
        found = logits.softmax(dim=1) if self.exclusive else logits.sigmoid()
        return self._doubted(found, embeddings)

    def points(self, embeddings: Tensor) -> Tensor:
        """(n, r) unit vectors, in the space where the labels spread."""
        return F.normalize((embeddings - self.centre) @ self.projection, dim=1)

    def _doubted(self, probabilities: Tensor, embeddings: Tensor) -> Tensor:
        near, far = self.familiar_range[0], self.familiar_range[1]
        trust = (far - landmark_distance(embeddings - self.centre, self.landmarks)) / (far - near)
        trust = trust.clamp(0.01, 1.0)[:, None]  # never 0, so that the classes keep their order
        return trust * probabilities + (1 - trust) / (len(self.classes) if self.exclusive else 2)


class LinearClassifier(Classifier):
    """Logistic regression, as a distilled student has."""

    weight: Tensor  # (classes, r)
    bias: Tensor  # (classes,)

    def logits(self, embeddings: Tensor) -> Tensor:
        return F.linear(self.points(embeddings), self.weight, self.bias)


class LinearTagger(LinearClassifier):
    question, exclusive = "tags", False


class RidgeClassifier(Classifier):
    """Kernel ridge regression. `links` (n, k) are the images' nearest anchors, if already known."""

    examples: Tensor  # (l, r): the labelled images' points
    example_scores: Tensor  # (m, classes): what the Gaussian around each of the first m adds
    anchors: Tensor  # (a, r): points of the run's images
    anchor_scores: Tensor  # (a, classes)
    anchor_shares: Tensor  # (k,): how much each of an image's k nearest anchors counts
    offset: Tensor  # (classes,)

    def logits(self, embeddings: Tensor, links: Tensor | None = None) -> Tensor:
        return self.scores(embeddings, self.points(embeddings), links)

    def scores(self, embeddings: Tensor, points: Tensor, links: Tensor | None = None) -> Tensor:
        near, around = self._ridge(points, links)
        return near + around + self.offset

    def _ridge(self, points: Tensor, links: Tensor | None) -> tuple[Tensor, Tensor]:
        if links is None:
            links = (points @ self.anchors.T).topk(len(self.anchor_shares)).indices
        gaussians = (points @ self.examples[: len(self.example_scores)].T - 1).exp()
        around = (F.embedding(links, self.anchor_scores) * self.anchor_shares[:, None]).sum(dim=1)
        return gaussians @ self.example_scores, around


class BlendedClassifier(RidgeClassifier):
    """The blend of `candidates.py`: the ridge, the groups and the baseline.

    A labelled image gets its label, and so do its near-copies. Copies that were given different
    labels share the answer.
    """

    group_weight: Tensor  # (classes, d): on the whole embedding, centred and divided as its point
    bias: Tensor  # (classes,): the groups'
    group_share: Tensor  # (1,)
    example_targets: Tensor  # (l,)
    example_reach: Tensor  # (l,): the distance at which its label no longer pulls
    token_mask: Tensor  # (d,): 1 for the baseline's class token, else 0
    token_weight: Tensor  # (classes, d)
    gain: Tensor  # (1,): from scores to logits

    def forward(self, embeddings: Tensor, *links: Tensor) -> Tensor:
        points = self.points(embeddings)
        probabilities = (self.gain * self.scores(embeddings, points, *links)).softmax(dim=1)
        cosines = points @ self.examples.T
        cosine, example = cosines.max(dim=1)
        distance = (2 - 2 * cosine).clamp_min(0).sqrt()
        pull = (2 - 2 * distance / self.example_reach[example]).clamp(0.0, _STRONGEST_PULL)[:, None]
        targets = self.example_targets[:, None] == torch.arange(len(self.classes))
        votes = (cosines >= cosine[:, None] - _SAME_PICTURE).float() @ targets.float()
        label = F.normalize(votes, p=1, dim=1)
        return self._doubted(pull * label + (1 - pull) * probabilities, embeddings)

    def logits(self, embeddings: Tensor, links: Tensor | None = None) -> Tensor:
        return self.gain * super().logits(embeddings, links)

    def group_logits(self, embeddings: Tensor) -> Tensor:
        centred = embeddings - self.centre
        length = (centred @ self.projection).norm(dim=1, keepdim=True).clamp_min(1e-12)
        return centred @ self.group_weight.T / length + self.bias

    def scores(self, embeddings: Tensor, points: Tensor, links: Tensor | None = None) -> Tensor:
        groups = self.group_share * self.group_logits(embeddings).softmax(dim=1)
        baseline = F.normalize(embeddings * self.token_mask, dim=1) @ self.token_weight.T
        near, around = self._ridge(points, links)
        return groups + near + around + baseline + self.offset
