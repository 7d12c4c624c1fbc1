"""The settings of `embed`."""

from dataclasses import KW_ONLY, dataclass

from tyro.conf import Positional

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import (
    PathLike,
    Paths,
    Pooling,
    Precision,
    require_at_least,
    require_size,
)


@dataclass(frozen=True)
class ApplyingSettings(ReadingSettings):
    """What `embed` and `predict` share."""

    model: Positional[PathLike]
    """A run or its model folder. embed also takes any encoder."""
    images: Positional[Paths]
    """Folders, image files, text files that list them, or shards."""
    _: KW_ONLY
    precision: Precision = "auto"
    """The number format. auto takes the fastest that the hardware has, but never int8 for
    predict; fp32 is exact."""
    devices: int = 1
    """Processes to start on this machine: one for each GPU, or shares of the CPU."""

    def __post_init__(self) -> None:
        require_at_least(self, 1, "devices")


@dataclass(frozen=True)
class EmbedSettings(ApplyingSettings):
    """Write the images' embeddings to a NumPy file."""

    _: KW_ONLY
    out: PathLike
    """The .npz file to write, with the arrays paths, embeddings and kind."""
    size: int | None = None
    """Side in pixels at which the encoder sees an image, instead of the model's own."""
    features: Pooling | None = None
    """What a ViT's embedding is, instead of what the model's classifier reads."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_size(self, "size")
