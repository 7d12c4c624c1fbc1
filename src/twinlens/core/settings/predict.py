"""The settings of `predict`."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from twinlens.core.settings.embed import ApplyingSettings
from twinlens.core.settings.values import PathLike, require_tile
from twinlens.errors import InputError


@dataclass(frozen=True)
class PredictSettings(ApplyingSettings):
    """Answer a model's question for new images."""

    _: KW_ONLY
    out: PathLike | None = None
    """The CSV file to write, with path, label and confidence. Without it, the table is printed."""
    format: Literal["csv", "label-studio", "cvat"] = "csv"
    """Write --out for a labelling tool to import instead, so that people can correct it there."""
    image_url: str | None = None
    """For Label Studio, what stands before an image's path in its address. The default suits a
    local storage of the images' folder, with the folder above it as the document root."""
    probabilities: bool = False
    """Add a column for each class's probability."""
    sort_into: PathLike | None = None
    """Also copy each image into a folder for its class, inside this new or empty folder."""
    maps: PathLike | None = None
    """Also write a PNG for each image into this folder: its regions, a heat map of its defects,
    or the evidence for its class."""
    tile: int | None = None
    """Read images in overlapping tiles of this side instead of shrinking them. The default is
    the model's own, and 0 turns that off."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_tile(self.tile)
        if self.format != "csv" and self.out is None:
            raise InputError(f"--format {self.format} writes a file. Name it with --out.")
