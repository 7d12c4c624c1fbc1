"""The settings of `pretrain`."""

import functools
import numbers
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal

import tyro

from twinlens.core.settings.reading import ReportingSettings
from twinlens.core.settings.training import TrainingFlags
from twinlens.core.settings.values import PathLike, Paths, require_at_least, require_size
from twinlens.errors import InputError


@dataclass(frozen=True)
class PretrainSettings(TrainingFlags, ReportingSettings):
    """Train an encoder by one of the papers' recipes, from random weights or given ones."""

    images: tyro.conf.Positional[Paths]
    """A folder, image files, a text file that lists them, or shards."""
    _: KW_ONLY
    recipe: Annotated[PathLike, tyro.conf.arg(metavar="NAME|FILE")]
    """A name that `twinlens recipes` lists, or a TOML file made from its output."""
    out: PathLike
    """The run folder. The same command continues an unfinished run."""
    steps: int | None = None
    """Train for exactly this many steps. The schedules are laid over them."""
    epochs: int | None = None
    """Train for this many passes over the images, instead of the recipe's number."""
    encoder: str | None = None
    """A bare timm name is an architecture with random weights. A Hugging Face id, a weights file
    or a run is continued."""
    size: int | None = None
    """Side of the largest view in pixels. Smaller views keep their proportion."""
    set: Annotated[
        tyro.conf.UseAppendAction[Sequence[str]], tyro.conf.arg(metavar="KEY=VALUE")
    ] = ()
    """Change any setting that `twinlens recipes NAME` prints, as in method.temperature=0.2,
    views.1.blur=0 or, for every view, views.flip=0. May be repeated."""
    predictor: bool = True
    """SimSiam's predictor. Without it, the outputs collapse."""
    me_max: bool = True
    """MSN's ME-MAX term, which keeps the prototypes in use."""
    masking: Literal["none", "random", "focal", "both"] = "both"
    """MSN's anchors: one whole view, one with random patches dropped, the focal views, or the last
    two together."""
    mask_ratio: float | None = None
    """Share of the patches that MSN's random masking drops."""
    knn_train: PathLike | None = None
    """Labelled images for following kNN accuracy during training. They do not affect it."""
    knn_test: PathLike | None = None
    """The labelled images on which that accuracy is measured."""
    knn_every: int | None = None
    """Steps between measurements of it. By default, a tenth of the run."""
    knn_epochs: tuple[int, ...] = ()
    """Measure it after these epochs instead, such as 1 5 10, and at the end."""
    knn_reads: Literal["features", "outputs"] = "features"
    """The encoder's features, or the projector's outputs, as InstDisc and MoCo's notebook do."""
    method: tyro.conf.Suppress[Callable[..., Any] | None] = None
    """In Python only: your own `twinlens.Method`, called as `method(encoder, views)` in place of
    the recipe's. The recipe still gives the encoder, the views and the optimiser."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 0, "steps", "mask_ratio")
        require_size(self, "size", least=1)
        require_at_least(self, 1, "epochs", "knn_every")
        if self.steps is not None and self.epochs is not None:
            raise InputError("--steps and --epochs both set the run's length. Give one of them.")
        if self.knn_epochs and (min(self.knn_epochs) < 1 or self.knn_every):
            raise InputError("--knn-epochs takes numbers from 1, in place of --knn-every.")
        given = (self.knn_train, self.knn_test, self.knn_every, self.knn_epochs or None)
        wants_knn = any(flag is not None for flag in given) or self.knn_reads != "features"
        if wants_knn and (self.knn_train is None or self.knn_test is None):
            raise InputError("Following kNN accuracy needs both --knn-train and --knn-test.")
        if self.mask_ratio is not None and self.masking in ("none", "focal"):
            raise InputError(f"--masking {self.masking} drops no patches. Leave out --mask-ratio.")
        if self.method is not None and not callable(self.method):
            raise InputError(
                f"method is {self.method!r}. Give a subclass of twinlens.Method, "
                "or choose a built-in method by its recipe."
            )

    @property
    def own_method_name(self) -> str | None:
        if self.method is None:
            return None
        made = getattr(self.method, "func", self.method)  # inside a functools.partial
        return getattr(made, "__name__", type(made).__name__)

    @property
    def method_arguments(self) -> str | None:
        """What a `functools.partial` passes to a method of one's own, as it would be written."""
        if not isinstance(self.method, functools.partial):
            return None
        named = (f"{key}={_stable(value)}" for key, value in sorted(self.method.keywords.items()))
        return ", ".join([*map(_stable, self.method.args), *named])


def _stable(value: object) -> str:
    """Plain values as they are. Other objects print differently in each process, so by type."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_stable, value))}]"
    if isinstance(value, dict):
        return _stable(sorted(map(_stable, value.items())))
    is_plain = value is None or isinstance(value, numbers.Number | str)
    return repr(value) if is_plain else type(value).__name__
