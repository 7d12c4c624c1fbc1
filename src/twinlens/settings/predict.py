"""The settings of `predict`."""

from dataclasses import KW_ONLY, dataclass

from twinlens.settings.embed import ApplyingSettings
from twinlens.settings.values import PathLike


@dataclass(frozen=True)
class PredictSettings(ApplyingSettings):
    """Label new images with a model."""

    _: KW_ONLY
    out: PathLike | None = None
    """The CSV file to write, with path, label and confidence. Without it, the table is printed."""
    probabilities: bool = False
    """Add a column for each class's probability."""
    sort_into: PathLike | None = None
    """Also copy each image into a folder for its class, inside this new or empty folder."""
