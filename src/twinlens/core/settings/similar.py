"""The settings of `similar`."""

from dataclasses import KW_ONLY, dataclass

from tyro.conf import Positional

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import PathLike, require_at_least


@dataclass(frozen=True)
class SimilarSettings(ReadingSettings):
    """List the images of a run that are most like one image.

    Prints path and score, the nearest first. The score is a cosine: 1 for a copy, and about 0
    for an unrelated image.
    """

    run: Positional[PathLike]
    """A folder that fit wrote."""
    image: Positional[PathLike]
    """Any image file, or the path of one of the run's images as its tables give it."""
    _: KW_ONLY
    count: int = 10
    """How many images to list."""

    def __post_init__(self) -> None:
        require_at_least(self, 1, "count")
