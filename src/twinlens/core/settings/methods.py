"""Each method's heads and loss. The defaults are the authors' for ImageNet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Literal

from twinlens.core.settings.views import View
from twinlens.errors import InputError

MethodName = Literal[
    "msn", "pmsn", "simsiam", "instdisc", "moco-v1", "moco-v2", "moco-v3", "simclr", "byol"
]
Width = int | Literal["encoder"]

# Every other number of a method must be above zero.
_MAY_BE_ZERO = (
    "hidden_layers",
    "sinkhorn_rounds",
    "me_max_weight",
    "prior_weight",
    "prior_exponent",
    "bank_momentum",
)


@dataclass(frozen=True, kw_only=True)
class MethodSettings:
    """What every method has: a projector on top of the encoder."""

    name: ClassVar[MethodName]
    view_count: ClassVar[int | None] = 2
    """Views of an image that the method compares. None: a target, then any number of anchors."""

    hidden_layers: int
    """Layers of the projector before its output."""
    hidden_width: Width = "encoder"
    """Width of those layers: a number, or "encoder" for that of the encoder's features."""
    output_width: int
    """Width of the projector's output."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, bool | str):
                continue
            may_be_zero = field.name in _MAY_BE_ZERO
            if not 0 <= value < math.inf or (value == 0 and not may_be_zero):
                wanted = "0 or more" if may_be_zero else "a number above 0"
                raise InputError(f"{self.name}'s {field.name} is {value}. Give {wanted}.")

    def check_views(self, views: Sequence[View]) -> None:
        counts = [view.count for view in views]
        if self.view_count is None:
            fits = len(counts) >= 2 and counts[0] == 1
            wanted = "a target view with a count of 1, followed by at least one anchor view"
        else:
            fits = counts == [1] * self.view_count
            wanted = (
                f"exactly {self.view_count} view{'s' * (self.view_count > 1)} with a count of 1"
            )
        if not fits:
            raise InputError(f"The views' counts are {counts}. Give {self.name} {wanted}.")


@dataclass(frozen=True, kw_only=True)
class SimSiamSettings(MethodSettings):
    name = "simsiam"

    hidden_layers: int = 2
    output_width: int = 2048
    predictor: bool = True
    """Without the predictor, the outputs collapse."""
    predictor_width: int = 512
    """Width of the predictor's bottleneck."""
    stop_gradient: bool = True
    """Without the stop-gradient, the outputs collapse."""
    predictor_learns: bool = True
    """Otherwise it stays at its random start, and training does not converge."""
    head_batch_norm: Literal["all", "hidden", "none"] = "all"
    """Where the heads have it: also on the projector's output, in hidden layers only, or not."""
    similarity: Literal["cosine", "cross-entropy"] = "cosine"
    """What draws a prediction to the other view's projection."""
    symmetric: bool = True
    """Whether each view predicts the other, or only the first the second."""
    direct_predictor: bool = False
    """A linear predictor that does not learn, but is set from the outputs' correlations
    (DirectPred: Tian, Chen and Ganguli 2021). Not in SimSiam's paper."""


@dataclass(frozen=True, kw_only=True)
class PrototypeSettings(MethodSettings):
    """What MSN and PMSN share."""

    view_count = None

    hidden_layers: int = 2
    hidden_width: Width = 2048
    output_width: int = 256
    input_batch_norm: bool = False
    """Also normalise the head's input, as the paper has it and the authors' code does not."""
    prototypes: int = 1024
    """Number of prototypes."""
    temperature: float = 0.1
    """Temperature of the anchors' softmax."""
    target_temperature: float = 0.025
    """Temperature of the targets' softmax. Lower than the anchors', so that it sharpens."""
    sinkhorn_rounds: int = 3
    """Rounds of evening out the targets over the prototypes. 0 turns Sinkhorn off."""


@dataclass(frozen=True, kw_only=True)
class MSNSettings(PrototypeSettings):
    name = "msn"

    me_max_weight: float = 1.0
    """Weight of ME-MAX, which spreads the anchors over all prototypes."""


@dataclass(frozen=True, kw_only=True)
class PMSNSettings(PrototypeSettings):
    name = "pmsn"

    sinkhorn_rounds: int = 0
    prior_weight: float = 5.0
    """Weight of the mean prediction's divergence from the prior."""
    prior_exponent: float = 0.25
    """Prototype k has a prior proportional to k to the power of minus this."""


@dataclass(frozen=True, kw_only=True)
class InstDiscSettings(MethodSettings):
    name = "instdisc"
    view_count = 1

    hidden_layers: int = 0
    output_width: int = 128
    temperature: float = 0.07
    """Temperature of the softmax over the bank."""
    loss: Literal["nce", "softmax"] = "nce"
    """The noise-contrastive estimate, or the softmax over the whole bank."""
    noise_samples: int = 4096
    """Rows of the bank that nce draws for each image."""
    bank_momentum: float = 0.5
    """Weight of an image's old row when the bank is updated."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bank_momentum >= 1:
            raise InputError(f"instdisc's bank_momentum is {self.bank_momentum}. Give less than 1.")


@dataclass(frozen=True, kw_only=True)
class MoCoV1Settings(MethodSettings):
    name: ClassVar[MethodName] = "moco-v1"

    hidden_layers: int = 0
    output_width: int = 128
    temperature: float = 0.07
    """Temperature of InfoNCE."""
    queue_size: int = 65536
    """Earlier keys that serve as negatives."""
    batch_norm_groups: int = 8
    """Groups of the batch with their own batch-norm statistics, like the authors' 8 GPUs."""


@dataclass(frozen=True, kw_only=True)
class MoCoV2Settings(MoCoV1Settings):
    name = "moco-v2"

    hidden_layers: int = 1
    temperature: float = 0.2


@dataclass(frozen=True, kw_only=True)
class MoCoV3Settings(MethodSettings):
    name = "moco-v3"

    hidden_layers: int = 1
    hidden_width: Width = 4096
    output_width: int = 256
    temperature: float = 1.0
    """Temperature of InfoNCE."""
    predictor_batch_norm: bool = False
    """End the predictor in batch norm, as the authors do for vision transformers."""


@dataclass(frozen=True, kw_only=True)
class SimCLRSettings(MethodSettings):
    name = "simclr"

    hidden_layers: int = 1
    output_width: int = 128
    temperature: float = 0.1
    """Temperature of NT-Xent."""


@dataclass(frozen=True, kw_only=True)
class BYOLSettings(MethodSettings):
    name = "byol"

    hidden_layers: int = 1
    hidden_width: Width = 4096
    output_width: int = 256
    independent_target: bool = True
    """When the encoder starts from random weights, give the target network its own."""


_NO_NEGATIVES = (MSNSettings, PMSNSettings, SimSiamSettings, BYOLSettings)
_CONTRASTIVE = (InstDiscSettings, MoCoV1Settings, MoCoV2Settings, MoCoV3Settings, SimCLRSettings)
DEFAULT_SETTINGS = {kind.name: kind() for kind in _NO_NEGATIVES + _CONTRASTIVE}


def adaptation_settings(name: MethodName, image_count: int, batch_size: int) -> MethodSettings:
    """Small heads and memories, for continuing a pretrained encoder for a few hundred steps."""
    # The queue fills within 16 steps, and seldom holds an older key of the query's own image.
    queue_size = max(min(16 * batch_size, image_count // 4), 2)
    prototypes = max(min(64, image_count // 4), 2)
    # In a narrow domain, what all views of one kind share dwarfs what tells the images apart.
    # Batch norm at the head's input removes it.
    head: dict[str, Any] = {"hidden_layers": 0, "output_width": 128, "input_batch_norm": True}
    every = (
        MSNSettings(**head, prototypes=prototypes, me_max_weight=5.0, sinkhorn_rounds=0),
        PMSNSettings(**head, prototypes=prototypes),
        # A pretrained encoder collapses faster than a predictor can learn. In one direction, the
        # whole image needs no backward pass.
        SimSiamSettings(hidden_layers=0, output_width=128, direct_predictor=True, symmetric=False),
        # NCE's normaliser is fixed on the first batch, when the bank is still random.
        InstDiscSettings(loss="softmax", temperature=0.1),
        MoCoV1Settings(queue_size=queue_size, temperature=0.1),
        MoCoV2Settings(queue_size=queue_size, hidden_width=512),
        MoCoV3Settings(hidden_width=512, output_width=128, temperature=0.2),
        SimCLRSettings(hidden_width=512, temperature=0.2),
        BYOLSettings(hidden_width=512, output_width=128, independent_target=False),
    )
    return next(settings for settings in every if settings.name == name)


def ablated(settings: MethodSettings, flag: str, **change: Any) -> MethodSettings:
    """Apply the flag of one paper's experiment, which a method without that setting refuses."""
    if not change.keys() <= vars(settings).keys():
        raise InputError(f"{flag} is not for {settings.name}. Leave it out, or change the method.")
    return replace(settings, **change)


def with_stop_gradient(settings: MethodSettings, kept: bool) -> MethodSettings:
    return settings if kept else ablated(settings, "--no-stop-gradient", stop_gradient=False)
