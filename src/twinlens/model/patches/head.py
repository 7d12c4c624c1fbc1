"""A head that reads an image's patches, and answers with a map."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from twinlens.model.head import ClassHead
from twinlens.model.patches.layout import Canvas, Layout
from twinlens.model.patches.objects import Finds
from twinlens.model.patches.reading import PatchReader

WHITE = 65535  # in 16-bit maps
_MOST_ZOOM = 4
Drawn = np.ndarray | None
_COPIES = WeakKeyDictionary["PatchHead", dict[torch.device, Any]]()  # no pickle is to hold them


class PatchHead(ClassHead):
    """`forward` takes tokens (..., d) to a field (..., channels), each patch on its own.

    Windows' fields are stitched into one for the image, (channels, rows, columns), which is small.
    A head stays on the CPU, and works on the device that its tokens or its field are on.
    """

    cut: Tensor  # (4,): the layout's step, fewest, most and tile
    levels: Tensor  # (l,): the encoder's blocks that it reads
    widths: Tensor  # (l,): of each level's part of a token
    learnt_scale: Tensor  # (): by which its examples were typically enlarged

    def __init__(self, classes: Sequence[str], arrays: Mapping[str, Tensor]) -> None:
        super().__init__(classes, {name: each.cpu() for name, each in arrays.items()})
        self.layout = Layout(*self.cut.tolist())
        self.level_widths: list[int] = self.widths.tolist()

    def on(self, device: torch.device) -> Self:
        """For its weights there. It is copied once, so its thresholds may be out of date."""
        if device.type == "cpu":
            return self
        if device not in (copies := _COPIES.setdefault(self, {})):
            copies[device] = copy.deepcopy(self).to(device)
        return copies[device]

    def answer_to(self, field: Tensor, canvas: Canvas, with_map: bool) -> tuple[Any, Drawn]:
        """A prediction with any probabilities and no path, and a map of the canvas's size."""
        raise NotImplementedError

    def find(self, field: Tensor, canvas: Canvas, with_map: bool) -> tuple[Any, Drawn, Finds]:
        """`answer_to`, and the objects in that answer."""
        raise NotImplementedError

    def value_limits(self) -> list[float] | None:
        """If it scores values: the lights beyond which they count against an image."""
        return None

    def layout_for(self, tile: int) -> Layout:
        """Tiles are never shrunk, but are enlarged as the examples were."""
        zoom = min(max(float(self.learnt_scale), 1), _MOST_ZOOM)
        own = self.layout
        return own if tile == own.tile else replace(own, tile=tile, zoom=zoom)

    def exported(self, field: Tensor, pixels: Tensor, size: Sequence[int]) -> tuple[Tensor, ...]:
        """`answer_to` for a batch of whole images, as tensor operations alone."""
        raise NotImplementedError


def reading_arrays(reader: PatchReader, scale: float) -> dict[str, Tensor]:
    """What every patch head stores."""
    layout = reader.layout
    return {
        "cut": torch.tensor([layout.step, layout.fewest, layout.most, layout.tile]),
        "levels": torch.tensor(reader.levels),
        "widths": torch.tensor(reader.widths()),
        "learnt_scale": torch.tensor(scale),
    }
