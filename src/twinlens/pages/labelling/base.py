"""What the page for labels and the page for an audit share."""

import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.tables.class_names import class_name
from twinlens.data.tables.tags import tags_in
from twinlens.errors import InputError
from twinlens.questions.base import Auditable, Examples
from twinlens.runs.examples import Example
from twinlens.runs.exports import export, table_of
from twinlens.runs.fit_run import FitRun
from twinlens.runs.record import Asked
from twinlens.runs.said import Change, Keys, Put, Role, Skip
from twinlens.runs.summary import Recap, Summary, read_summary

Shown = dict[str, Any]  # JSON for the page's scripts
RECENT = 8
KEYS = "1234567890cdefhijkopqrtvwxy"  # the other letters are the page's commands


class PageState(ABC):
    """The caller holds the run's lock. Every answer is a step of the run's log."""

    role: Role
    origin: str

    def __init__(
        self,
        run: FitRun,
        reading: ReadingSettings,
        question: Auditable,
        take_edits: Callable[[], bool],
        conclude: Callable[[], Summary],
    ) -> None:
        """`take_edits` reads the run's tables, and `conclude` rewrites its model and results."""
        self.run, self.reading, self.lock = run, reading, threading.RLock()
        self.question, self.answers = question, question.answers
        self._take_edits, self._conclude = take_edits, conclude
        self.summary: Summary | None = None  # of the last model saved here
        self.revision = 0  # rises with every change of a label, so that a stale tab is noticed
        self.fault: str | None = None  # why a table, as it was edited, cannot be read
        self._learnt, self._recap = run.log.as_learnt, None
        if self.role == "teach" and run.folder.summary.exists():  # it would sway an audit
            self._recap = Recap.model_validate(read_summary(run))
        take_edits()
        self._classes: Collection[str] = question.names(run.said.known)
        self._save()
        self.start()

    @abstractmethod
    def start(self) -> None: ...

    @property
    def table(self) -> Path:
        return table_of(self.run, self.role)

    @property
    def labels(self) -> list[Example[Any]]:
        said = self.run.said
        return said.train if self.role == "teach" else list(said.audit.values())

    @property
    def can_save(self) -> bool:
        return not self.run.said.teaches_as(self._learnt) and self._examples.are_enough

    @property
    def _examples(self) -> Examples[Any]:
        return Examples.of(self.run.said, Asked(self.run.said.question))

    @abstractmethod
    def image_at(self, position: int) -> ImageRef | None:
        """None unless the page may show it."""

    @abstractmethod
    def answer(self, position: int, label: str | None) -> None:
        """None skips the image."""

    @abstractmethod
    def show(self, position: int) -> None: ...

    @abstractmethod
    def offer_skipped_again(self) -> None: ...

    @abstractmethod
    def view(self) -> Shown: ...

    @abstractmethod
    def wait(self) -> None:
        """Until any work in the background has caught up with the answers."""

    @abstractmethod
    def _show_again(self, image: ImageRef) -> None:
        """Its answer was taken back."""

    def undo(self) -> None:
        with self.lock:
            self._require_readable()
            if (at := self.run.log.undoable(self.origin)) is not None:
                self.run.log.undo(at)
                self._save()
                self._follow()
                match self.run.log.steps[at].changes:
                    case [Put(rows=[Example(image=image)]) | Skip([image], False), *_]:
                        self._show_again(image)

    def follow_table(self) -> None:
        """Take over any edit by hand."""
        with self.lock:
            try:
                has_changed, self.fault = self._take_edits(), None
            except InputError as error:
                self.run.log.forget_unsaved()
                self.fault = str(error)
                return
            if has_changed:
                self.run.log.save()
                self._follow()

    def save_model(self) -> None:
        with self.lock:
            self._require_readable()
            (examples := self._examples).question.require_enough(examples.taught, str(self.table))
            try:
                self.summary = self._conclude()
            finally:
                self.run.log.forget_unsaved()
            self._learnt, self._recap = self.run.log.as_learnt, Recap.model_validate(self.summary)
            self._follow()

    def _say(self, *changes: Change) -> None:
        """As one step, which one undo takes back."""
        self._require_readable()
        self.run.log.note(*changes, origin=self.origin)
        self._save()
        self._follow()

    def _require_readable(self) -> None:
        self.follow_table()
        if self.fault:
            raise InputError(self.fault)

    def _save(self) -> None:
        """A step that cannot be written is taken back, so the page never shows one."""
        try:
            for role in dict.fromkeys([self.role, *self.run.said.exports]):
                export(self.run, role)
        except BaseException:
            self.run.log.forget_unsaved()
            raise

    def _follow(self) -> None:
        said = self.run.said
        classes = self.question.names(said.known)
        if (keys := placed(said.keys, self._classes, classes)) != list(said.keys):
            self.run.log.note(Keys(keys))
            self.run.log.save()
        self._classes, self.revision = classes, self.revision + 1

    def _name(self, typed: str) -> str:
        return typed if typed in self._classes else class_name(typed, not self.answers.exclusive)

    def _parsed(self, typed: str) -> Any:
        names = [typed] if self.answers.exclusive else tags_in(typed)
        return self.answers.of_names(map(self._name, names))

    def _spelled(self, answer: Any) -> str | None:
        return None if answer is None else self.answers.joined(answer)

    def _view(self, examples: Collection[Example[Any]]) -> Shown:
        counts = Counter(name for each in examples for name in self.answers.names_in(each.answer))
        return {
            "revision": self.revision,
            "tags": not self.answers.exclusive,
            "classes": [
                {"name": name, "labelled": counts[name], "key": KEYS[at : at + 1] or None}
                for at, name in enumerate(self.run.said.keys)
                if name in self._classes
            ],
            "labels": len(examples),
            "table": console.printable(str(self.table)),
            "can_save": self.can_save,
            "can_undo": self.run.log.undoable(self.origin) is not None,
            "failure": self.fault,
            "verdict": self._verdict(),
        }

    def _verdict(self) -> list[list[str]] | None:
        """The saved model's, under each heading, for as long as it has learnt every answer."""
        recap, run = self._recap, self.run
        if not (recap and recap.labels and recap.verdict.quality):
            return None
        steps = [
            e.text if e.verb in (None, "label") else f"{e.text}\n{e.command(run.folder.path)}"
            for e in recap.next
        ]
        said = [recap.verdict.quality, recap.verdict.wrong, steps]
        return said if run.said.teaches_as(self._learnt) else None


def placed(order: Sequence[str], before: Collection[str], now: Collection[str]) -> list[str]:
    """The `order` of the keys, with a place for each class that there is `now`.

    A class that has gone keeps its place, since an undo may bring it back, until keys run short.
    """
    order, new, gone = list(order), sorted(set(now) - set(order)), set(before) - set(now)
    if len(new) == len(gone) == 1 and gone <= set(order):  # it has taken that one's place
        order[order.index(gone.pop())] = new.pop()
    for name in new:
        unused = [at for at, each in enumerate(order[: len(KEYS)]) if each not in now]
        if len(order) >= len(KEYS) and unused:
            order[unused[0]] = name
        else:
            order.append(name)
    return order
