"""Each object is the peak of a bump. With outlines, a pixel goes to the peak that it points at."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage, spatial
from torch import Tensor

from twinlens.model.patches.head import Drawn, PatchHead
from twinlens.model.patches.layout import Canvas, Layout, Window, blocks, paint
from twinlens.model.patches.objects import Find, Finds
from twinlens.model.patches.placing import exactly, pools_quickly, room_for
from twinlens.model.prediction import CountPrediction
from twinlens.questions.objects.network import CELL, RADIUS, Network, Outputs, with_contrast

_BLOCK, _HALO = 768, 64  # px; the halo is as far as the network sees
_OVERLAP = 4  # patches
_BLUR = 0.054, 0.244, 0.404, 0.244, 0.054  # a Gaussian of one cell
_APART, _FARTHEST = 0.6, 16  # a peak is the highest within so many radii, and at most cells
_FOR_PEAKS = 12  # maps that the search for peaks holds at once
_STRAY = 2.0  # radii from an object's centre that its pixels may point at


@dataclass(frozen=True)
class ObjectLayout(Layout):
    """Every image gets the one zoom that suits the objects, and is never shrunk for its size."""

    @property
    def tile_patches(self) -> int:
        return max(
            min(round(self.tile * self.zoom / self.step), math.isqrt(self.most)), 2 * _OVERLAP
        )

    def windows(self, grid: tuple[int, int]) -> list[Window]:
        """As small as they can be, or an image just larger than a tile would cost four."""

        def spans(length: int) -> list[slice]:
            count = max(math.ceil((length - _OVERLAP) / (self.tile_patches - _OVERLAP)), 1)
            side = math.ceil((length + (count - 1) * _OVERLAP) / count)
            starts = np.linspace(0, length - side, count).round().astype(int).tolist()
            return [slice(start, start + side) for start in starts]

        return [Window(down, across) for down in spans(grid[0]) for across in spans(grid[1])]


class ObjectFinder(PatchHead):
    """The field has the tokens' main directions. The classes are the kinds of object."""

    question = "objects"
    predicts = CountPrediction  # type: ignore[assignment]
    labels_images = False
    outputs: tuple[str, ...] = ("objects", "counts", "outlines", "heat")
    usage = (
        'objects, counts = session.run(["objects", "counts"], {"images": images})',
        'classes = json.loads(facts["classes"])',
        "print(dict(zip(classes, counts[0].tolist())))",
        "for image, kind, confidence, x, y, width, height in objects[:3]:",
        "    print(classes[int(kind)], confidence, x, y)",
    )
    axes: Tensor  # (t, d)
    offsets: Tensor  # (t,)
    pitch: Tensor  # (): px that the network has for each patch, which the encoder may see smaller
    threshold: Tensor  # (): a lower peak is no object
    calibration: Tensor  # (2,): from a peak's log height over the threshold to a logit
    radius: Tensor  # (): of a typical object, in the images' pixels
    has_boxes: Tensor  # (): whether its objects' sides were taught

    def __init__(self, classes: Sequence[str], arrays: Mapping[str, Tensor]) -> None:
        super().__init__(classes, arrays)
        self.layout = replace(ObjectLayout(*self.cut.tolist()), zoom=float(self.learnt_scale))
        own = {k.removeprefix("network."): v for k, v in arrays.items() if k.startswith("network.")}
        with torch.device("meta"):  # or it would draw from the caller's random numbers
            self.network = Network(len(self.axes), len(own["last.bias"]))
        self.network.load_state_dict({k: v.cpu() for k, v in own.items()}, assign=True)
        self.network.eval().requires_grad_(False)
        self._pitch = int(self.pitch)
        self.has_outlines = len(own["last.bias"]) > 3 + len(classes)
        if not self.has_outlines:
            self.outputs = tuple(name for name in self.outputs if name != "outlines")

    def forward(self, tokens: Tensor) -> Tensor:
        own = self.on(tokens.device)
        return F.linear(tokens, own.axes, own.offsets)

    def layout_for(self, tile: int) -> Layout:
        return replace(self.layout, tile=tile or self.layout.tile)

    def answer_to(
        self, field: Tensor, canvas: Canvas, with_map: bool
    ) -> tuple[CountPrediction, Drawn]:
        return self.answer_from(self.mapped(field, canvas), canvas.size, with_map, with_map)[:2]

    def find(
        self, field: Tensor, canvas: Canvas, with_map: bool
    ) -> tuple[CountPrediction, Drawn, Finds]:
        return self.answer_from(self.mapped(field, canvas), canvas.size, with_map, True)

    def objects_in(self, field: Tensor, canvas: Canvas) -> Sequence[Find]:
        return self.answer_from(self.mapped(field, canvas), canvas.size, False, False)[2].objects

    def mapped(self, field: Tensor, canvas: Canvas) -> Outputs:
        """Of the whole image, so that no object lies at a seam when the peaks are sought."""
        step, device = self._pitch, field.device
        shape = self.network.last.out_channels, *(count * step // CELL for count in canvas.grid)
        place = room_for(4 * (shape[0] + _FOR_PEAKS) * shape[1] * shape[2], device)
        whole = torch.empty(1, *shape, device=place)
        for filled, covered in blocks(
            canvas.grid, 4 * (_BLOCK // step // 4), 4 * -(-_HALO // step // 4)
        ):
            pixels = canvas.pixels_on(device, covered)
            with exactly(device):
                found = self.on(device)._values(pixels, field[None, :, *covered])
            into = [slice(f.start * step // CELL, f.stop * step // CELL) for f in filled]
            first = [c.start * step // CELL for c in covered]
            part = (slice(s.start - at, s.stop - at) for s, at in zip(into, first, strict=True))
            whole[:, :, *into] = found[:, :, *part]
        return Outputs.of(whole, len(self.classes))

    def _values(self, pixels: Tensor, field: Tensor) -> Tensor:
        if self._pitch != self.layout.step:
            size = [self._pitch * count for count in field.shape[2:]]
            pixels = F.interpolate(pixels, size, mode="bicubic").clamp(0, 1)
        return self.network(with_contrast(pixels, self._pitch), field)

    def answer_from(
        self, outputs: Outputs, size: tuple[int, int], with_map: bool, with_outlines: bool
    ) -> tuple[CountPrediction, Drawn, Finds]:
        rows = self._rows(outputs, heat_of(outputs), torch.tensor(size))
        objects = [Find(self.classes[int(kind)], *rest) for _, kind, *rest in rows.tolist()]
        finds = Finds(size, objects, None, bool(self.has_boxes))
        if with_outlines and self.has_outlines:
            finds = replace(
                finds, outlines=_outlines(_pointing(outputs, torch.tensor(size))[0], finds)
            )
        counts = Counter(each.label for each in objects)
        by_kind = {name: counts[name] for name in self.classes} if len(self.classes) > 1 else None
        return (
            CountPrediction(None, len(objects), by_kind),
            finds.as_map() if with_map else None,
            finds,
        )

    def _rows(self, outputs: Outputs, heat: Tensor, size: Tensor) -> Tensor:
        """The `peaks_in` that are objects, each with its confidence in place of its height."""
        which, heights, where = peaks_in(outputs, heat, size, self.threshold).split(
            [2, 1, 4], dim=1
        )
        logits = self.calibration[0] * (heights / self.threshold).log() + self.calibration[1]
        return torch.cat([which, logits.sigmoid(), where], dim=1)

    def facts(self) -> dict[str, object]:
        return {"radius": float(self.radius)}

    def exported(self, field: Tensor, pixels: Tensor, size: Sequence[int]) -> tuple[Tensor, ...]:
        values = self._values(pixels, field)
        outputs, sides = Outputs.of(values, len(self.classes)), _lengths(size[1], size[0])
        rows = self._rows(outputs, heat := heat_of(outputs), sides)
        images, kinds = torch.arange(pixels.shape[0])[:, None], torch.arange(len(self.classes))
        counts = (rows[:, 0] == images).float() @ (rows[:, 1:2] == kinds).float()
        maps = [_pointing(outputs, sides)] if self.has_outlines else []
        return (
            rows,
            counts.long(),
            *(F.interpolate(e, size, mode="bilinear") for e in (*maps, heat)),
        )


def heat_of(outputs: Outputs) -> Tensor:
    """(n, 1, rows, columns), from 0 to 1."""
    heat, reach = outputs.bump.sigmoid(), len(_BLUR) // 2
    padded = F.pad(heat, [reach] * 4, "replicate")
    for axis in (2, 3):
        parts = (w * padded.narrow(axis, at, heat.shape[axis]) for at, w in enumerate(_BLUR))
        padded = sum(parts, torch.zeros(()))
    return padded


def peaks_in(outputs: Outputs, heat: Tensor, size: Tensor, lowest: Tensor | float) -> Tensor:
    """(peaks, 7): the image, the kind, the peak's height, x, y, width and height, from the top
    down. `size` is the images' width and height."""
    half = outputs.sides.clamp(-3, 3).exp() * (RADIUS / CELL)
    reach, highest = _APART * half.amin(dim=1, keepdim=True), _grown(heat)
    around = highest
    for cells in range(2, _FARTHEST + 1):
        highest = _grown(highest)
        around = torch.where(reach > cells - 0.5, highest, around)
    image, _, row, column = ((heat >= around) & (heat > lowest)).nonzero().unbind(1)
    padded, peak = F.pad(heat, [1] * 4, "replicate")[:, 0], heat[:, 0][image, row, column]
    shifts = []  # to the top of a parabola through the neighbours
    for down, across in (0, 1), (1, 0):
        before = padded[image, row + 1 - down, column + 1 - across]
        after = padded[image, row + 1 + down, column + 1 + across]
        shifts.append(0.5 * (after - before) / (2 * peak - before - after + 1e-6))
    cell, size = _cell_sides(heat, size), size.to(heat.device)
    centres = torch.stack([column + shifts[0], row + shifts[1]], dim=1) + 0.5
    centres = centres.clamp_min(0.25).minimum(size / cell - 0.25) * cell
    kinds = outputs.kinds.argmax(dim=1)[image, row, column]
    sides = 2 * cell * half.permute(0, 2, 3, 1)[image, row, column]
    return torch.cat([torch.stack([image.float(), kinds.float(), peak], 1), centres, sides], 1)


def _grown(values: Tensor) -> Tensor:
    """The highest of 3×3."""
    if pools_quickly(values):
        return F.max_pool2d(values, 3, 1, 1)
    wide = F.pad(values, [1] * 4)
    wide = wide[..., :-2].maximum(wide[..., 1:-1]).maximum(wide[..., 2:])
    return wide[..., :-2, :].maximum(wide[..., 1:-1, :]).maximum(wide[..., 2:, :])


def _lengths(*counts: int) -> Tensor:
    """As a tensor that an export computes for each image."""
    return torch.cat([torch.arange(count)[-1:] + 1 for count in counts]).float()


def _cell_sides(like: Tensor, size: Tensor) -> Tensor:
    """(2,): a cell's width and height in the image's pixels."""
    return (size / _lengths(like.shape[3], like.shape[2])).to(like.device)


def _pointing(outputs: Outputs, size: Tensor) -> Tensor:
    """(n, 3, rows, columns): the logit of lying in an object, and the x and y of its centre."""
    inside, across, down = outputs.outline.split(1, dim=1)
    cell = _cell_sides(inside, size)
    x = torch.arange(inside.shape[3], device=cell.device) + 0.5 + across * (RADIUS / CELL)
    y = torch.arange(inside.shape[2], device=cell.device)[:, None] + 0.5 + down * (RADIUS / CELL)
    return torch.cat([inside, x * cell[0], y * cell[1]], dim=1)


def _outlines(pointing: Tensor, finds: Finds) -> np.ndarray:
    """Each object is one connected part, and has at least the pixel at its centre."""
    outlines = np.zeros(finds.size[::-1], np.int32)
    if not finds.objects:
        return outlines
    known = np.array([each[2:] for each in finds.objects])
    tree, reach = spatial.KDTree(known[:, :2]), _STRAY * known[:, 2:].max(axis=1) / 2

    def numbered(strip: Tensor) -> Tensor:
        values = strip.cpu().numpy()
        numbers, inside = np.zeros(values.shape[1:], np.int32), values[0] > 0
        away, nearest = tree.query(values[1:, inside].T)
        numbers[inside] = np.where(away <= reach[nearest], nearest + 1, 0)
        return torch.from_numpy(numbers)

    paint(outlines, pointing, numbered)
    for number, window in enumerate(ndimage.find_objects(outlines), 1):
        if window is not None:
            parts, count = ndimage.label(outlines[window] == number)
            if count > 1:
                largest = np.bincount(parts.ravel())[1:].argmax() + 1
                outlines[window][(parts > 0) & (parts != largest)] = 0
    columns, rows = known[:, :2].astype(int).T
    outlines[rows, columns] = np.arange(1, len(known) + 1)
    return outlines


def stored_head(classes: Sequence[str], arrays: Mapping[str, Tensor]) -> ObjectFinder:
    if len(arrays["network.last.bias"]) - len(classes) not in (3, 6):
        raise ValueError("its weights are for another number of kinds")
    try:
        return ObjectFinder(classes, arrays)
    except RuntimeError as error:
        raise ValueError("its weights are for another network") from error
