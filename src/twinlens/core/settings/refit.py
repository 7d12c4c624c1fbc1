"""The settings of `refit`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, Field, dataclass, fields
from typing import TYPE_CHECKING, Annotated, Any, Literal

from tyro.conf import DisallowNone, Positional

from twinlens.core.settings.decisions import DecisionFlags
from twinlens.core.settings.questions import added_flags, example_flag, example_flags
from twinlens.core.settings.reading import ReportingSettings
from twinlens.core.settings.training import LoopFlags
from twinlens.core.settings.values import (
    Duration,
    LabelSource,
    PathLike,
    Paths,
    flag_name,
    is_empty,
    one_word,
    parse_pixel_size,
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

if TYPE_CHECKING:
    _AddedFlags = object
else:  # of the questions that other packages add
    _AddedFlags = type("_AddedFlags", added_flags(), {})


@dataclass(frozen=True, kw_only=True)
class QuestionFlags(_AddedFlags):
    """The flags that `fit` and `refit` share."""

    labels: LabelSource | None = example_flag(asks="classes")
    """Find classes, from a table with path and label columns, a folder of class folders, a
    labelling tool's export, or another run. In Python, also a dict, pairs or a DataFrame."""
    tags: bool = example_flag(asks="tags", needs="labels", default=False)
    """With --labels, a label holds any number of tags, joined by semicolons."""
    good: Paths | None = example_flag(asks="defects")
    """Find defects, from at least 4 images with nothing wrong: any IMAGES, or a table with a
    path column. The other images may hold defects."""
    defective: Paths | None = example_flag(needs="good")
    """With --good, any images that are known to have a defect. They sharpen the threshold."""
    masks: PathLike | None = example_flag(asks="regions")
    """Find regions, from about 5 fully or partly marked images: a folder of masks named like
    them, or an export of COCO, CVAT, Label Studio or LabelMe. With --points, they teach the
    objects' outlines instead."""
    points: PathLike | None = example_flag(asks="objects")
    """Count objects, from every object of about 5 images: a table with path, x, y and perhaps
    label, boxes or outlines from a labelling tool, or a folder of numbered objects."""
    classes: PathLike | None = example_flag(needs="masks")
    """With --masks, the class names: one a line from class 0, or a table of them with their
    values or colours."""
    test: LabelSource | None = example_flag()
    """Examples that are only scored, outside --time: labels, a folder with good and defective
    subfolders, masks or points. They change no choice."""
    test_images: Paths | None = example_flag(needs="test")
    """The images of the --test masks or points, if they are not in IMAGES."""
    tile: int | None = None
    """Read images in overlapping tiles of this side, such as 448, instead of shrinking them.
    refit keeps the run's, and 0 turns it off."""
    pixel_size: str | None = None
    """A pixel's side, such as 0.65um, for the objects' areas in that unit. The model keeps it.
    Without it, a TIFF's own is used."""
    keep: Kept | None = None
    """Which encoder the model keeps, instead of the one that the evidence favours. adapted
    learnt without labels, tuned with them, and both is adapted beside start."""

    @property
    def example_flags(self) -> dict[str, object]:
        """Those that were given."""
        own = ((each, getattr(self, each.name)) for each in example_flags(self))
        return {
            each.name: value
            for each, value in own
            if value is not each.default and value is not False
        }

    @property
    def sources(self) -> list[str]:
        """The flags that bring examples: at most one."""
        return [each.name for each in self._asking() if not each.metadata["needs"]]

    @property
    def question(self) -> str | None:
        """A flag that goes with another, as --tags does, has the last word."""
        asking = sorted(self._asking(), key=lambda each: bool(each.metadata["needs"]))
        return asking[-1].metadata["asks"] if asking else None

    @property
    def _masks_are_outlines(self) -> bool:
        return self.points is not None

    def _asking(self) -> list[Field[Any]]:
        given = self.example_flags.keys() - ({"masks"} if self._masks_are_outlines else set())
        return [f for f in example_flags(self) if f.metadata["asks"] and f.name in given]

    def check_question(self, adds: bool = False) -> None:
        if len(self.sources) > 1:
            raise InputError(
                f"{' and '.join(map(flag_name, self.sources))} ask different questions. Give one, "
                "and refit the run with the other later."
            )
        given = self.example_flags
        for each in (each for each in example_flags(self) if each.name in given):
            flag, needs = flag_name(each.name), each.metadata["needs"]
            if is_empty(given[each.name]):
                raise InputError(f"{flag} is empty. Give a path, or leave the flag out.")
            if needs and needs not in given and not (adds and needs != "test"):
                raise InputError(f"{flag} goes with {flag_name(needs)}. Add that.")
        require_tile(self.tile)
        parse_pixel_size(self.pixel_size)


def example_flag_names() -> list[str]:
    return [each.name for each in example_flags(QuestionFlags)]


def source_flag(question: str) -> str:
    """The setting that brings its examples."""
    asking = next(f for f in example_flags(QuestionFlags) if f.metadata["asks"] == question)
    return asking.metadata["needs"] or asking.name


def any_source() -> str:
    """The flags that bring examples, for a message."""
    asking = (
        f for f in example_flags(QuestionFlags) if f.metadata["asks"] and not f.metadata["needs"]
    )
    *others, last = (flag_name(each.name) for each in asking)
    return f"{', '.join(others)} or {last}"


@dataclass(frozen=True)
class RefitSettings(ReportingSettings, LoopFlags, DecisionFlags, QuestionFlags):
    """Answer a run's question again from new examples, or ask it another.

    Rewrites the model, the predictions, the summary and the report. --labels, --good, --masks and
    --points replace the run's examples, and --add adds to them. Without any, --keep, --test or
    --recall can change alone. It takes seconds, or a minute for objects, unless --time lets the
    labels train the encoder too. The same command then continues after an interruption.
    """

    run: Positional[PathLike]
    """A folder that fit wrote."""
    _: KW_ONLY
    tags: DisallowNone[bool | None] = example_flag(asks="tags", needs="labels")  # type: ignore[assignment]
    """With --labels, a label holds any number of tags, joined by semicolons. A run of tags stays
    one if the labels have any of its tags, or several in one cell, unless you give --no-tags."""
    add: LabelSource | None = None
    """Examples to lay over the run's: new ones, and corrections. A blank label is ignored."""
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

    @property
    def _masks_are_outlines(self) -> bool:
        """Beside --add, which keeps the question, they can be nothing else."""
        return self.points is not None or self.add is not None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_training()
        self.check_question(adds=self.add is not None)
        if is_empty(self.add):
            raise InputError("--add is empty. Give a path, or leave the flag out.")
        if self.add is not None and self.sources:
            raise InputError(
                f"{flag_name(self.sources[0])} replaces the run's examples, and --add adds to "
                "them. Give one of the two."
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
