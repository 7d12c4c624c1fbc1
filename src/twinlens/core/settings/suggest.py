"""The settings of `suggest`."""

import os
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from tyro.conf import Positional

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import PathLike, one_word, require_at_least
from twinlens.errors import InputError

AUDIT_SIZE = 200


@dataclass(frozen=True)
class SuggestSettings(ReadingSettings):
    """List images to label: the most useful, a class's likeliest, or a random sample.

    Fill in the table's label column, and give it to refit. Rows left empty are ignored.
    """

    run: Positional[PathLike]
    """A folder that fit wrote."""
    _: KW_ONLY
    count: int | None = None
    """How many images to list. The default is 10, or 20 with --like, or 200 for an audit."""
    like: Annotated[str | os.PathLike[str] | int, one_word("CLASS_OR_IMAGE")] | None = None
    """List the likeliest members of this class or tag instead, or the images most like this one.
    The search learns from the answers, and from rows that are left empty."""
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
        if self.like is not None and self.audit:
            raise InputError("--like chooses images, and --audit draws them at random. Give one.")

    @property
    def wanted(self) -> int:
        return self.count or (AUDIT_SIZE if self.audit else 10 if self.like is None else 20)
