"""A recipe: everything that decides what `pretrain` computes, apart from the images and seed."""

import math
import re
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import tyro

from twinlens.core.settings.methods import MethodSettings
from twinlens.core.settings.training import Optimisation
from twinlens.core.settings.values import PathLike, Pooling, require_at_least
from twinlens.core.settings.views import View
from twinlens.errors import InputError

NO_PUBLISHED_RESULT = "None for these settings"
_LONGEST_WARMUP = 0.1  # of a shortened run, unless the recipe's own share is larger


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


@dataclass(frozen=True, kw_only=True)
class Recipe:
    based_on: str
    """The built-in recipe that supplies every setting left out of this file."""
    origin: Literal["published", "ours", "edited"]
    """Whether the method's authors published these settings, we chose them, or they have been
    changed since."""
    source: str
    """Where the settings come from."""
    published_result: str
    """What others report for them. twinlens has not reproduced it."""
    epochs: int
    """Passes over the images."""
    batch_size: int
    """Images a step, over all processes."""
    stored_side: int
    """Images whose short side is longer are shrunk to this once, before any view is cut."""
    crop_fraction: float
    """Share of an image's short side that the saved model's centre crop takes."""
    knn_temperature: float
    """Temperature of the neighbours' votes, when kNN accuracy is followed."""
    encoder: Backbone
    method: MethodSettings
    optimisation: Optimisation
    views: tuple[View, ...]

    def __post_init__(self) -> None:
        require_at_least(self, 1, "epochs", "stored_side", section="")
        if self.batch_size < 2:
            raise InputError(f"batch_size is {self.batch_size}. Give 2 or more.")
        for name in ("crop_fraction", "knn_temperature"):
            if not 0 < getattr(self, name) <= 1:
                raise InputError(f"{name} is {getattr(self, name)}. Give more than 0, up to 1.")
        self.method.check_views(self.views)

    @property
    def size(self) -> int:
        """The side of the largest view, at which the saved model works."""
        return max(view.size for view in self.views)

    def at_size(self, size: int) -> Self:
        """The same recipe with every view, and the stored images, scaled alike."""

        def scaled(side: int) -> int:
            return max(round(side * size / self.size), 1)

        views = tuple(replace(view, size=scaled(view.size)) for view in self.views)
        return replace(self, views=views, stored_side=scaled(self.stored_side))

    def warmup_epochs_in(self, epochs: float) -> float:
        """The warm-up of a run of this length: the recipe's, unless that would swallow the run."""
        own = self.optimisation.warmup_epochs
        share = own / self.epochs if own < self.epochs else 0.0  # `epochs` may have been cut too
        return min(own, epochs * max(share, _LONGEST_WARMUP))


@dataclass(frozen=True)
class RecipesSettings:
    """List the recipes for pretrain, or print one as TOML to edit and pass back."""

    name: tyro.conf.Positional[Annotated[PathLike | None, tyro.conf.arg(metavar="NAME")]] = None
    """A recipe's name, or a recipe file to check and print in full."""
