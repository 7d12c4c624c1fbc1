"""Cropping, resizing, flipping and turning a whole batch, each view in its own way."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from twinlens.core.settings.views import View
from twinlens.data.augment.draws import Draws
from twinlens.data.augment.transfer import to_device


def resized_crops(pixels: Tensor, view: View, draws: Draws) -> Tensor:
    """(B, H, W, 3) uint8 → (count·B, 3, size, size) float32 from 0 to 1."""
    # Any flips and turns amount to reading each axis forwards or backwards, then a transposition.
    upside_down = draws.vertical_flip ^ (draws.turns >= 2)
    mirrored = draws.flip ^ ((draws.turns == 1) | (draws.turns == 2))
    top, left, height, width = draws.boxes.T
    rows = _Axis(top, height, upside_down, view, pixels.device)
    columns = _Axis(left, width, mirrored, view, pixels.device)

    resample = _filter if view.antialias else _sample
    images = resample(pixels, rows, columns, view).div_(255).clamp_(0, 1)
    transposed = np.flatnonzero(draws.turns % 2)
    if len(transposed):
        chosen = to_device(transposed, pixels.device)
        images[chosen] = images[chosen].transpose(2, 3)
    return images


class _Axis:
    """Where the output's pixels lie along one axis of the source. Shapes are (count, B, ·)."""

    def __init__(
        self,
        start: np.ndarray,
        length: np.ndarray,
        backwards: np.ndarray,
        view: View,
        device: torch.device,
    ) -> None:
        table = np.stack([start, length, backwards]).astype(np.float32)
        first, extent, reverse = to_device(table, device).view(3, view.count, -1, 1)
        share = (torch.arange(view.size, device=device) + 0.5) / view.size
        self.first, self.last = first, first + extent - 1
        self.centres = first + (share - reverse).abs() * extent - 0.5
        self.shrinkage = (extent / view.size).clamp(min=1)

    def weights(self, number: int, source_length: int, interpolation: str) -> Tensor:
        """(B, size, source_length): Pillow's filter for view `number`, cut at the crop's edges."""
        source = torch.arange(source_length, device=self.centres.device)
        distance = (source - self.centres[number, ..., None]).abs_()
        distance /= self.shrinkage[number, ..., None]
        if interpolation == "bilinear":
            weights = distance.neg_().add_(1).clamp_(min=0)
        else:  # Keys' cubic with a = −0.5
            near = (1.5 * distance - 2.5) * distance.square() + 1
            far = -0.5 * (distance - 1) * (distance - 2).clamp_(max=0).square_()
            weights = torch.where(distance < 1, near, far)
        weights *= ((source >= self.first[number]) & (source <= self.last[number]))[:, None]
        return weights.div_(weights.sum(dim=2, keepdim=True))

    def grid(self, source_length: int) -> Tensor:
        """(B, count, size) in `grid_sample`'s coordinates."""
        inside = self.centres.clamp(self.first, self.last)
        return ((2 * inside + 1) / source_length - 1).transpose(0, 1)


def _filter(pixels: Tensor, rows: _Axis, columns: _Axis, view: View) -> Tensor:
    """An antialiased resize is linear and separable: one matrix product for each axis."""
    batch, height, width, _ = pixels.shape
    source = pixels.permute(0, 1, 3, 2).to(torch.float32, memory_format=torch.contiguous_format)
    images = source.new_empty(view.count, batch, 3, view.size, view.size)
    for number in range(view.count):
        strips = rows.weights(number, height, view.interpolation) @ source.flatten(2)
        crops = (
            strips.view(batch, -1, width) @ columns.weights(number, width, view.interpolation).mT
        )
        images[number] = crops.view(batch, view.size, 3, view.size).transpose(1, 2)
    return images.flatten(0, 1)


def _sample(pixels: Tensor, rows: _Axis, columns: _Axis, view: View) -> Tensor:
    """One `grid_sample` call, with an image's views laid one below the other."""
    _, height, width, _ = pixels.shape
    across, down = columns.grid(width)[:, :, None, :], rows.grid(height)[:, :, :, None]
    grid = torch.stack(torch.broadcast_tensors(across, down), dim=-1).flatten(1, 2)
    source = pixels.permute(0, 3, 1, 2).float()
    # Only the bicubic filter reaches past the edge, and MPS has no border padding.
    padding = "border" if view.interpolation == "bicubic" else "zeros"
    stacked = functional.grid_sample(source, grid, view.interpolation, padding, align_corners=False)
    by_view = stacked.unflatten(2, (view.count, view.size)).permute(2, 0, 1, 3, 4)
    return by_view.flatten(0, 1).contiguous()
