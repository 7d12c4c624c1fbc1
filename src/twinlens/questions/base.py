"""What a question is to the verbs. None of them asks which it has: they ask for an ability.

A question is a package with these modules:

- `question.py` has `QUESTION`, an instance of `Question` and of any of the abilities below;
- `head.py` has `stored_head(classes, arrays)`, which rebuilds its `Head` from a saved model;
- `flags.py`, in a package outside twinlens, has `Flags`: a dataclass of `example_flag`s.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from twinlens.core.settings.fit import FitSettings
from twinlens.core.settings.questions import question_module
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import Kept, RefitSettings
from twinlens.data.datasets.sources import ImageRef, ImageSet
from twinlens.encoders.encoder import Encoder
from twinlens.errors import InputError
from twinlens.questions.results import Results
from twinlens.questions.shared.guiding import Guide
from twinlens.runs.examples import Answer, AnswerFormat, Example, NamedAnswers
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet
from twinlens.runs.record import Asked
from twinlens.runs.said import Said, Wishes, keyed
from twinlens.training.adapt.plan import FitPlan

Asking = FitSettings | RefitSettings
Ability = TypeVar("Ability")
Fitted = TypeVar("Fitted")


@dataclass(frozen=True)
class ExampleSource(Generic[Answer]):
    """A table or a folder to read examples from."""

    paths: Sequence[Path]  # one, unless the flag takes several
    flag: str  # the question's own, --add, --test or --audit
    images: ImageSet
    settings: Asking
    known: Sequence[Example[Answer]] = ()  # beside which they are read, or which they replace
    accepted: Sequence[Example[Answer]] = ()  # all that the run holds: their names are no slips

    @property
    def path(self) -> Path:
        return self.paths[0]


@dataclass(frozen=True)
class Examples(Generic[Answer]):
    """What a head is made from. No image is there twice, and no test image has another role."""

    asked: Asked
    train: Sequence[Example[Answer]]
    test: Sequence[Example[Answer]] = ()
    audit: Sequence[Example[Answer]] = ()  # with None for those that were passed over
    drawn: Collection[str] = ()  # the keys of those in the audit that twinlens drew
    suggested: Collection[str] = ()  # of those that it picked
    wishes: Wishes = field(default_factory=Wishes)
    newer_than_audit: Sequence[str] = ()  # classes
    tried_at: int = 0  # the size of a smaller audit, on which --max-error was tried
    has_changed: bool = False  # unlike images were added, and none of them has an answer

    @classmethod
    def of(cls, said: Said, asked: Asked) -> "Examples[Any]":
        roles, suggested = (said.train, said.tested, said.audited), set(said.suggested)
        tried_at = max((size for size in said.tried_at if size < len(said.audit)), default=0)
        return cls(
            asked, *roles, said.drawn, suggested, said.wishes, said.newer_than_audit, tried_at
        )

    @property
    def question(self) -> "Question[Answer, Any]":
        return question_named(self.asked.question)

    @property
    def keep(self) -> Kept | None:
        return self.asked.keep

    @property
    def known(self) -> list[Example[Answer]]:
        answered = (each for each in self.audit if each.answer is not None)
        return list((keyed(self.train) | keyed(answered) | keyed(self.train)).values())

    @property
    def taught(self) -> Sequence[Example[Answer]]:
        question = self.question
        learns = isinstance(question, Auditable) and question.learns_from_audit
        return self.known if learns else self.train

    @property
    def are_enough(self) -> bool:
        with suppress(InputError):
            self.question.require_enough(self.taught, "")
            return True
        return False


class Question(ABC, Generic[Answer, Fitted]):
    answers: AnswerFormat[Answer] = AnswerFormat()
    takes_test_images = False  # whether --test may name no images itself
    reads_pixels = False  # of the examples, for every head; else their embeddings suffice

    def own_files(self, sources: Sequence[Path], reading: ReadingSettings) -> set[str]:
        """The places of files that teach, and so are none of IMAGES even if they lie there."""
        return set()

    @abstractmethod
    def read(self, source: ExampleSource[Answer]) -> Sequence[Example[Answer | None]]:
        """In the source's order, with None for an image that it lists without an answer."""

    @abstractmethod
    def require_enough(self, examples: Sequence[Example[Answer]], source: str) -> None:
        """Refuse examples that no head can be fitted to. `fit` asks before it trains."""

    def plan(
        self,
        settings: FitSettings,
        encoder: Encoder,
        typical: tuple[int, int],
        choose: Callable[[FitSettings], FitPlan],
    ) -> FitPlan:
        """`choose` plans the embeddings and the training. `typical` is the images' size."""
        return choose(settings)

    def settled(self, run: FitRun, asked: Asked) -> Asked:
        """As it applies to this run. What cannot is refused."""
        if asked.tile is not None and (asked.tile or None) != run.plan.tile:
            raise InputError(
                f"For {asked.question}, --tile changes every image's embedding. Give it to "
                "twinlens fit, with --overwrite or another --out."
            )
        return replace(asked, tile=run.plan.tile, size=run.plan.size)

    @abstractmethod
    def fit_head(
        self, run: FitRun, points: PointSet, examples: Examples[Answer], reading: ReadingSettings
    ) -> Fitted:
        """Also chooses the encoder, unless `keep` names it."""

    @abstractmethod
    def score(self, fitted: Fitted, test: Sequence[Example[Answer]], ids: list[int]) -> Fitted:
        """On test images, which have these rows in the run's embeddings."""

    @abstractmethod
    def results(self, fitted: Fitted) -> Results:
        """What the run's files are to hold."""


class Suggestive(ABC):
    """It knows which images to ask about."""

    purpose = "suggest images"

    @abstractmethod
    def suggest(self, run: FitRun, count: int, reading: ReadingSettings) -> list[ImageRef]:
        """Those whose answers would help most."""

    def next_step(self, table: str) -> tuple[str, str]:
        """What to do with the images in that table, and what to give to refit --add then."""
        return "Fill in the labels that you know", table


class Auditable(ABC):
    """Its answers are names, which a random sample can check."""

    purpose = "make audits and promises"
    answers: NamedAnswers[Any]
    learns_from_audit = False

    def names(self, examples: Sequence[Example[Any]]) -> list[str]:
        """Those that a head with these examples can give."""
        return self.answers.names(examples)


class Labellable(Auditable):
    """Its names are the user's own, and it guesses quickly enough to follow each answer."""

    purpose = "label or rename"

    @abstractmethod
    def guide(self, points: PointSet, kept: Kept) -> Guide: ...


class Tunable(Labellable):
    """Its examples can train the encoder."""

    purpose = "train the encoder with examples"

    @abstractmethod
    def best_untuned(self, run: FitRun, points: PointSet, labels: Sequence[Example[Any]]) -> Kept:
        """The space that these labels alone would keep, of those that no label trained."""


def question_named(name: str) -> Question[Any, Any]:
    return question_module(name, "question").QUESTION


def able(name: str, ability: Callable[..., Ability], flag: str) -> Ability:
    """The question of that name, or the one refusal of a verb or a flag that needs more of it."""
    kind: Any = ability  # mypy takes no abstract class for a type
    if not isinstance(question := question_named(name), kind):
        raise InputError(
            f"{flag} is not for a run that finds {name}: twinlens cannot {kind.purpose} for those. "
            "Give it more examples with refit --add, and measure it with refit --test."
        )
    return cast(Ability, question)
