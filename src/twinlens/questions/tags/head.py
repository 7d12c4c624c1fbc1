"""From embeddings to each tag's own probability."""

from collections.abc import Mapping, Sequence

import torch.nn.functional as F
from torch import Tensor

from twinlens.model.classify.classifier import LinearTagger


class Tagger(LinearTagger):
    """The kernel ridge regression of `classify/ridge.py`, with a column for each tag."""

    arrays = (
        *("centre", "projection", "landmarks", "familiar_range", "examples", "example_scores"),
        *("anchors", "anchor_scores", "anchor_shares", "offset"),
    )
    examples: Tensor  # (m, r): the points that the Gaussians sit on
    example_scores: Tensor  # (m, tags)
    anchors: Tensor  # (a, r): points of the run's images
    anchor_scores: Tensor  # (a, tags)
    anchor_shares: Tensor  # (k,): how much each of an image's k nearest anchors counts
    offset: Tensor  # (tags,)

    def forward(self, embeddings: Tensor, links: Tensor | None = None) -> Tensor:
        """`links` (n, k) are the images' nearest anchors, if they are known already."""
        return self._doubted(self.logits(embeddings, links).sigmoid(), embeddings)

    def logits(self, embeddings: Tensor, links: Tensor | None = None) -> Tensor:
        points = self.points(embeddings)
        if links is None:
            links = (points @ self.anchors.T).topk(len(self.anchor_shares)).indices
        around = (F.embedding(links, self.anchor_scores) * self.anchor_shares[:, None]).sum(dim=1)
        return (points @ self.examples.T - 1).exp() @ self.example_scores + around + self.offset


def stored_head(classes: Sequence[str], arrays: Mapping[str, Tensor]) -> LinearTagger:
    kind, one_a_tag = (Tagger, "offset") if "examples" in arrays else (LinearTagger, "bias")
    if len(arrays[one_a_tag]) != len(classes):
        raise ValueError("its weights are for another number of tags")
    return kind(classes, arrays)
