"""The settings of `add`."""

from dataclasses import dataclass

from tyro.conf import Positional

from twinlens.core.settings.reading import ReportingSettings
from twinlens.core.settings.values import Images, PathLike


@dataclass(frozen=True)
class AddSettings(ReportingSettings):
    """Give a finished run more images.

    Only the new ones are embedded, and no encoder is trained. The model, the predictions and the
    report are made again with them, and every other verb then sees them.
    """

    run: Positional[PathLike]
    """A folder that fit wrote."""
    images: Positional[Images]
    """Folders, image files, text files that list them, or shards; in Python, also what fit takes.
    Images that the run has already are passed over."""
