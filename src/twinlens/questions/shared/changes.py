"""Turned and recoloured views of a marked image. They are made on the CPU, the same everywhere."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_FAR_FROM_GREY = 0.125
_NEGATIVES = 0.25  # of the changed views


class Turn(NamedTuple):
    transposed: bool
    flipped: tuple[int, ...]  # axes of (channels, rows, columns)

    def apply(self, values: Tensor) -> Tensor:
        values = values.flip(self.flipped)
        return values.transpose(1, 2) if self.transposed else values

    def undo(self, values: Tensor) -> Tensor:
        return (values.transpose(1, 2) if self.transposed else values).flip(self.flipped)


def allowed_turns(turns: bool, flips: bool) -> list[Turn]:
    """The image as it is comes first."""
    every = [Turn(t, axes) for t in (False, True) for axes in ((), (2,), (1,), (1, 2))]
    if not turns:
        return every[: 1 + flips]
    return [each for each in every if flips or (each.transposed + len(each.flipped)) % 2 == 0]


def all_dark_or_all_light(brightness: Sequence[float]) -> bool:
    """Then no negative looks like a marked image, and negatives prepare the head for the other
    kind, such as bright field beside fluorescence. Among middling images they would mislead."""
    return max(brightness) < 0.5 - _FAR_FROM_GREY or min(brightness) > 0.5 + _FAR_FROM_GREY


@dataclass(frozen=True)
class Changes:
    turns: Sequence[Turn]
    colour: bool
    negatives: bool = False

    def views(
        self, pixels: Tensor, count: int, rng: np.random.Generator
    ) -> list[tuple[Turn, Tensor]]:
        """Of (3, height, width) uint8, and not yet turned. The first is the image as it is."""
        others = self.turns[1:] or self.turns
        order = np.sort(np.resize(rng.permutation(len(others)), count - 1))  # like shapes together
        changed = [(others[at], self.recoloured(pixels, rng)) for at in order]
        return [(self.turns[0], pixels), *changed]

    def recoloured(self, pixels: Tensor, rng: np.random.Generator) -> Tensor:
        """Another exposure and white balance."""
        if not self.colour:
            return pixels
        gamma, contrast, brightness = np.exp(rng.normal(0, [0.25, 0.2, 0.15])).tolist()
        balance = torch.from_numpy(np.exp(rng.normal(0, 0.05, (3, 1, 1)))).float()
        values = (pixels / 255) ** gamma
        values = (values.mean() + contrast * (values - values.mean())) * brightness * balance
        values = 1 - values if rng.random() < _NEGATIVES * self.negatives else values
        return (255 * values).round().clamp(0, 255).byte()
