from dataclasses import dataclass

from twinlens.core.settings.questions import example_flag
from twinlens.core.settings.values import PathLike


@dataclass(frozen=True, kw_only=True)
class Flags:
    lux: PathLike | None = example_flag(asks="brightness")
    """Measure brightness, from a table of path and label."""
    ridge: float | None = example_flag(needs="lux")
    """With --lux, the penalty of its regression."""
