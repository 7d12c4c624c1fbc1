"""A recipe: everything that decides what `pretrain` computes, apart from the images and seed."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from twinlens.core.settings.backbone import Backbone
from twinlens.core.settings.methods import MethodSettings
from twinlens.core.settings.training import Optimisation
from twinlens.core.settings.values import require_at_least
from twinlens.core.settings.views import View
from twinlens.errors import InputError

NO_PUBLISHED_RESULT = "None for these settings"
_LONGEST_WARMUP = 0.1  # of a shortened run, unless the recipe's own share is larger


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
