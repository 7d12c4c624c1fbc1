"""A class for every pixel: patches say what is there, and the pixels say where it ends."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from twinlens.data.marks.marks import is_background
from twinlens.model.patches.head import Drawn, PatchHead
from twinlens.model.patches.layout import Canvas, blocks, paint
from twinlens.model.patches.objects import Finds, connected_parts
from twinlens.model.patches.placing import exactly, pools_quickly, room_for
from twinlens.model.prediction import Prediction, RegionPrediction

FILTERS = 14
_CONTRAST_RADII = 1, 4  # in cells
_GUIDE_RADIUS = 1  # in cells
_GUIDE_NOISE = 1e-4  # a variance of colour below which nothing is an edge
_BLOCK, _HALO = 32, 4  # in patches; the halo is as far as the filters reach


def cell_of(step: int) -> int:
    """Half a patch. Wide filters work on cells, which costs little."""
    return step if step % 2 else step // 2


def local_features(images: Tensor, cell: int) -> Tensor:
    """(n, FILTERS, height, width): colour at three scales, contrast at two, and fine texture.

    Images are (n, 3, height, width) from 0 to 1, with sides that are whole numbers of cells.
    """
    size, near = images.shape[2:], _box(images, 1)
    grey = near.mean(dim=1, keepdim=True)
    moments = F.avg_pool2d(torch.cat([grey, grey * grey], dim=1), cell)
    wide = [_box(F.avg_pool2d(images, cell), 1)]
    for radius in _CONTRAST_RADII:
        mean, square = _box(moments, radius).split(1, dim=1)
        wide += [mean, (square - mean * mean).clamp_min(0).sqrt()]
    colour, *local = F.interpolate(torch.cat(wide, dim=1), size, mode="bilinear").split(
        [3, 1, 1, 1, 1], 1
    )
    fine = (images.mean(dim=1, keepdim=True) - grey).abs()
    middle, texture = _box(torch.cat([near, fine], dim=1), 2).split(3, dim=1)
    found = [near, middle, colour, (texture + 0.005).log()]
    for mean, spread in zip(local[::2], local[1::2], strict=True):
        found += [(grey - mean) / (spread + 0.02), (spread + 0.01).log()]
    return torch.cat(found, dim=1)


def along_edges(values: Tensor, images: Tensor, cell: int) -> Tensor:
    """The guided filter (He, Sun and Tang 2013): locally, a linear function of the colour."""

    def mean(each: Tensor) -> Tensor:
        return _box(F.avg_pool2d(each, cell), _GUIDE_RADIUS)

    bands, colours, level = images.split(1, dim=1), mean(images).split(1, dim=1), mean(values)
    # The colours' covariance matrix, row by row, and its inverse from the cross products.
    noise = _GUIDE_NOISE * torch.eye(3, device=images.device)[:, :, None, None]
    rows = [
        mean(b * images) - c * torch.cat(colours, 1) + n
        for b, c, n in zip(bands, colours, noise, strict=True)
    ]
    adjugate = [_cross(rows[(at + 1) % 3], rows[(at + 2) % 3]) for at in range(3)]
    determinant = (rows[0] * adjugate[0]).sum(dim=1, keepdim=True).clamp_min(_GUIDE_NOISE**3 / 2)
    joint = [
        mean(band * values) - colour * level for band, colour in zip(bands, colours, strict=True)
    ]
    slopes = [
        (row[:, :1] * joint[0] + row[:, 1:2] * joint[1] + row[:, 2:] * joint[2]) / determinant
        for row in adjugate
    ]
    offset = level - slopes[0] * colours[0] - slopes[1] * colours[1] - slopes[2] * colours[2]

    def spread(each: Tensor) -> Tensor:
        return F.interpolate(_box(each, _GUIDE_RADIUS), images.shape[2:], mode="bilinear")

    result = spread(offset)
    for slope, band in zip(slopes, bands, strict=True):
        result = result + spread(slope) * band
    return result


def _cross(first: Tensor, second: Tensor) -> Tensor:
    return first.roll(-1, 1) * second.roll(1, 1) - first.roll(1, 1) * second.roll(-1, 1)


def _box(values: Tensor, radius: int) -> Tensor:
    """The mean over a square."""
    padded, side = F.pad(values, [radius] * 4, "replicate"), 2 * radius + 1
    if pools_quickly(values):
        return F.avg_pool2d(padded, side, 1)
    for axis in (2, 3):
        length = values.shape[axis]
        total = padded.narrow(axis, 0, length)
        for shift in range(1, side):
            total = total + padded.narrow(axis, shift, length)
        padded = total
    return padded / side**2


class RegionFinder(PatchHead):
    """The field has a logit for each learnt class, and then the patches' part of a hidden layer."""

    question = "regions"
    labels_images = False
    outputs = ("map", "areas")
    usage = (
        'maps, areas = session.run(["map", "areas"], {"images": images})  # class numbers; shares',
        'print(dict(zip(json.loads(facts["classes"]), areas[0].tolist())))',
    )
    numbers: Tensor  # (classes,) uint8: in maps
    colours: Tensor  # (classes, 3) uint8
    learnt: Tensor  # (k,): the classes that have marks
    token_weight: Tensor  # (k + hidden, d)
    token_bias: Tensor  # (k + hidden,)
    filter_weight: Tensor  # (hidden, filters)
    hidden_weight: Tensor  # (k, hidden)

    def forward(self, tokens: Tensor) -> Tensor:
        own = self.on(tokens.device)
        return F.linear(tokens, own.token_weight, own.token_bias)

    def answer_to(
        self, field: Tensor, canvas: Canvas, with_map: bool, confidences: Tensor | None = None
    ) -> tuple[Prediction, Drawn]:
        """`confidences` is a map to fill with each pixel's."""
        own, step = self.on(device := field.device), canvas.step
        drawn = _empty_map(canvas, torch.uint8, device) if with_map else None
        numbers, sure = own.numbers[own.learnt], field.new_zeros((), dtype=torch.float64)
        wins, weights = tallies = field.new_zeros(2, len(numbers), dtype=torch.float64)
        with exactly(device):
            for block in blocks(grid := canvas.grid, _BLOCK, _HALO):
                filled, covered = block
                pixels = canvas.pixels_on(device, covered)
                (found,) = own._probabilities(field[None, :, *covered], pixels)
                if drawn is not None:
                    paint(drawn, found, lambda s: numbers[s.max(dim=0).indices], grid, block)
                if confidences is not None:
                    paint(confidences, found, lambda strip: strip.amax(dim=0), grid, block)
                rows, columns = (
                    slice((f.start - c.start) * step, (f.stop - c.start) * step)
                    for f, c in zip(filled, covered, strict=True)
                )
                highest, kinds = found[:, rows, columns].max(dim=0)
                # Not `bincount`, which waits for the device.
                wins.scatter_add_(0, kinds.ravel(), wins.new_ones(1).expand(kinds.numel()))
                weights += found[:, rows, columns].sum(dim=(1, 2))
                sure += highest.sum()
        counts, _ = totals = torch.zeros(2, len(self.classes)).double()
        totals[:, self.learnt] = tallies.cpu()
        means = (totals / totals.sum(dim=1, keepdim=True)).tolist()
        areas, shares = (dict(zip(self.classes, each, strict=True)) for each in means)
        label, confidence = self.classes[int(counts.argmax())], float(sure) / float(counts.sum())
        prediction = RegionPrediction(None, label, min(confidence, 1), shares, areas=areas)
        return prediction, None if drawn is None else drawn.cpu().numpy()

    def find(
        self, field: Tensor, canvas: Canvas, with_map: bool
    ) -> tuple[Prediction, Drawn, Finds]:
        """The connected parts of every class but the background."""
        sure = _empty_map(canvas, torch.float16, field.device)
        prediction, drawn = self.answer_to(field, canvas, True, sure)
        assert drawn is not None
        named = zip(self.numbers.tolist(), self.classes, strict=True)
        names = {number: name for number, name in named if not is_background(name) and name != "0"}
        finds = connected_parts(drawn, names, sure.cpu().numpy())
        return prediction, drawn if with_map else None, finds

    def as_picture(self, drawn: np.ndarray) -> Image.Image:
        picture = Image.fromarray(drawn)
        picture.putpalette(self.palette()[:, :3].tobytes())
        return picture

    def palette(self) -> np.ndarray:
        """(256, 4) uint8 by class number. What is no class is transparent."""
        palette = np.zeros((256, 4), np.uint8)
        palette[self.numbers.numpy()] = F.pad(self.colours, (0, 1), value=255).numpy()
        return palette

    def facts(self) -> dict[str, object]:
        return {"numbers": self.numbers.tolist()}

    def exported(self, field: Tensor, pixels: Tensor, size: Sequence[int]) -> tuple[Tensor, ...]:
        found = self._probabilities(field, pixels)
        kinds = self.learnt[found.argmax(dim=1)].flatten(1)
        areas = (kinds[..., None] == torch.arange(len(self.classes))).float().mean(dim=1)
        resized = F.interpolate(found, size, mode="bilinear").argmax(dim=1)
        return self.numbers.long()[self.learnt][resized].to(torch.uint8), areas

    def _probabilities(self, field: Tensor, pixels: Tensor) -> Tensor:
        """(n, k, height, width), for the pixels that the field's patches cover."""
        cell, size = cell_of(self.layout.step), pixels.shape[2:]
        direct, hidden = (
            F.interpolate(each, size, mode="bilinear")
            for each in field.contiguous().split(list(self.hidden_weight.shape), dim=1)
        )
        hidden = (
            hidden.flatten(2)
            .add_(self.filter_weight @ local_features(pixels, cell).flatten(2))
            .relu_()
        )
        logits = direct + (self.hidden_weight @ hidden).view_as(direct)
        found = along_edges(logits.softmax(dim=1), pixels, cell).clamp_min(1e-6)
        return found / found.sum(dim=1, keepdim=True)


def _empty_map(canvas: Canvas, kind: torch.dtype, device: torch.device) -> Tensor:
    place = room_for(kind.itemsize * math.prod(canvas.size), device)
    return torch.empty(canvas.size[::-1], dtype=kind, device=place)


def stored_head(classes: Sequence[str], arrays: Mapping[str, Tensor]) -> RegionFinder:
    if len(arrays["numbers"]) != len(classes):
        raise ValueError("its weights are for another number of classes")
    return RegionFinder(classes, arrays)
