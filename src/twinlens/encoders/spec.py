"""Everything needed to rebuild an encoder, apart from its weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from twinlens.core.settings.values import Pooling

Colour = tuple[float, float, float]

IMAGENET_MEAN: Colour = (0.485, 0.456, 0.406)
IMAGENET_STD: Colour = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class EncoderSpec:
    architecture: str  # a timm name
    options: dict[str, Any] = field(default_factory=dict)  # for timm; num_classes is a projection
    mean: Colour = IMAGENET_MEAN
    std: Colour = IMAGENET_STD
    pooling: Pooling = "cls"
    size: int = 224  # the side, in pixels, that the weights are meant for
    small_stem: bool = False  # the papers' CIFAR ResNet: a 3×3 stem of stride 1, no max-pool
    norm_eps: float | None = None  # LayerNorm's, where it is not the architecture's own
    antialias_positions: bool = False  # timm resizes positions so; DINOv2 and MSN do not
    # The repr keys interrupted work, so these two, which follow from the source, stay out of it.
    antialias_below: float = field(default=0.0, repr=False)  # a share of the positions' side
    interpolation: Literal["bicubic", "bilinear"] = field(default="bicubic", repr=False)
    source: str = "random weights"
    licence: str = "unknown"
    history: tuple[str, ...] = ()  # what was done to it since, as in "adapted by msn"
    # Checksums of the images whose labels trained it, which never score it. 0 for unknown ones.
    taught: tuple[int, ...] = field(default=(), repr=False)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "EncoderSpec":
        fields: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in content.items()
        }
        return cls(**fields)


def working_size(stored: int) -> int:
    """DINOv2 stores positions for 518 px, and is used at 224."""
    return 224 if stored == 518 else stored


def mlp_ratio(hidden: int, width: int) -> float:
    """timm rounds width · ratio down, which must not lose a unit."""
    return hidden / width if int(hidden / width * width) == hidden else (hidden + 0.5) / width
