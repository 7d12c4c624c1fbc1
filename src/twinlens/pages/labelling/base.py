"""What the page of any question needs, and what those for names add to it."""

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
from twinlens.pages.labelling.telling import told
from twinlens.questions.base import Auditable, Examples
from twinlens.runs.examples import Example
from twinlens.runs.exports import export, table_of
from twinlens.runs.fit_run import FitRun
from twinlens.runs.log import Step
from twinlens.runs.record import Asked
from twinlens.runs.said import PAGE, Change, Keys, Put, Role, Skip
from twinlens.runs.summary import Recap, Summary, read_summary

Shown = dict[str, Any]  # JSON for the page's scripts
RECENT = 8
KEYS = "1234567890cdefhijkopqrtvwxy"  # the other letters are the page's commands


class RunState(ABC):
    """The caller holds the run's lock. Every answer is a step of the run's log."""

    role: Role = "teach"
    origin: str = PAGE

    def __init__(
        self, run: FitRun, reading: ReadingSettings, conclude: Callable[[], Summary]
    ) -> None:
        """`conclude` rewrites the run's model and results."""
        self.run, self.reading, self.lock = run, reading, threading.RLock()
        self._conclude = conclude
        self.summary: Summary | None = None  # of the last model saved here
        self.revision = 0  # rises with every change of an answer, so that a stale tab is noticed
        self.fault: str | None = None  # why no answer can be taken
        self._learnt, self._recap = run.log.as_learnt, None
        if self.role == "teach" and run.folder.summary.exists():  # it would sway an audit
            self._recap = Recap.model_validate(read_summary(run))

    @property
    def can_save(self) -> bool:
        return not self.run.said.teaches_as(self._learnt) and self._examples.are_enough

    @property
    def _examples(self) -> Examples[Any]:
        return Examples.of(self.run.said, Asked(self.run.said.question))

    @property
    def _source(self) -> str:
        """Where the examples are, for a message."""
        return self.origin

    @abstractmethod
    def image_at(self, position: int) -> ImageRef | None:
        """None unless the page may show it."""

    def view(self) -> Shown:
        """What every page shows. Each adds its own."""
        with self.lock:
            return {
                "revision": self.revision,
                "is_blank": self.role == "teach" and self.run.said.is_blank,
                "can_save": self.can_save,
                "can_undo": self.run.log.undoable(self.origin) is not None,
                "can_redo": self.run.log.redoable(self.origin) is not None,
                "failure": self.fault,
                "verdict": self._verdict(),
            }

    @abstractmethod
    def wait(self) -> None:
        """Until any work in the background has caught up with the answers."""

    @abstractmethod
    def _show_again(self, image: ImageRef) -> None:
        """Its answer was taken back."""

    def _told(self, step: Step) -> str:
        """What the step did, to follow "Undid" or "Redid". The run is as it was without it."""
        return "the last answer"

    def undo(self) -> str | None:
        """Says what it undid."""
        with self.lock:
            self._require_readable()
            if (at := self.run.log.undoable(self.origin)) is None:
                return None
            self.run.log.undo(at)
            self._commit()
            match (step := self.run.log.steps[at]).changes:
                case [Put(rows=[Example(image=image)]) | Skip([image], False), *_]:
                    self._show_again(image)
            return f"Undid {self._told(step)}."

    def redo(self) -> str | None:
        """Says what it redid."""
        with self.lock:
            self._require_readable()
            if (at := self.run.log.redoable(self.origin)) is None:
                return None
            words = self._told(self.run.log.steps[at])
            self.run.log.redo(at)
            self._commit()
            return f"Redid {words}."

    def follow_table(self) -> None:  # noqa: B027 (only a page with a table has anything to do)
        """Take over any edit by hand."""

    def save_model(self) -> None:
        with self.lock:
            self._require_readable()
            (examples := self._examples).question.require_enough(examples.taught, self._source)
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
        self._commit()

    def _require_readable(self) -> None:
        self.follow_table()
        if self.fault:
            raise InputError(self.fault)

    def _commit(self) -> None:
        self._save()
        self._follow()

    def _save(self) -> None:
        """A step that cannot be written is taken back, so the page never shows one."""
        try:
            self._write()
        except BaseException:
            self.run.log.forget_unsaved()
            raise

    def _write(self) -> None:
        self.run.log.save()

    def _follow(self) -> None:
        """The log has changed."""
        self.revision += 1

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


class PageState(RunState):
    """For answers that are names, with a key for each and a table that may be edited."""

    def __init__(
        self,
        run: FitRun,
        reading: ReadingSettings,
        question: Auditable,
        take_edits: Callable[[], bool],
        conclude: Callable[[], Summary],
    ) -> None:
        """`take_edits` reads the run's tables."""
        super().__init__(run, reading, conclude)
        self.question, self.answers, self._take_edits = question, question.answers, take_edits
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
    def _source(self) -> str:
        return str(self.table)

    @abstractmethod
    def answer(self, position: int, label: str | None) -> None:
        """None skips the image."""

    @abstractmethod
    def show(self, position: int) -> None: ...

    @abstractmethod
    def offer_skipped_again(self) -> None: ...

    def follow_table(self) -> None:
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

    def _told(self, step: Step) -> str:
        return told(step, self.run.said)

    def _write(self) -> None:
        for role in dict.fromkeys([self.role, *self.run.said.exports]):
            export(self.run, role)

    def _follow(self) -> None:
        said = self.run.said
        classes = self.question.names(said.known)
        if (keys := placed(said.keys, self._classes, classes)) != list(said.keys):
            self.run.log.note(Keys(keys))
            self.run.log.save()
        self._classes = classes
        super()._follow()

    def _name(self, typed: str) -> str:
        return typed if typed in self._classes else class_name(typed, not self.answers.exclusive)

    def _parsed(self, typed: str) -> Any:
        names = [typed] if self.answers.exclusive else tags_in(typed)
        return self.answers.of_names(map(self._name, names))

    def _tile(self, position: int, image: ImageRef, answer: Any, is_skipped: bool) -> Shown:
        left_open = () if answer is None else self.answers.open_in(answer)
        return {
            "id": position,
            "name": console.printable(image.name),
            "label": None if answer is None else self.answers.joined(answer),
            "open": [name for name in left_open if name in self._classes],
            "skipped": is_skipped,
            "guess": None,
        }

    def _view(self, examples: Collection[Example[Any]]) -> Shown:
        counts = Counter(name for each in examples for name in self.answers.names_in(each.answer))
        return super().view() | {
            "tags": not self.answers.exclusive,
            "classes": [
                {"name": name, "labelled": counts[name], "key": KEYS[at : at + 1] or None}
                for at, name in enumerate(self.run.said.keys)
                if name in self._classes
            ],
            "labels": len(examples),
            "table": console.printable(str(self.table)),
        }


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
