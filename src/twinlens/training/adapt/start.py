"""The starting encoder: its cached tokens, and quick looks at a sample of the images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2.functional import adjust_hue

from twinlens.core.settings.fit import Colour
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system.hardware import Hardware, to_device
from twinlens.data.cache.arrays import DiskArray
from twinlens.data.cache.resident import Stored, rows_on
from twinlens.data.cache.stores import PixelCache
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.preprocessing import PixelBatch, Preprocessing, stream_pixels
from twinlens.encoders.embedding import Network
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.frozen import as_images, calibration_images, freeze, run_frozen
from twinlens.errors import InputError
from twinlens.model.spaces.features import Features, sample_positions
from twinlens.training.adapt.plan import FitPlan

Changes = tuple[bool | None, bool | None, Colour | None]  # turns, flips, colour
# An encoder spreads what it was trained on and bunches the rest. DINOv2's class tokens have a mean
# cosine of about 0.15 in everyday photographs, 0.35 in satellite tiles and 0.9 in blood cells.
FAMILIAR_BELOW = 0.25
# Separability is 0.5 if changed images are like the set's own, and 1 if they are unmistakable.
# Colour is often the signal itself, so a change of hue has to be all but invisible.
_SHAPE_STANDS_OUT, _HUE_STANDS_OUT = 0.72, 0.58
_PATCHES_A_SIDE = (5, 7, 9, 12)  # fewer than 5 was clearly worse
_FEWEST_TO_JUDGE = 16
_HUE_SHIFT = 0.1  # of the colour wheel
_MOST_SAMPLE_PIXELS = 1 << 26


@dataclass(frozen=True)
class Start:
    encoder: Encoder
    frozen: Encoder
    hardware: Hardware  # of the embeddings that are kept
    fastest: Hardware  # of the training's random views, of which nothing is kept

    def pooled(self, plan: FitPlan) -> Self:
        encoder, frozen = (e.with_spec(pooling=plan.features) for e in (self.encoder, self.frozen))
        return replace(self, encoder=encoder, frozen=frozen)

    def described(self, plan: FitPlan) -> str:
        is_mixed = plan.steps and self.fastest != self.hardware
        return f"{self.fastest} for training" if is_mixed else str(self.hardware)

    @cached_property
    def for_views(self) -> Encoder:
        return self.frozen if self.fastest == self.hardware else freeze(self.encoder, self.fastest)

    @cached_property
    def token_type(self) -> type[np.floating]:
        """Some networks have a few huge channels in every image. DINOv3's can outgrow fp16."""
        if self.hardware.precision_flag == "fp32":
            return np.float32
        if self.encoder.patch_size:
            image = calibration_images(1, 4 * self.encoder.patch_size).to(self.hardware.device)
            tokens = run_frozen(self.frozen.split(self.encoder.depth // 3)[0], image, self.hardware)
            if tokens.abs().max() > np.finfo(np.float16).max / 4:
                return np.float32
        return np.float16

    def token_bytes(self, size: int, blocks: int) -> int:
        """Of one image's output of the frozen blocks, as it is stored."""
        blank = torch.zeros(1, 3, size, size, device=self.hardware.device)
        # A transformer's blocks keep the tokens' shape, so none needs to run.
        left_out = self.encoder.depth if self.encoder.patch_size else blocks
        tokens = run_frozen(self.frozen.split(left_out)[0], blank, self.hardware)
        return tokens.numel() * self.token_type().itemsize


def to_tokens(start: Start, plan: FitPlan) -> Network:
    """Gives the tokens, and the starting encoder's features."""
    (trunk, top), hardware = start.frozen.split(plan.blocks), start.hardware
    kind = getattr(torch, np.dtype(start.token_type).name)
    largest = torch.finfo(kind).max

    def network(read: PixelBatch) -> list[Tensor]:
        tokens = run_frozen(trunk, as_images(read.pixels[0], hardware), hardware)
        return [tokens.clamp(-largest, largest).to(kind), run_frozen(top, tokens, hardware)]

    return network


@dataclass
class TokenCache:
    """Training image i is `pixels[rows[i]]` or `squares[i]`, with `tokens[i]` and `features[i]`."""

    pixels: PixelCache  # of every image, at the training's size
    rows: np.ndarray  # in order
    squares: Stored
    tokens: Stored
    features: DiskArray | np.ndarray

    def release(self) -> None:
        """After its last use, so that the device has room for tuning."""
        del self.squares, self.tokens
        torch.cuda.empty_cache()

    def through_both(self, start: Start, adapted: Encoder, plan: FitPlan) -> Network:
        """Gives the adapted encoder's features and the start's, for rising positions in `pixels`.
        It reads only those images that have no tokens."""
        (trunk, start_top), hardware = start.frozen.split(plan.blocks), start.hardware
        top, device = freeze(adapted, hardware).split(plan.blocks)[1], hardware.device

        def network(read: PixelBatch) -> list[Tensor]:
            rows = read.positions
            places = np.searchsorted(self.rows, rows)
            cached = self.rows[np.minimum(places, len(self.rows) - 1)] == rows
            tokens = rows_on(device, self.tokens, places[cached]).float()
            before = to_device(Features(self.features).read(places[cached]), device)
            if not cached.all():
                images = as_images(rows_on(device, self.pixels.read, rows[~cached]), hardware)
                new = run_frozen(trunk, images, hardware)
                # By numbers, since indexing by a mask would make the host wait.
                order = to_device(np.argsort(np.r_[rows[cached], rows[~cached]]), device)
                tokens = torch.cat([tokens, new])[order]
                before = torch.cat([before, run_frozen(start_top, new, hardware)])[order]
            # Training that went astray may overflow; the verdict then keeps the start.
            return [run_frozen(top, tokens, hardware).nan_to_num(0, 0, 0), before]

        return network


def size_ladder(encoder: Encoder) -> list[int]:
    """From the smallest size that works to the one that the encoder was made for."""
    step = encoder.size_step if encoder.size_step > 1 else 16
    native = max(encoder.spec.size // encoder.size_step, 1) * encoder.size_step
    smaller = (n * step for n in _PATCHES_A_SIDE if n * step < native)
    return [*filter(encoder.takes, smaller), native]


def read_sample(
    images: Sequence[ImageRef], count: int, way: Preprocessing, reading: ReadingSettings
) -> np.ndarray:
    """The pixels of at least two images, and of about `count`."""
    count = max(min(count, _MOST_SAMPLE_PIXELS // way.size**2), 2)
    for most in (count, len(images)):  # a folder may be nearly all unreadable
        chosen = [images[at] for at in sample_positions(len(images), most)]
        pixels = next(stream_pixels(chosen, [way], reading, len(chosen))).pixels[0]
        if len(pixels) >= 2:
            return pixels[:count]
    raise InputError("Fewer than two images can be read. Give a folder with more images.")


def mean_likeness(features: Tensor) -> float:
    """The mean cosine between different images' features."""
    unit = F.normalize(features, dim=1)
    count = len(unit)
    return float(((unit @ unit.T).sum() - count) / max(count * (count - 1), 1))


def settled_views(
    asked: Changes, images: Tensor, features: Tensor, embed: Callable[[Tensor], Tensor]
) -> tuple[bool, bool, Colour]:
    """The changes that were asked for, and else those after which an image could still be one of
    the set's. `features` are the embeddings of `images`, (n, 3, s, s)."""

    def blends_in(changed: Tensor, limit: float = _SHAPE_STANDS_OUT) -> bool:
        return len(images) >= _FEWEST_TO_JUDGE and separability(features, embed(changed)) <= limit

    turns, flips, colour = asked
    turns = blends_in(images.rot90(1, (2, 3))) if turns is None else turns
    flips = blends_in(images.flip(3)) if flips is None else flips
    if colour is None and (images.amax(dim=1) - images.amin(dim=1)).mean() > 0.01:
        colour = "strong" if blends_in(adjust_hue(images, _HUE_SHIFT), _HUE_STANDS_OUT) else "mild"
    return turns, flips, colour or "mild"


def separability(originals: Tensor, changed: Tensor) -> float:
    """How often the other images tell which of an image's two versions is the original.

    Each version is compared with the other images in both of their versions. The original is
    recognised if it leans further towards the originals than the changed version does.
    """
    count = len(originals)
    both = torch.cat([originals, changed])
    unit = F.normalize(both - both.mean(dim=0), dim=1)
    # Indexed by (version, image, version, other image).
    similarity = (unit @ unit.T).view(2, count, 2, count)
    similarity.diagonal(dim1=1, dim2=3).fill_(-2)
    nearest = similarity.topk(3, dim=3).values.mean(dim=3)
    leaning = nearest[:, :, 0] - nearest[:, :, 1]
    return float(((leaning[0] - leaning[1]).sign().mean() + 1) / 2)
