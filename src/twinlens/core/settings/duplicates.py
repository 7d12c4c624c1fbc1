"""The settings of `duplicates`."""

from dataclasses import KW_ONLY, dataclass

from tyro.conf import Positional

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import PathLike


@dataclass(frozen=True)
class DuplicatesSettings(ReadingSettings):
    """Group a run's exact and near copies. Nothing is deleted.

    Warns when a test image has a copy among the run's images.
    """

    run: Positional[PathLike]
    """A folder that fit wrote."""
    _: KW_ONLY
    out: PathLike | None = None
    """The CSV file to write, with group and path. Without it, the table is printed."""
    test: PathLike | None = None
    """A folder or labels table of test images to check, instead of the run's last --test."""
