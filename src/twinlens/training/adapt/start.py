"""The starting encoder, and what its frozen blocks make of the images, which is computed once."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from twinlens.core.system.hardware import Hardware
from twinlens.data.cache.arrays import DiskArray
from twinlens.data.cache.stores import PixelCache
from twinlens.data.images.preprocessing import PixelBatch
from twinlens.encoders.embedding import Network
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.frozen import as_images, freeze, run_frozen
from twinlens.training.adapt.plan import FitPlan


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

    @property
    def token_type(self) -> type[np.floating]:
        return np.float32 if self.hardware.precision_flag == "fp32" else np.float16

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
    largest = float(np.finfo(start.token_type).max)

    def network(read: PixelBatch) -> list[np.ndarray]:
        tokens = run_frozen(trunk, as_images(read.pixels[0], hardware), hardware)
        stored = tokens.clamp(-largest, largest).cpu().numpy().astype(start.token_type)
        return [stored, run_frozen(top, tokens, hardware).cpu().numpy()]

    return network


@dataclass(frozen=True)
class TokenCache:
    """Training image i is `pixels[rows[i]]`, with `tokens[i]` and `features[i]`."""

    pixels: PixelCache  # of every image, at the training's size
    rows: np.ndarray  # in order
    tokens: DiskArray
    features: DiskArray

    def through_both(self, start: Start, adapted: Encoder, plan: FitPlan) -> Network:
        """Gives the adapted encoder's features and the start's, for any of `pixels`."""
        (trunk, start_top), hardware = start.frozen.split(plan.blocks), start.hardware
        top = freeze(adapted, hardware).split(plan.blocks)[1]

        def network(read: PixelBatch) -> list[np.ndarray]:
            rows = read.positions
            places = np.searchsorted(self.rows, rows)
            cached = self.rows[np.minimum(places, len(self.rows) - 1)] == rows
            tokens = torch.empty(len(rows), *self.tokens.shape[1:], device=hardware.device)
            tokens[cached] = torch.from_numpy(self.tokens.read(places[cached])).to(tokens)
            before = np.empty((len(rows), adapted.width), np.float32)
            before[cached] = self.features.read(places[cached])
            if not cached.all():
                images = as_images(read.pixels[0][~cached], hardware)
                tokens[~cached] = run_frozen(trunk, images, hardware)
                before[~cached] = run_frozen(start_top, tokens[~cached], hardware).cpu().numpy()
            # Training that went astray may overflow; the verdict then keeps the start.
            return [run_frozen(top, tokens, hardware).nan_to_num(0, 0, 0).cpu().numpy(), before]

        return network
