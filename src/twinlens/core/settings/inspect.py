"""Settings of `twinlens inspect`."""

from dataclasses import KW_ONLY, dataclass

import tyro

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import PathLike, Paths


@dataclass(frozen=True)
class InspectSettings(ReadingSettings):
    """Show what twinlens sees in the images and labels, without training.

    Every image is decoded once. Faults are listed, not refused, and nothing is written.
    """

    images: tyro.conf.Positional[Paths]
    """A folder, image files, a text file that lists them, or tar, zip or Parquet shards."""
    _: KW_ONLY
    labels: PathLike | None = None
    """A table with path and label columns, a folder of class folders, or a tool's export."""
    tags: bool = False
    """A label holds any number of tags."""
    json: bool = False
    """Print one JSON object, with every fault in full."""
