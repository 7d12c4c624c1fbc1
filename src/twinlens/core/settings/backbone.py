"""The encoder that a recipe asks for."""

import math
import re
from dataclasses import dataclass, replace
from typing import Literal, Self

from twinlens.core.settings.values import Pooling, require_at_least
from twinlens.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Backbone:
    """The encoder. Pretrained weights bring their own shape and pixel normalisation."""

    name: str
    """A bare timm name is an architecture with random weights. Any other ENCODER is continued."""
    initialisation: Literal["standard", "zero-last-norm", "msn", "moco-v3"] = "standard"
    """zero-last-norm starts each ResNet block as the identity. msn draws a ViT from N(0, 0.02²).
    moco-v3 also zeroes those norms, and freezes a ViT's patch projection and sin-cos positions."""
    small_stem: bool = False
    """Replace a ResNet's 7×7 stem and max-pool by one 3×3 convolution. Other stems are kept."""
    stem_initialisation: Literal["kaiming", "pytorch"] = "kaiming"
    """That convolution is drawn like the ResNet's others, or left at PyTorch's default, which is
    about twice as large."""
    patch_size: int | None = None
    """A ViT's patch side in pixels, if not the architecture's."""
    width: int | None = None
    """A ViT's token width, if not the architecture's."""
    depth: int | None = None
    """A ViT's number of blocks, if not the architecture's."""
    heads: int | None = None
    """A ViT's attention heads, if not the architecture's."""
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    """Subtracted from pixels that run from 0 to 1."""
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    """Pixels are then divided by this."""
    features: Pooling = "cls"
    """What a saved ViT outputs. MSN evaluates the class token before the last norm."""

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise InputError("encoder.name is empty. Give a timm name, such as resnet18.")
        require_at_least(self, 1, "patch_size", "width", "depth", "heads", section="encoder.")
        if not all(map(math.isfinite, self.mean + self.std)) or min(self.std) <= 0:
            raise InputError(
                f"encoder.mean is {self.mean} and encoder.std is {self.std}. "
                "Give finite numbers, with std above 0."
            )

    def renamed(self, name: str) -> Self:
        """Another encoder in this one's place, with proportions of its own.

        The stem and a patch size that overrules the name's stay, since they suit the images.
        """
        patch = self.patch_size
        if patch is not None and patch == _patch_size_in(self.name):
            patch = _patch_size_in(name) or patch
        return replace(self, name=name, patch_size=patch, width=None, depth=None, heads=None)


def _patch_size_in(name: str) -> int | None:
    found = re.search(r"_patch(\d{1,3})_", name)
    return int(found[1]) if found else None
