"""run.json: what a run was asked for, what it decided, and how far it has come."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import JsonValue, TypeAdapter

from twinlens.core.settings.fit import Colour
from twinlens.core.settings.questions import DEFAULT_QUESTION
from twinlens.core.settings.reading import MAX_PIXELS
from twinlens.core.settings.refit import START, Kept
from twinlens.core.system import storage
from twinlens.data.datasets.sources import Skipped
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.model.choosing import TrainingRisks
from twinlens.model.spaces.by_encoder import SpaceName
from twinlens.training.adapt.plan import FitPlan
from twinlens.training.state import TrainingResult

FORMAT_VERSION = 7
Flags = dict[str, JsonValue]  # settings by name, to be compared and shown
Verb = Literal["fit", "pretrain"]
Stage = Literal["new", "prepared", "trained", "embedded", "finished"]


@dataclass(frozen=True)
class RunEncoder:
    name: SpaceName
    preprocessing: Preprocessing
    whitening: float
    parent: SpaceName | None = None
    trained: bool = False  # with a parent and untrained, it is the parent's weights at another size
    edition: int = 0
    """Of the tuned encoder. A new one has files of its own, until the record turns to it."""

    @property
    def stored_as(self) -> str:
        return f"{self.name}-{self.edition}" if self.edition else self.name

    @property
    def weights(self) -> str:
        return self.stored_as if self.trained or self.parent is None else self.parent


@dataclass(frozen=True)
class Asked:
    """What the run's results were made for."""

    question: str = DEFAULT_QUESTION
    flags: Flags = field(default_factory=dict)
    """The `example_flag`s and --audit that were given, by name."""
    keep: Kept | None = None
    tile: int | None = None
    size: int | None = None
    pixel_size: str | None = None


@dataclass(frozen=True)
class Given:
    """Those of `fit`'s settings that later commands go by. None was left to twinlens."""

    images: Sequence[str] = ()
    max_pixels: int = MAX_PIXELS
    cache_gb: float = 0.0
    turns: bool | None = None
    flips: bool | None = None
    colour: Colour | None = None


@dataclass(frozen=True)
class Unlike:
    """Images of one `add` that are unlike the earlier ones."""

    ids: list[int]
    how: list[str]  # such as "darker"; none if they are only the few odd ones of any batch


@dataclass
class RunRecord:
    verb: Verb
    settings: Flags  # those that a command must repeat to continue the run
    stage: Stage = "new"
    started_in: str = ""  # the working folder that the settings' paths are relative to
    resolved: Flags = field(default_factory=dict)
    """Every setting as the run was made, with the automatic choices filled in."""
    fingerprint: str = ""  # of the images of IMAGES
    added: list[str] = field(default_factory=list)  # the absolute paths that `add` was given
    unlike: list[Unlike] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    hardware: str = ""
    plan: FitPlan | None = None
    encoders: list[RunEncoder] = field(default_factory=list)
    filled: dict[str, int] = field(default_factory=dict)
    """Rows that are safe on the disk, by the array's path in the run."""
    training: TrainingResult = field(default_factory=TrainingResult)
    risks: TrainingRisks = field(default_factory=TrainingRisks)
    notices: list[str] = field(default_factory=list)  # as an earlier release worded them
    seconds: dict[str, float] = field(default_factory=dict)
    asked: Asked = field(default_factory=Asked)
    audit_seems_chosen: bool = False  # and not drawn at random
    kept: Kept = START

    @property
    def question(self) -> str:
        return self.asked.question

    @property
    def encoder(self) -> str:
        """The --encoder that a fit began with, whether it was given or chosen."""
        return str(self.settings.get("encoder") or self.resolved.get("encoder"))

    @property
    def given(self) -> Given:
        both = self.resolved | self.settings
        return Given(**{f.name: both[f.name] for f in fields(Given) if f.name in both})  # type: ignore[arg-type]

    def reached(self, stage: Stage) -> bool:
        return get_args(Stage).index(self.stage) >= get_args(Stage).index(stage)

    def write(self, path: Path) -> None:
        content = asdict(self)
        header = {"format_version": FORMAT_VERSION, "twinlens_run": content.pop("verb")}
        storage.write_json(path, header | content)

    @staticmethod
    def of(content: dict[str, Any], path: Path) -> "RunRecord":
        with storage.explained_damage(path):
            return TypeAdapter(RunRecord).validate_python(
                content | {"verb": content["twinlens_run"]}
            )
