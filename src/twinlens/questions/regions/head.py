"""A class for every pixel: patches say what is there, and the pixels say where it ends."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from twinlens.model.patches.head import PatchHead
from twinlens.model.patches.layout import Canvas, Window, paint
from twinlens.model.prediction import Prediction, RegionPrediction
from twinlens.questions.regions.filters import along_edges, cell_of, local_features

_BLOCK, _HALO = 32, 4  # in patches; the halo is as far as the filters reach


class RegionFinder(PatchHead):
    """The field has a logit for each learnt class, and then the patches' part of a hidden layer."""

    question = "regions"
    labels_images = False
    outputs = ("map", "areas")
    usage = (
        'maps, areas = session.run(None, {"images": images})  # class numbers (n, h, w); shares',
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
        return F.linear(tokens, self.token_weight, self.token_bias)

    def answer_to(
        self, field: Tensor, canvas: Canvas, with_map: bool
    ) -> tuple[Prediction, np.ndarray | None]:
        drawn = np.empty(canvas.size[::-1], np.uint8) if with_map else None
        numbers, step = self.numbers[self.learnt], canvas.step
        counts, sums, sure = (
            torch.zeros(len(self.classes)).double(),
            torch.zeros(len(self.classes)).double(),
            0.0,
        )
        for filled, covered in _blocks(canvas.grid):
            pixels = torch.tensor(canvas.pixels(covered)).permute(2, 0, 1).contiguous() / 255
            found = self._probabilities(
                field[None, :, covered.rows, covered.columns], pixels[None]
            )[0]
            if drawn is not None:
                paint(
                    drawn,
                    found,
                    lambda strip: numbers[strip.max(dim=0).indices],
                    canvas.grid,
                    (filled, covered),
                )
            rows, columns = (
                slice((f.start - c.start) * step, (f.stop - c.start) * step)
                for f, c in zip(filled, covered, strict=True)
            )
            highest, kinds = found[:, rows, columns].max(dim=0)
            counts[self.learnt] += kinds.ravel().bincount(minlength=len(found))
            sums[self.learnt] += found[:, rows, columns].sum(dim=(1, 2))
            sure += float(highest.sum())
        areas, shares = (
            dict(zip(self.classes, (each / each.sum()).tolist(), strict=True))
            for each in (counts, sums)
        )
        label = self.classes[int(counts.argmax())]
        return RegionPrediction(
            None, label, min(sure / float(counts.sum()), 1), shares, areas=areas
        ), drawn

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
        numbers = self.numbers.long()[self.learnt]
        return numbers[F.interpolate(found, size, mode="bilinear").argmax(dim=1)].to(
            torch.uint8
        ), areas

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


def _blocks(grid: tuple[int, int]) -> Iterator[tuple[Window, Window]]:
    """Parts that fill the grid, each with what is needed around it."""
    if grid[0] * grid[1] <= (_BLOCK + 2 * _HALO) ** 2:
        yield (whole := Window(slice(0, grid[0]), slice(0, grid[1]))), whole
        return
    down, across = (
        [
            (slice(at, min(at + _BLOCK, n)), slice(max(at - _HALO, 0), min(at + _BLOCK + _HALO, n)))
            for at in range(0, n, _BLOCK)
        ]
        for n in grid
    )
    for rows, wider_rows in down:
        for columns, wider_columns in across:
            yield Window(rows, columns), Window(wider_rows, wider_columns)


def stored_head(classes: Sequence[str], arrays: Mapping[str, Tensor]) -> RegionFinder:
    if len(arrays["numbers"]) != len(classes):
        raise ValueError("its weights are for another number of classes")
    return RegionFinder(classes, arrays)
