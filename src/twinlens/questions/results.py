"""What a question hands to the run's files."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from twinlens.model.head import Head
from twinlens.questions.exhibits import Colouring, Exhibit
from twinlens.questions.scorecard import Scorecard

Fitted = TypeVar("Fitted")
Table = tuple[Sequence[str], Iterable[Sequence[object]]]  # any columns, and a row for each image


@dataclass(frozen=True)
class Results:
    scorecard: Scorecard
    head: Head | None = None
    predictions: Table | None = None
    exhibits: Sequence[Exhibit] = ()
    colouring: Colouring | None = None  # without one, the map shows groups of similar images


class Showing(ABC, Generic[Fitted]):
    @abstractmethod
    def results(self, fitted: Fitted) -> Results:
        """What the run's files are to hold."""
