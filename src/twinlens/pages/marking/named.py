"""The classes of regions and the kinds of objects, which the user names before marking any."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.marks.marks import NO_MARK, UNMARKED, Colour, hex_colour
from twinlens.data.tables.class_names import class_name
from twinlens.errors import InputError
from twinlens.pages.labelling.base import Shown
from twinlens.pages.marking.state import MarkingState
from twinlens.runs.examples import Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.said import Draft, Keys, Put
from twinlens.runs.summary import Summary


class NamedState(MarkingState):
    first_name: str  # which is there before the user gives any

    def __init__(
        self, run: FitRun, reading: ReadingSettings, conclude: Callable[[], Summary]
    ) -> None:
        super().__init__(run, reading, conclude)
        self.start()

    @abstractmethod
    def _counts(self, examples: Sequence[Example[Any]]) -> Counter[str]:
        """Of each name that they hold, also if that is 0."""

    @abstractmethod
    def _renamed(self, answer: Any, old: str, new: str | None) -> Any:
        """Without what is marked so, if there is no `new` name."""

    @abstractmethod
    def _colours(self) -> dict[str, Colour]: ...

    @property
    def names(self) -> list[str]:
        """In the order of their keys."""
        said = self.run.said
        used = self._counts([*said.train, *said.drafts.values()])
        return [*dict.fromkeys([*filter(None, said.keys), *used])] or [self.first_name]

    def view(self) -> Shown:
        with self.lock:
            counts, colours = self._counts(self.run.said.train), self._colours()
            names = [
                {"name": name, "colour": hex_colour(colours[name]), "count": counts[name]}
                for name in self.names
            ]
        return super().view() | {"names": names}

    def add_name(self, typed: str) -> None:
        with self.lock:
            if (name := self._new(typed)) not in (names := self.names):
                if len(names) >= UNMARKED:
                    raise InputError(f"There can be {UNMARKED} names. Remove one first.")
                self._say(Put("teach", []), Keys([*names, name]))  # with a Put, it can be undone

    def rename(self, old: str, typed: str | None) -> None:
        """To another one's name, it merges the two. None removes it, with its marks."""
        with self.lock:
            said, new = self.run.said, None if typed is None else self._new(typed)
            if self._existing(old) in self._counts([*said.test.values()]):
                raise InputError(
                    f"The run's test has {old} too, so it stays. Change the names in the files, "
                    "and give the examples and the test to refit again."
                )
            teach, drafts = (
                [
                    replace(each, answer=self._renamed(each.answer, old, new))
                    for each in own.values()
                    if old in self._counts([each])
                ]
                for own in (said.teach, said.drafts)
            )
            keys = dict.fromkeys(new if name == old else name for name in self.names)
            self._say(Put("teach", teach), Keys([*filter(None, keys)]), Draft("teach", drafts))

    def _new(self, typed: str) -> str:
        if (name := typed if typed in self.names else class_name(typed)) == NO_MARK:
            raise InputError(f"The name {NO_MARK} stands for no mark. Choose another.")
        return name

    def _existing(self, name: str) -> str:
        if name not in self.names:
            raise InputError(f"Nothing is called {name}. Choose a name from the list.")
        return name
