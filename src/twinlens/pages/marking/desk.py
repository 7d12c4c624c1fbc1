"""Which page is served. While a run has no examples, its question can change."""

from collections.abc import Callable

from twinlens.errors import InputError
from twinlens.pages.labelling.base import RunState
from twinlens.runs.exports import table_of
from twinlens.runs.said import Replace

QUESTIONS = "classes", "tags", "defects", "regions", "objects"


class Desk:
    def __init__(self, page: Callable[[], RunState]) -> None:
        """`page` makes the state for the question that the run has at that time."""
        self._page, self.state = page, page()
        self._has_chosen = False

    @property
    def can_choose(self) -> bool:
        said = self.state.run.said
        return self.state.role == "teach" and said.is_blank and said.question in QUESTIONS

    @property
    def asks(self) -> bool:
        return self.can_choose and not self._has_chosen

    def choose(self, question: str) -> None:
        (earlier := self.state).wait()
        with earlier.lock:
            earlier.follow_table()
            if question != (asked := earlier.run.said.question):
                if earlier.fault or not self.can_choose:
                    raise InputError(
                        earlier.fault
                        or f"The run has examples for {asked} now. Reload the page to see them."
                    )
                try:
                    self._ask(question)
                except BaseException:
                    self._ask(asked)
                    raise
                earlier.revision += 1  # so that a tab of the earlier page is refused
                self.state.revision += earlier.revision
            self._has_chosen = True

    def _ask(self, question: str) -> None:
        run = self.state.run
        tables = {role: table_of(run, role) for role in run.said.exports}
        run.log.note(Replace("teach"), question=question)  # which no undo goes behind
        run.log.save()
        for role in tables.keys() - run.said.exports.keys():  # they are empty
            run.folder.writer.remove(tables[role])
        self.state = self._page()
