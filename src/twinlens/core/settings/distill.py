"""The settings of `distill`."""

from dataclasses import KW_ONLY, dataclass

from tyro.conf import Positional

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.training import LoopFlags
from twinlens.core.settings.values import (
    Duration,
    PathLike,
    flag_name,
    is_empty,
    parse_duration,
    require_at_least,
    require_length,
    require_size,
)
from twinlens.errors import InputError

DEFAULT_STUDENT, DEFAULT_STUDENT_BLOCKS = "timm/resnet18.a1_in1k", 3


@dataclass(frozen=True)
class DistillSettings(ReadingSettings, LoopFlags):
    """Teach a small, fast model to give a run's classes or tags.

    The student learns the run's answers from its images, and serves wherever a model does. It
    reports how well it agrees with the run, and how much faster it is. The run does not change,
    and the same command continues after an interruption.
    """

    run: Positional[PathLike]
    """A folder that fit wrote, with labels."""
    _: KW_ONLY
    out: PathLike
    """The model folder to write. An earlier student there is replaced."""
    time: Duration | None = None
    """The most time for the whole command, such as 90s or 1h. The default is 10m."""
    steps: int | None = None
    """Exactly this many training steps, instead of --time."""
    encoder: PathLike | None = None
    """What the student starts from: any encoder, or a run. The default is the first three stages
    of timm/resnet18.a1_in1k."""
    blocks: int | None = None
    """Keep only so many of its first blocks, or of a ResNet's four stages."""
    size: int | None = None
    """Side in pixels at which the student sees an image. The default is the largest that keeps it
    far cheaper than the run's model."""
    test: PathLike | None = None
    """Labels that both models are scored on, outside --time. The default is the run's own."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "steps", "blocks")
        require_length(self)
        require_size(self, "size")
        for name in ("out", "encoder", "test"):
            if is_empty(getattr(self, name)):
                raise InputError(f"{flag_name(name)} is empty. Give a path.")
        if self.bands is not None or self.value_range is not None:
            raise InputError(
                "A student sees the images as its run did. Leave out --bands and --value-range."
            )

    @property
    def seconds(self) -> float:
        return parse_duration("10m" if self.time is None else self.time)
