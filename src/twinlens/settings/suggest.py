"""The settings of `suggest`."""

from dataclasses import KW_ONLY, dataclass

from tyro.conf import Positional

from twinlens.settings.reading import ReadingSettings
from twinlens.settings.values import PathLike, require_at_least


@dataclass(frozen=True)
class SuggestSettings(ReadingSettings):
    """List the images whose labels would help most.

    Fill in the table's label column, and give it to refit. Rows left empty are ignored.
    """

    run: Positional[PathLike]
    """A folder that fit wrote."""
    _: KW_ONLY
    count: int = 10
    """How many images to list."""
    out: PathLike | None = None
    """The CSV file to write, with path and an empty label. Without it, the table is printed."""

    def __post_init__(self) -> None:
        require_at_least(self, 1, "count")
