"""The settings of `suggest`."""

from dataclasses import KW_ONLY, dataclass

from tyro.conf import Positional

from twinlens.errors import InputError
from twinlens.settings.reading import ReadingSettings
from twinlens.settings.values import PathLike, require_at_least

AUDIT_SIZE = 200


@dataclass(frozen=True)
class SuggestSettings(ReadingSettings):
    """List the images whose labels would help most, or a random sample to audit.

    Fill in the table's label column, and give it to refit. Rows left empty are ignored.
    """

    run: Positional[PathLike]
    """A folder that fit wrote."""
    _: KW_ONLY
    count: int | None = None
    """How many images to list. The default is 10, or 200 for an audit."""
    audit: bool = False
    """List a uniformly random sample instead, for refit --audit. It begins with any images of the
    last one that have no answer yet."""
    seed: int | None = None
    """With --audit, draw afresh from this seed."""
    out: PathLike | None = None
    """The CSV file to write, with path and an empty label. Without it, the table is printed."""

    def __post_init__(self) -> None:
        require_at_least(self, 1, "count")
        require_at_least(self, 0, "seed")
        if self.seed is not None and not self.audit:
            raise InputError("--seed goes with --audit. Add that.")

    @property
    def wanted(self) -> int:
        return self.count or (AUDIT_SIZE if self.audit else 10)
