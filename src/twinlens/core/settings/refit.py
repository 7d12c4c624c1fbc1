"""The settings of `refit`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Annotated, Any, Literal

from tyro.conf import Positional

from twinlens.core.settings.decisions import DecisionFlags
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.training import LoopFlags
from twinlens.core.settings.values import (
    Duration,
    LabelSource,
    PathLike,
    Paths,
    flag_name,
    is_empty,
    one_word,
    require_length,
    require_size,
    require_tile,
)
from twinlens.errors import InputError

Kept = Literal["adapted", "start", "both", "tuned", "tuned+start"]
START: Kept = "start"
ADAPTED: Kept = "adapted"
TUNED: Kept = "tuned"
TUNED_AND_START: Kept = "tuned+start"
WITH_TUNED = TUNED, TUNED_AND_START

Renames = Annotated[str | Sequence[str] | Mapping[Any, Any], one_word("OLD=NEW...", several=True)]

ASKING = "labels", "good", "masks"
_NEEDS = {"defective": "good", "classes": "masks", "test_images": "test"}
EXAMPLE_FLAGS = *ASKING, "test", *_NEEDS
"""All that name examples, or test images."""


@dataclass(frozen=True, kw_only=True)
class QuestionFlags:
    """The flags that `fit` and `refit` share."""

    tags: bool = False
    """With --labels, a label holds any number of tags, joined by semicolons."""
    good: Paths | None = None
    """Find defects, from at least 4 images with nothing wrong: any IMAGES, or a table with a
    path column. The other images may hold defects."""
    defective: Paths | None = None
    """With --good, any images that are known to have a defect. They sharpen the threshold."""
    masks: PathLike | None = None
    """Find regions, from about 5 fully or partly marked images: a folder of masks named like
    them, or an export of COCO, LabelMe or CVAT."""
    classes: PathLike | None = None
    """With --masks, a text file with one class name a line, from class 0."""
    test: LabelSource | None = None
    """Examples that are only scored, outside --time: labels, a folder with good and defective
    subfolders, or masks. They change no choice."""
    test_images: Paths | None = None
    """The images of the --test masks, if they are not in IMAGES."""
    tile: int | None = None
    """Read images in overlapping tiles of this side, such as 448, instead of shrinking them.
    refit keeps the run's, and 0 turns it off."""
    keep: Kept | None = None
    """Which encoder the model keeps, instead of the one that the evidence favours. adapted
    learnt without labels, tuned with them, and both is adapted beside start."""

    def check_question(self, adds: bool = False) -> None:
        given = [name for name in EXAMPLE_FLAGS if getattr(self, name) is not None]
        if len(asked := [flag_name(name) for name in given if name in ASKING]) > 1:
            raise InputError(
                f"{' and '.join(asked)} ask different questions. Give one, and refit the run with "
                "the other later."
            )
        for name in given:
            if is_empty(getattr(self, name)):
                raise InputError(f"{flag_name(name)} is empty. Give a path, or leave the flag out.")
            if name in _NEEDS and _NEEDS[name] not in given and not (adds and name == "classes"):
                raise InputError(
                    f"{flag_name(name)} goes with {flag_name(_NEEDS[name])}. Add that."
                )
        if self.tags and "labels" not in given and not adds:
            raise InputError("--tags goes with --labels. Add that.")
        require_tile(self.tile)


@dataclass(frozen=True)
class RefitSettings(ReadingSettings, LoopFlags, DecisionFlags, QuestionFlags):
    """Answer a run's question again from new examples, or ask it another.

    Rewrites the model, the predictions, the summary and the report. Without examples it uses the
    run's own, so that --keep, --test or --recall can change alone. It takes seconds, unless --time
    lets the labels train the encoder too. The same command then continues after an interruption.
    """

    run: Positional[PathLike]
    """A folder that fit wrote."""
    _: KW_ONLY
    labels: LabelSource | None = None
    """Labels as fit takes them. They replace the run's, but a table that only answers suggest is
    added to them."""
    add: LabelSource | None = None
    """Labels or masks to lay over the run's: new ones, and corrections. A blank label is
    ignored."""
    rename: Renames | None = None
    """Rename a class or a tag, as in sea=water. If both exist, they are merged. It applies to
    the audit, the test and this command's tables too."""
    time: Duration | None = None
    """Also train the encoder with the labels, and end after this long, such as 5m. The result is
    kept if it does no worse on labels that were held back."""
    steps: int | None = None
    """Exactly this many such training steps, instead of --time."""
    size: int | None = None
    """With --time or --steps, the side in pixels at which that encoder sees an image."""

    @property
    def trains(self) -> bool:
        return self.time is not None or bool(self.steps)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_training()
        self.check_question(adds=self.add is not None)
        if is_empty(self.add):
            raise InputError("--add is empty. Give a path, or leave the flag out.")
        for name in ASKING if self.add is not None else ():
            if getattr(self, name) is not None:
                raise InputError(
                    f"{flag_name(name)} replaces the run's examples, and --add adds to them. Give "
                    "one of the two."
                )
        self.check_decisions()

    def _check_training(self) -> None:
        require_length(self)
        require_size(self, "size")
        defaults = {each.name: each.default for each in fields(LoopFlags)} | {"size": None}
        for name, default in () if self.trains else defaults.items():
            if getattr(self, name) != default:
                raise InputError(
                    f"{flag_name(name)} is for training the encoder. Add --time, or leave it out."
                )
