"""The settings of `fit`."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal

from tyro.conf import Positional

from twinlens.core.settings.methods import MethodName
from twinlens.core.settings.reading import ReportingSettings
from twinlens.core.settings.refit import WITH_TUNED, QuestionFlags, any_source
from twinlens.core.settings.training import TrainingFlags
from twinlens.core.settings.values import (
    Duration,
    Images,
    PathLike,
    Pooling,
    Resize,
    parse_duration,
    require_at_least,
    require_length,
    require_size,
)
from twinlens.errors import InputError

Colour = Literal["none", "mild", "strong"]


@dataclass(frozen=True)
class FitSettings(ReportingSettings, TrainingFlags, QuestionFlags):
    """Learn from a folder of images, and find their classes, tags, defects, regions or objects.

    --labels, --good, --masks or --points gives a few examples, and so asks the question. Without
    any, only the encoder is learnt. For classes, it continues a pretrained encoder on the images,
    compares it with the encoder it started from, and keeps the better. A setting left at None is
    chosen from the images and the time, and the choice is recorded in summary.json. The same
    command continues an interrupted run.
    """

    default_time: ClassVar[str] = "10m"

    images: Positional[Images]
    """A folder, image files, a text file that lists them, or tar, zip or Parquet shards. In
    Python, also arrays, PIL images or a Hugging Face dataset."""
    _: KW_ONLY
    out: PathLike
    """The run folder to write."""
    time: Duration | None = None
    """Time for the whole command, such as 90s, 10m or 1h. The default is 10m, or longer if
    one pass over the images takes more than that. Without it, a CUDA device ends after about 600
    steps, since more add little."""
    steps: int | None = None
    """Exactly this many training steps, instead of --time. 0 keeps the starting encoder."""
    tuning_steps: int | None = None
    """Exactly this many further steps, in which the labels train the encoder. 0 is none. By
    default they get a part of --time, if there are enough of both."""
    tuning_size: int | None = None
    """Side in pixels for those steps."""
    method: MethodName = "msn"
    """The self-supervised method."""
    encoder: PathLike | None = None
    """The encoder to start from: a Hugging Face id, a timm name, a weights file or folder, or
    a run. The default is facebook/dinov2-small, or for classes and tags on a CUDA device with
    10 GB free, facebook/dinov2-base."""
    size: int | None = None
    """Side in pixels at which the encoders see an image. For defects, regions and objects, the
    image keeps its shape and gets the area of such a square."""
    start_size: int | None = None
    """Another side for the starting encoder, which needs no training and can afford more."""
    resize: Resize = "stretch"
    """How an image becomes square: squeezed, padded, or cut to its centre."""
    features: Pooling | None = None
    """What a ViT's embedding is: its class token, its mean patch token, or both."""
    blocks: int | None = None
    """How many of the encoder's last blocks are trained. The default is a third of them."""
    turns: bool | None = None
    """Whether an image turned by quarters still shows the same thing."""
    flips: bool | None = None
    """Whether a mirrored image still shows the same thing."""
    colour: Colour | None = None
    """Colour changes in training. mild varies brightness, contrast and saturation; strong also
    shifts the hue and drops the colour."""
    mask_ratio: float | None = None
    """Share of the patches dropped from the large training view. The default is 0.3 for a ViT."""
    prototypes: int | None = None
    """MSN's and PMSN's number of prototypes."""
    sinkhorn: bool = False
    """Even out MSN's targets over the prototypes. This harms sets with unequal classes."""
    train_images: int | None = None
    """Train on a random sample of this many images. All are still labelled."""
    cache_gb: float = 50.0
    """The most disk that pixels and tokens may take while the run lasts."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 0, "tuning_steps", "mask_ratio", "cache_gb")
        require_at_least(self, 1, "blocks")
        require_at_least(self, 2, "prototypes", "train_images")
        require_size(self, "size", "start_size", "tuning_size")
        require_length(self)
        if self.mask_ratio is not None and self.mask_ratio >= 1:
            raise InputError(f"--mask-ratio is {self.mask_ratio}. Give a share under 1.")
        self.check_question()
        if self.test is not None and not self.sources:
            raise InputError(f"--test scores a model, which needs examples. Add {any_source()}.")
        if (self.prototypes or self.sinkhorn) and self.method not in ("msn", "pmsn"):
            raise InputError(
                f"--prototypes and --sinkhorn belong to msn and pmsn, not to {self.method}. "
                "Leave them out."
            )
        if self.steps == 0 and self.keep in ("adapted", "both"):
            raise InputError(f"--keep {self.keep} needs training, and --steps is 0. Drop one.")
        self._check_tuning()

    def _check_tuning(self) -> None:
        if (self.tuning_steps or self.keep in WITH_TUNED) and not self.sources:
            flag = "--tuning-steps" if self.tuning_steps else f"--keep {self.keep}"
            raise InputError(f"{flag} lets labels train the encoder. Add --labels.")
        is_off = self.tuning_steps == 0 or (self.tuning_steps is None and self.steps is not None)
        if is_off and (self.keep in WITH_TUNED or self.tuning_size):
            flag = "--tuning-size" if self.tuning_size else f"--keep {self.keep}"
            raise InputError(f"{flag} needs training with labels. Give --tuning-steps.")

    @property
    def seconds(self) -> float:
        """The time that the automatic choices plan for."""
        return parse_duration(self.default_time if self.time is None else self.time)
