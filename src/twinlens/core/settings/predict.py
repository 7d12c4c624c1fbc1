"""The settings of `predict`."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from twinlens.core.settings.embed import ApplyingSettings
from twinlens.core.settings.values import PathLike, parse_pixel_size, require_tile
from twinlens.errors import InputError


@dataclass(frozen=True)
class PredictSettings(ApplyingSettings):
    """Answer a model's question for new images."""

    _: KW_ONLY
    out: PathLike | None = None
    """The CSV file to write, with a row for each image. Without it, the table is printed."""
    format: Literal["csv", "label-studio", "cvat", "coco"] = "csv"
    """Write --out for a labelling tool to import instead, so that people can correct it there.
    coco holds the objects, and the other two a label for each image."""
    image_url: str | None = None
    """For Label Studio, what stands before an image's path in its address. The default suits a
    local storage of the images' folder, with the folder above it as the document root."""
    probabilities: bool = False
    """Add a column for each class's probability."""
    sort_into: PathLike | None = None
    """Also copy each image into a folder for its class, inside this new or empty folder."""
    maps: PathLike | None = None
    """Also write a PNG for each image into this folder: its regions, a heat map of its defects,
    its numbered objects, or the evidence for its class."""
    objects: PathLike | None = None
    """Also write a CSV file with a row for each object, each connected part of a region, or each
    flaw of a defective image."""
    pixel_size: str | None = None
    """A pixel's side, such as 0.65um, for those rows' areas. The default is the model's own, or
    else a TIFF's."""
    tile: int | None = None
    """Read images in overlapping tiles of this side instead of shrinking them. The default is
    the model's own, and 0 turns that off."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_tile(self.tile)
        if parse_pixel_size(self.pixel_size) and self.objects is None:
            raise InputError("--pixel-size is for the areas in --objects. Add that.")
        if self.format != "csv" and self.out is None:
            raise InputError(f"--format {self.format} writes a file. Name it with --out.")
