"""From probabilities to an answer, and to whether a person should check it."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

REVIEW_ALL = 2.0  # above any confidence
_TINY = 1e-30


class Decided(NamedTuple):
    said: Tensor  # (n, classes) bool
    confidence: Tensor  # (n,): the probability that all of that is right
    review: Tensor  # (n,) bool


@dataclass(frozen=True)
class Rule:
    """Without bars, an image gets its likeliest class, or every tag that is likelier than not."""

    exclusive: bool = True  # one class an image; otherwise they are tags
    bars: tuple[tuple[int, float], ...] = ()
    """A class, and the lead from which it gets an image. An earlier one has the first choice."""
    review_below: float | None = None  # a confidence

    def leads(self, probabilities: Tensor) -> Tensor:
        """Each class's log odds against its best rival, which for a tag is its absence."""
        rivals = 1 - probabilities
        if self.exclusive:
            best, second = probabilities.topk(2, dim=1).values.split(1, dim=1)
            rivals = torch.where(probabilities == best, second, best)
        return probabilities.clamp_min(_TINY).log() - rivals.clamp_min(_TINY).log()

    def __call__(self, probabilities: Tensor) -> Decided:
        kinds = torch.arange(probabilities.shape[1])
        if self.exclusive:
            label = probabilities.argmax(dim=1)
            for kind, bar in reversed(self.bars):
                label = torch.where(self.leads(probabilities)[:, kind] >= bar, kind, label)
            said = label[:, None] == kinds
            confidence = (probabilities * said).sum(dim=1)
        else:
            bars = dict(self.bars)
            lowered = torch.tensor([bars.get(kind, 0.0) for kind in range(len(kinds))])
            said = self.leads(probabilities) >= lowered
            confidence = torch.where(said, probabilities, 1 - probabilities).prod(dim=1)
        return Decided(said, confidence, confidence < (self.review_below or 0.0))
