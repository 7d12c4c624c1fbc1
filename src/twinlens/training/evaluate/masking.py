"""How far an encoder's features move when patches are dropped (MSN, Tables 15 and 16)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from twinlens.core.settings.views import View
from twinlens.core.system.hardware import Hardware
from twinlens.data.augment.sampling import Randomness
from twinlens.data.augment.views import make_keep
from twinlens.data.images.preprocessing import PixelBatch
from twinlens.encoders.embedding import Network
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.frozen import as_images, run_frozen
from twinlens.model.spaces.space import unit


@dataclass(frozen=True)
class MaskedLikeness:
    cosine: float
    """The mean cosine between an image's features with and without its mask, as in the paper."""
    centred_cosine: float
    """The same after the whole images' mean is taken off, which a collapsed encoder cannot fake."""

    @classmethod
    def of(cls, whole: np.ndarray, masked: np.ndarray) -> "MaskedLikeness":
        def about(centre: np.ndarray | float) -> float:
            return float((unit(whole - centre) * unit(masked - centre)).sum(axis=1).mean())

        return cls(about(0.0), about(whole.mean(axis=0)))


def through_masks(
    frozen: Sequence[Encoder], hardware: Hardware, ratio: float, seed: int
) -> Network:
    """Each frozen encoder on its own size of the pixels. Each image has its own mask."""

    def network(read: PixelBatch) -> list[np.ndarray]:
        randomness, found = Randomness(seed, 0, read.positions), []
        for encoder, pixels in zip(frozen, read.pixels, strict=True):
            view = View(pixels.shape[1], mask_ratio=ratio)
            keep = make_keep(view, encoder.patch_size, randomness, hardware.device)
            features = run_frozen(encoder, as_images(pixels, hardware), hardware, keep)
            found.append(features.cpu().numpy())
        return [np.hstack(found)]

    return network
