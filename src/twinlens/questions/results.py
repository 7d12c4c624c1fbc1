"""What a question hands to the run's files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from twinlens.model.head import Head
from twinlens.pages.report.fit import Answered
from twinlens.runs.summary import Summary, Verdict

Fitted = TypeVar("Fitted")


@dataclass(frozen=True)
class Results:
    verdict: Verdict
    summary: Summary  # the question's own keys
    head: Head | None = None
    predictions: tuple[Sequence[str], Iterable[Sequence[object]]] | None = None
    """The table's header, and a row for each of the run's images."""
    report: Callable[[Summary], Answered] | None = None
    """Its part of the report, from the whole summary."""


class Showing(ABC, Generic[Fitted]):
    @abstractmethod
    def results(self, fitted: Fitted) -> Results:
        """What the run's files are to hold."""

    def tell(self, summary: Summary) -> list[str]:
        """Lines for the console, under the verdict."""
        return []

    def improvements(self, summary: Summary, run: str) -> list[str]:
        """Commands that end the console's lines. `run` is quoted for a shell."""
        return [
            f"twinlens label {run}    # label the most useful images in the browser",
            f"twinlens refit {run} --add LABELS    # or bring more labels in a table",
        ]
