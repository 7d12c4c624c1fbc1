"""From the marked images to a network, at the zoom that suits their objects."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageStat
from torch import Tensor

from twinlens.core.system import console
from twinlens.core.system.hardware import to_device
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.preprocessing import load_shown, skipping
from twinlens.data.marks.objects import SOME_OBJECT, Objects, Spot, packed
from twinlens.model.patches.head import reading_arrays
from twinlens.model.patches.placing import exactly, room_for
from twinlens.model.patches.reading import PatchReader, Read
from twinlens.questions.objects.blobs import sides_of
from twinlens.questions.objects.head import ObjectFinder, ObjectLayout
from twinlens.questions.objects.network import CELL, RADIUS, Network, Outputs, with_contrast
from twinlens.questions.objects.views import Marked, Targets, Views, as_targets, make_views
from twinlens.questions.shared.changes import Changes, allowed_turns
from twinlens.questions.shared.patches import PatchWork, required
from twinlens.runs.examples import Example

_LEAST_RADIUS, _MOST_ZOOM = 3.5, 2.0  # px, at which the small objects are seen
_TILE = 40  # patches
_CROP = 84  # px
_AXES, _BATCH, _RATE = 32, 8, 0.01
_TOKEN_NOISE, _NO_TOKENS = 0.5, 0.3  # in standard deviations; and the share of crops without any
_USUAL_THRESHOLD, USUAL_CALIBRATION = 0.35, (3.0, 0.0)


def shown(reader: PatchReader, image: ImageRef) -> Image.Image:
    load = skipping(
        lambda each: load_shown(each, reader.shown, reader.reading, None), reader.reading
    )
    return required(load(image))[0]


def with_sizes(reader: PatchReader, examples: Sequence[Example[Objects]]) -> list[Marked]:
    marked = []
    for each in examples:
        image = shown(reader, each.image)
        brightness = float(np.mean(ImageStat.Stat(image).mean)) / 255
        sides = sides_of(image, each.answer.spots)
        marked.append(Marked(each.image, each.answer, image.size, brightness, sides))
    return marked


@dataclass(frozen=True)
class Lessons:
    """All that the heads of one set of examples share."""

    reader: PatchReader
    marked: Sequence[Marked]
    kinds: Sequence[str]
    changes: Changes
    views: Views
    arrays: dict[str, Tensor]

    @classmethod
    def of(cls, work: PatchWork, tile: int | None, views: tuple[int, int]) -> "Lessons":
        """Between so many `views`."""
        marked, given = with_sizes(work.reader, work.examples), work.run.record.given
        spots = [each for own in marked for each in own.objects.spots]
        kinds, names = np.unique([each.kind for each in spots], return_inverse=True)
        radii = np.concatenate([each.radii for each in marked])
        small = min(np.quantile(radii, 0.1), *(np.median(radii[names == at]) for at in {*names}))
        zoom = max(RADIUS / np.median(radii), _LEAST_RADIUS / small)
        if side := work.run.plan.patch_side:
            zoom = side / math.sqrt(math.prod(work.typical))
        # Only the network sees an image enlarged. The encoder's time grows with the area.
        step = work.reader.layout.step
        pitch = max(CELL * round(step * min(zoom, _MOST_ZOOM) / CELL), step)
        zoom = float(np.float32(min(zoom, 1)))
        layout = ObjectLayout(step, 4, _TILE**2, tile or round(_TILE * step / zoom), zoom)
        reader = replace(work.reader, layout=layout)
        turns = allowed_turns(given.turns is not False, given.flips is not False)
        changes = Changes(turns, colour=given.colour != "none")
        made = make_views(
            reader, partial(shown, reader), marked, kinds.tolist(), changes, views, pitch
        )
        tokens = made.tokens.flatten(0, 2)[:: max(len(made.tokens) // 64, 1)].double()
        # Solved on the CPU, since another solver gives the axes other signs.
        variances, axes = torch.linalg.eigh(torch.cov(tokens.T).cpu())
        axes = (axes / variances.clamp_min(1e-6).sqrt())[:, -_AXES:].T
        arrays = reading_arrays(reader, zoom) | {
            "pitch": torch.tensor(pitch),
            "axes": axes.float(),
            "offsets": -(axes @ tokens.mean(dim=0).cpu()).float(),
            "radius": torch.tensor(float(np.median(radii))),
            "has_boxes": torch.tensor(any(each.sides for each in spots)),
            "threshold": torch.tensor(_USUAL_THRESHOLD),
            "calibration": torch.tensor(USUAL_CALIBRATION),
        }
        return cls(reader, marked, kinds.tolist(), changes, made, arrays)

    @property
    def pitch(self) -> int:
        return int(self.arrays["pitch"])

    def with_finds(self, teacher: ObjectFinder, images: Sequence[ImageRef]) -> "Lessons":
        """With what the teacher finds in unmarked images, as if that were marked. It saw them as
        they are, and a student has to find the same in changed views (Xie et al. 2020)."""
        guessed, caption = [], "Looking at unmarked images" if images else None
        for read in self.reader.fields(images, teacher, caption):
            if isinstance(read, Read):
                finds = teacher.find(read.field, read.canvas, False)[2]
                spots = (
                    Spot(kind, x, y, (width, height) if finds.has_boxes else None)
                    for kind, _, x, y, width, height in finds.objects
                )
                outlines = finds.outlines if len(finds.objects) < SOME_OBJECT else None
                found = Objects(tuple(spots), None, b"" if outlines is None else packed(outlines))
                guessed.append(Example(images[read.position], found))
        if not guessed:
            return self
        marked, own = with_sizes(self.reader, guessed), self.views
        counts = (len(own.owners),) * 2
        load = partial(shown, self.reader)
        more = make_views(self.reader, load, marked, self.kinds, self.changes, counts, self.pitch)
        owners = np.r_[own.owners, more.owners + len(self.marked)]
        pixels, tokens, targets = map(torch.cat, zip(own[:3], more[:3], strict=True))
        views = Views(pixels, tokens, targets, owners)
        return replace(self, marked=[*self.marked, *marked], views=views)

    def head(
        self, steps: int, without: np.ndarray | None = None, start: ObjectFinder | None = None
    ) -> ObjectFinder:
        """`without` (images,) bool says which images it must not learn from."""
        views, arrays, device = self.views, self.arrays, self.reader.device
        own, rng = np.arange(len(views.owners)), np.random.default_rng(steps)
        own = own if without is None else own[~without[views.owners]]
        sources, targets = self._sources(own), as_targets(views.targets)
        has_outlines = any(each.objects.png for each in self.marked)
        kinds, weights = targets.kind[own].long(), targets.weights[own, 1].float()
        seen = kinds.ravel().bincount(weights.ravel(), len(self.kinds))
        balance = (seen.max() / seen.clamp_min(1)).sqrt().to(device)
        generator = torch.Generator().manual_seed(0)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            network = Network(len(arrays["axes"]), 3 + len(self.kinds) + 3 * has_outlines)
        if start:
            network.load_state_dict(start.network.state_dict())
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimiser = torch.optim.AdamW(
            network.parameters(), _RATE, (0.9, 0.99), weight_decay=0.05, fused=True
        )
        caption = "Learning the objects" + " with some images held out" * (without is not None)
        with exactly(device), torch.enable_grad(), console.progress(caption, steps) as bar:
            for at in range(steps):
                optimiser.param_groups[0]["lr"] = _RATE * min(10 * (at + 1) / steps, 1 - at / steps)
                *inputs, wanted = self._batch(sources, rng, generator)
                optimiser.zero_grad()
                _loss(Outputs.of(network(*inputs), len(self.kinds)), wanted, balance).backward()
                optimiser.step()
                bar.advance()
        learnt = {f"network.{name}": each for name, each in network.state_dict().items()}
        return ObjectFinder(self.kinds, arrays | learnt)

    def _sources(self, own: np.ndarray) -> list[Tensor]:
        """These views' pixels, fields and targets, on the device if they fit there."""
        views, device = self.views, self.reader.device
        # Contrast doubles the pixels' channels, in two bytes each; joining them takes a copy.
        place = room_for(len(own) * (8 * views.pixels[0].nbytes + views.targets[0].nbytes), device)
        some = (to_device(each, device) / 255 for each in views.pixels[own].split(_BATCH))
        axes, offsets = (self.arrays[name].to(device) for name in ("axes", "offsets"))
        with exactly(device):
            pixels = torch.cat([with_contrast(each, self.pitch).half().to(place) for each in some])
            field = F.linear(views.tokens[own].float(), axes, offsets)
        return [pixels, field.permute(0, 3, 1, 2), views.targets[own].to(place)]

    def _batch(
        self, sources: Sequence[Tensor], rng: np.random.Generator, generator: torch.Generator
    ) -> tuple[Tensor, Tensor, Targets]:
        """Parts of views, from any whole patch on. Every draw is the CPU's."""
        step, side, device = self.pitch, max(round(_CROP / self.pitch), 2), self.reader.device
        starts = sources[1].shape[2] - side + 1
        chosen = rng.integers((len(sources[0]), starts, starts), size=(_BATCH, 3)).tolist()
        turn = self.changes.turns[int(rng.integers(len(self.changes.turns)))]

        def cut(values: Tensor, pitch: int) -> Tensor:
            length = side * step // pitch
            corners = ((at, top * step // pitch, left * step // pitch) for at, top, left in chosen)
            parts = [
                turn.apply(values[at, :, y : y + length, x : x + length]) for at, y, x in corners
            ]
            return torch.stack(parts).to(device).float()

        def noise(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator)

        pixels, field, joined = map(cut, sources, (1, step, CELL))
        gains = (0.15 * noise(_BATCH, 1, 1, 1) + 0.05 * noise(_BATCH, 6, 1, 1)).exp()
        pixels *= to_device(gains, device)
        field += _TOKEN_NOISE * to_device(noise(*field.shape), device)
        has_tokens = torch.rand(_BATCH, 1, 1, 1, generator=generator) >= _NO_TOKENS
        field *= to_device(has_tokens, device)
        wanted = as_targets(joined)
        for axis in turn.flipped:  # of (channels, rows, columns), and the way is x and y
            wanted.outline[:, 3 - axis] *= -1
        if turn.transposed:
            outline = torch.cat([wanted.outline[:, :1], wanted.outline[:, 1:].flip(1)], dim=1)
            wanted = wanted._replace(sides=wanted.sides.flip(1), outline=outline)
        return pixels.contiguous(memory_format=torch.channels_last), field, wanted


def _loss(found: Outputs, wanted: Targets, balance: Tensor) -> Tensor:
    """`balance` weighs the kinds."""
    known, centres, masked, pointed = wanted.weights.split(1, dim=1)
    loss = known * F.binary_cross_entropy_with_logits(found.bump, wanted.bump, reduction="none")
    loss = loss + 0.1 * centres * (found.sides - wanted.sides).abs().mean(dim=1, keepdim=True)
    if len(balance) > 1:
        kinds = F.cross_entropy(found.kinds, wanted.kind[:, 0].long(), balance, reduction="none")
        loss = loss + centres * kinds[:, None]
    if found.outline.shape[1]:
        inside = found.outline[:, :1], wanted.outline[:, :1]
        loss = loss + masked * F.binary_cross_entropy_with_logits(*inside, reduction="none")
        way = (found.outline - wanted.outline)[:, 1:].abs().mean(dim=1, keepdim=True)
        loss = loss + pointed * way
    return loss.mean()
