"""What a question is to `fit` and `refit`.

A question is a folder with two modules, and its name in `settings/questions.py`:

- `question.py` has `QUESTION`, an instance of a subclass of `Question`;
- `head.py` has `stored_head(classes, arrays)`, which rebuilds its `Head` from a saved model.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from twinlens.core.settings.fit import FitSettings
from twinlens.core.settings.questions import question_module
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import ASKING, Kept, RefitSettings
from twinlens.core.settings.values import Images
from twinlens.core.system import console
from twinlens.core.system.console import listed_briefly
from twinlens.data.datasets.sources import ImageRef, ImageSet
from twinlens.data.tables.class_names import as_tested
from twinlens.data.tables.labels import LabelledImage
from twinlens.data.tables.renaming import Renaming
from twinlens.encoders.encoder import Encoder
from twinlens.errors import InputError
from twinlens.questions.results import Fitted, Showing
from twinlens.runs.fit_run import FitRun
from twinlens.runs.label_store import joined
from twinlens.runs.points import PointSet
from twinlens.training.adapt.plan import FitPlan

Asking = FitSettings | RefitSettings


@dataclass(frozen=True)
class Examples:
    question: str
    train: Sequence[LabelledImage]
    test: Sequence[LabelledImage]
    flags: dict[str, Any]
    """What was asked, as JSON: where the examples, the test and the audit are, `keep`, `tile`,
    `max_error`, and `recall` by class."""
    blank: Sequence[LabelledImage] = ()  # rows of the source with no label
    of_fit: Sequence[LabelledImage] = ()  # all of the source, if `fit` read it
    audit: Sequence[LabelledImage] | None = None  # None until the run's own has been considered
    renaming: Renaming = field(default_factory=Renaming)  # that `train` and `test` have had
    has_answers: bool = False  # whether `train` began as the labels of the page
    replaces: bool = False  # whether it is a new table instead, which has the last word

    @property
    def source(self) -> str | None:
        """Where `train` was read from, or its latest part."""
        given = next(filter(None, map(self.flags.get, (*ASKING, "audit"))), None)
        return given[0] if isinstance(given, list) else given

    @property
    def with_audited(self) -> list[LabelledImage]:
        return joined(self.train, self.audit or ())

    @property
    def taught(self) -> Sequence[LabelledImage]:
        return self.with_audited if question_named(self.question).learns_from_audit else self.train

    @property
    def keep(self) -> Kept | None:
        return self.flags["keep"]

    def require_enough(self, readable: Sequence[LabelledImage]) -> None:
        if self.source is not None:
            question_named(self.question).require_enough(readable, self.source)


class Question(Showing[Fitted]):
    flag = "labels"
    """The setting that asks it."""
    learns_from_audit = False
    absence_is_an_answer = False
    """Whether a label denies every name that it lacks, so that a new name makes it wrong."""

    @property
    def takes_labels(self) -> bool:
        """Whether its examples are labels, which the page can give and --rename can change."""
        return self.flag == "labels"

    def source(self, settings: Asking) -> Images | None:
        """Where the examples are, if these settings ask this question."""
        return getattr(settings, self.flag)

    def own_files(self, settings: Asking) -> set[str]:
        """The keys of files that teach, and so are none of IMAGES even if they lie there."""
        return set()

    @abstractmethod
    def read_examples(
        self, source: Path, images: ImageSet, settings: Asking, flag: str
    ) -> list[LabelledImage]:
        """An image that is listed with no answer has an empty label."""

    def read_again(self, source: Path, run: FitRun, settings: Asking) -> list[LabelledImage]:
        """For a run that has been asked this question."""
        return self.read_examples(source, run.images, settings, f"--{self.flag}")

    def read_additions(
        self, source: Path, run: FitRun, settings: Asking, known: Sequence[LabelledImage]
    ) -> list[LabelledImage]:
        """For --add, beside the `known` examples. An empty label is no answer."""
        return self.read_examples(source, run.images, settings, "--add")

    def read_test(
        self, source: Path, images: ImageSet, settings: Asking, train: Sequence[LabelledImage]
    ) -> list[LabelledImage]:
        listed = [
            item for item in self.read_examples(source, images, settings, "--test") if item.label
        ]
        listed = as_tested(listed, train, "--test")
        labelled = {item.image.key for item in train}
        tested = {item.label for item in listed if item.image.key not in labelled}
        if unknown := sorted(tested - {item.label for item in train}):
            console.warn(
                f"No label has the test classes {listed_briefly(unknown)}; their images count as "
                "wrong."
            )
        return listed

    def read_audit(
        self, source: Path, run: FitRun, settings: Asking, known: Sequence[LabelledImage]
    ) -> list[LabelledImage]:
        """In the table's order, with the rows that have no answer."""
        raise _no_audit()

    def names(self, examples: Sequence[LabelledImage]) -> list[str]:
        """The classes that an audit of a head with these examples can speak of."""
        raise _no_audit()

    def plan(
        self,
        settings: FitSettings,
        encoder: Encoder,
        typical: tuple[int, int],
        choose: Callable[[FitSettings], FitPlan],
    ) -> FitPlan:
        """`choose` plans the embeddings and the training. `typical` is the images' size."""
        return choose(settings)

    def settled(self, run: FitRun, flags: dict[str, Any]) -> dict[str, Any]:
        """The flags as they apply to this run. Those that cannot are refused."""
        if flags["tile"] is not None and (flags["tile"] or None) != run.plan.tile:
            raise InputError(
                "For classes, --tile changes every image's embedding. Give it to twinlens fit, "
                "with --overwrite or another --out."
            )
        return flags | {"tile": run.plan.tile, "size": run.plan.size}

    @abstractmethod
    def require_enough(self, examples: Sequence[LabelledImage], source: object) -> None:
        """Refuse examples that no head can be fitted to. `fit` asks before it trains."""

    @abstractmethod
    def fit_head(
        self,
        run: FitRun,
        points: PointSet,
        examples: Examples,
        reading: ReadingSettings,
    ) -> Fitted:
        """Also chooses the encoder, unless `keep` names it."""

    @abstractmethod
    def score(self, fitted: Fitted, test: Sequence[LabelledImage], ids: list[int]) -> Fitted:
        """On test images, which have these rows in the run's embeddings."""

    def suggest(self, run: FitRun, count: int, reading: ReadingSettings) -> list[ImageRef]:
        """The images whose answers would help most."""
        raise InputError(f"twinlens cannot suggest images for {run.record.question}.")

    def after_suggesting(self, run: FitRun, table: str) -> tuple[str, list[str]]:
        """What to do with the suggested images, and the flags that `refit` then takes."""
        return "Fill in the labels that you know", ["--add", table]


def _no_audit() -> InputError:
    return InputError(
        "Audits, --max-error and --recall are for classes, tags and defects. Measure regions with "
        "refit --test."
    )


def question_named(name: str) -> Question[Any]:
    return question_module(name, "question").QUESTION
