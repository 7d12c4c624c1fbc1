"""Turned, scaled and recoloured parts of the marked images, with what the network is to say."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import spatial
from torch import Tensor

from twinlens.core.system import console
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.parallel import map_in_threads
from twinlens.data.images.preprocessing import resized
from twinlens.data.marks.objects import SOME_OBJECT, UNKNOWN, Objects
from twinlens.model.patches.reading import SMALL_PIXELS, PatchReader
from twinlens.questions.objects.network import CELL, RADIUS
from twinlens.questions.shared.changes import Changes, all_dark_or_all_light

_SIDE = 168  # px, to the encoder
_SCALE, _STRETCH = 0.25, 0.08  # standard deviations of their logarithms
_BUMP, _LEAST_BUMP = 0.4, 1.5  # its standard deviation in radii, and in px
_CENTRES = 3.0  # the further weight of a typical object's bump
_GRAINY, _MOST_GRAIN = 0.3, 8  # the share of the views, and grey levels
_EMPTY = 5  # objects that an image without any is worth


@dataclass(frozen=True)
class Marked:
    image: ImageRef
    objects: Objects
    size: tuple[int, int]
    brightness: float
    sides: np.ndarray  # (spots, 2)

    @cached_property
    def places(self) -> np.ndarray:
        return np.array([each[1:3] for each in self.objects.spots]).reshape(-1, 2)

    @property
    def radii(self) -> np.ndarray:
        return np.sqrt(self.sides.prod(axis=1)) / 2

    @property
    def boxes(self) -> np.ndarray:
        """(boxes, 4): where something is known. A mask alone speaks of all its image."""
        return np.maximum(self.objects.within or [(0, 0, *self.size)], (0.0, 0, 1, 1))

    @property
    def area(self) -> float:
        return float(self.boxes[:, 2:].prod(axis=1).sum())


class Targets(NamedTuple):
    """Each is (views, channels, rows, columns). The first four are as the network's `Outputs`."""

    bump: Tensor
    sides: Tensor
    kind: Tensor
    outline: Tensor
    weights: Tensor  # for the bump, the sides and kind, the inside, and the way to the centre


class Views(NamedTuple):
    pixels: Tensor  # (views, 3, side, side) uint8
    tokens: Tensor  # (views, rows, columns, d) in half precision, on the reader's device
    targets: Tensor  # `Targets`, joined along the channels
    owners: np.ndarray  # (views,): the image's position


def as_targets(joined: Tensor) -> Targets:
    return Targets(*joined.split([1, 2, 1, 3, 4], dim=1))


def make_views(
    reader: PatchReader,
    load: Callable[[ImageRef], Image.Image],
    marked: Sequence[Marked],
    kinds: Sequence[str],
    changes: Changes,
    counts: tuple[int, int],
    pitch: int,
) -> Views:
    """As many as cover the marked area twice, within the `counts`. `pitch` px are a patch."""
    step = reader.layout.step
    patches, zoom = 4 * max(round(_SIDE / step / 4), 1), reader.layout.zoom * pitch / step
    side, seen = patches * pitch, (patches * step,) * 2
    wanted = np.clip(2 * sum(each.area for each in marked) * (zoom / side) ** 2, *counts)
    worth = np.sqrt([len(each.sides) + _EMPTY for each in marked])
    edges = np.round(np.cumsum([0, *worth]) * wanted / worth.sum()).astype(int)
    changes = replace(changes, negatives=all_dark_or_all_light([e.brightness for e in marked]))
    # A box says nothing of how large its object is once that has turned by less than a quarter.
    is_boxed = any(s.sides for each in marked if not each.objects.png for s in each.objects.spots)
    turning = len(changes.turns) > 2 and not is_boxed

    def views_of(at: int) -> list[tuple[Tensor, Tensor]]:
        each = marked[at]
        rng = np.random.default_rng(list(each.image.key.encode()))  # for the tokens' cache
        viewer = _Viewer(each, load(each.image), each.objects.outlines(), kinds, side, rng)
        return [viewer.view(zoom, changes, turning) for _ in range(edges[at], edges[at + 1])]

    # On the CPU the encoder has the cores. Each thread holds an image at its full size.
    are_small = all(math.prod(each.size) <= SMALL_PIXELS for each in marked)
    mapping: Any = map_in_threads if are_small and reader.device.type == "cuda" else map
    made, tokens = [], []
    with console.progress("Making views", int(edges[-1])) as bar:
        for own in mapping(views_of, np.flatnonzero(np.diff(edges))):
            pictures = (Image.fromarray(p.permute(1, 2, 0).numpy()) for p, _ in own)
            for found in reader.tokens(np.asarray(resized(p, seen)) for p in pictures):
                tokens.append(found.half())
                bar.advance()
            made += own
    pixels, targets = map(torch.stack, zip(*made, strict=True))
    owners = np.repeat(np.arange(len(marked)), np.diff(edges))
    return Views(pixels, torch.stack(tokens), targets, owners)


@dataclass(frozen=True)
class _Viewer:
    marked: Marked
    image: Image.Image
    outlines: np.ndarray | None
    kinds: Sequence[str]
    side: int
    rng: np.random.Generator

    def view(self, zoom: float, changes: Changes, turning: bool) -> tuple[Tensor, Tensor]:
        scale, stretch = np.exp(self.rng.normal(0, [_SCALE, _STRETCH]))
        angle = self.rng.uniform(0, 2 * math.pi) * turning
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        scales = zoom * scale * np.array([stretch, 1 / stretch])
        forward, centre = scales[:, None] * turn, self._centre(self.side / (zoom * scale))

        def places(pitch: int) -> np.ndarray:
            """(rows, columns, 2): in the image."""
            steps = (np.arange(self.side // pitch) + 0.5) * pitch - self.side / 2
            return np.stack(np.meshgrid(steps, steps), axis=2) @ np.linalg.inv(forward).T + centre

        pixels = changes.recoloured(self._pixels(places(1), zoom * scale), self.rng)
        if self.rng.random() < _GRAINY:  # or the grain of a dim image would pass for small objects
            grain = self.rng.normal(0, self.rng.uniform(0, _MOST_GRAIN), pixels.shape[1:])
            pixels = (pixels + torch.from_numpy(grain)).round().clamp(0, 255).byte()
        return pixels, torch.from_numpy(
            self._targets(places(CELL), forward, scales, turning)
        ).half()

    def _centre(self, side: float) -> np.ndarray:
        """Half are near an object, of each kind equally often, so that rare ones are seen."""
        spots, rng, boxes = self.marked.objects.spots, self.rng, self.marked.boxes
        if spots and rng.random() < 0.5:
            kind = rng.choice(sorted({each.kind for each in spots}))
            own = self.marked.places[[each.kind == kind for each in spots]]
            centre = rng.choice(own) + rng.normal(0, side / 8, 2)
        else:
            box = rng.choice(boxes, p=boxes[:, 2:].prod(axis=1) / self.marked.area)
            centre = box[:2] + rng.random(2) * box[2:]
        margin = np.minimum(0.4 * side, np.divide(self.marked.size, 2))
        return centre.clip(margin, self.marked.size - margin)

    def _pixels(self, places: np.ndarray, scale: float) -> Tensor:
        """Beyond its edges the image is mirrored."""
        low = np.floor(places.min(axis=(0, 1))).clip(0, self.marked.size)
        high = np.ceil(places.max(axis=(0, 1))).clip(0, self.marked.size)
        size = np.ceil((high - low) * min(1.2 * scale, 1)).astype(int)
        part = self.image.resize(size.tolist(), Image.Resampling.BICUBIC, (*low, *high))
        values = torch.tensor(np.asarray(part)).permute(2, 0, 1)[None].float()
        grid = torch.from_numpy(2 * (places - low) / (high - low) - 1).float()[None]
        seen = F.grid_sample(values, grid, "bicubic", "reflection", align_corners=False)
        return seen[0].round().clamp(0, 255).byte()

    def _targets(
        self, places: np.ndarray, forward: np.ndarray, scales: np.ndarray, turning: bool
    ) -> np.ndarray:
        marked, (x, y) = self.marked, np.moveaxis(places, 2, 0)
        in_image = ((places >= 0) & (places < marked.size)).all(axis=2)
        is_known = in_image & marked.objects.covers(x, y)
        numbers = np.full(x.shape, UNKNOWN)
        if self.outlines is not None:
            numbers[in_image] = self.outlines[y[in_image].astype(int), x[in_image].astype(int)]
        zeros, is_inside = np.zeros(x.shape), (numbers > 0) & (numbers != UNKNOWN)
        if not len(centres := marked.places):
            weights = is_known, zeros, numbers != UNKNOWN, zeros
            return np.stack([*[zeros] * 4, is_inside, zeros, zeros, *weights])
        spreads = np.maximum(_BUMP * marked.radii * scales.mean(), _LEAST_BUMP)
        tree, some = spatial.KDTree(centres @ forward.T), [*range(1, min(len(centres), 3) + 1)]
        away, near = tree.query(places @ forward.T, some)
        away = away / spreads[near]
        nearest = np.take_along_axis(near, away.argmin(axis=2)[..., None], 2)[..., 0]
        bump = np.exp(-0.5 * away.min(axis=2) ** 2)
        # Every object counts the same, whatever its size.
        own = is_known * bump * (_BUMP * RADIUS / spreads[nearest]) ** 2
        half = marked.radii[:, None] if turning else marked.sides / 2
        sides = np.moveaxis(np.log(half * scales / RADIUS)[nearest], 2, 0)
        kinds = np.array([self.kinds.index(each.kind) for each in marked.objects.spots])
        is_numbered = is_inside & (numbers < SOME_OBJECT)
        owner = np.where(is_numbered, numbers - 1, nearest)
        way = np.moveaxis((centres[owner] - places) @ forward.T / RADIUS, 2, 0).clip(-20, 20)
        pointed = (is_numbered | (is_inside & is_known)) * _BUMP * RADIUS / spreads[owner]
        weights = is_known + _CENTRES * own, own, numbers != UNKNOWN, pointed
        return np.stack([bump, *sides, kinds[nearest], is_inside, *way, *weights])
