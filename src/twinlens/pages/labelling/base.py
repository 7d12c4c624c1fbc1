"""What the page for labels and the page for an audit share."""

import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.tables.class_names import class_name
from twinlens.data.tables.labels import LabelledImage
from twinlens.data.tables.tags import joined_tags, names_in, tags_in
from twinlens.pages.labelling.keys import KEYS, placed
from twinlens.questions.base import question_named
from twinlens.runs.fit_run import FitRun
from twinlens.runs.summary import Summary

Shown = dict[str, Any]

RECENT = 8


class PageState(ABC):
    """The caller holds the run's lock."""

    def __init__(self, run: FitRun, reading: ReadingSettings) -> None:
        self.run, self.reading, self.lock = run, reading, threading.RLock()
        self.question = question_named(run.record.question)
        self.tags = self.question.absence_is_an_answer
        self.summary: Summary | None = None  # of the last model saved here
        self.revision = 0  # rises with every change of a label, so that a stale tab is noticed
        self._classes: Collection[str] = self.question.names(run.labels.train)

    @property
    @abstractmethod
    def table(self) -> Path: ...

    @property
    @abstractmethod
    def can_save(self) -> bool: ...

    @abstractmethod
    def image_at(self, position: int) -> ImageRef | None:
        """None unless the page may show it."""

    @abstractmethod
    def answer(self, position: int, label: str | None) -> None:
        """None skips the image."""

    @abstractmethod
    def undo(self) -> None: ...

    @abstractmethod
    def show(self, position: int) -> None: ...

    @abstractmethod
    def offer_skipped_again(self) -> None: ...

    @abstractmethod
    def follow_table(self) -> None:
        """Take over any edit by hand."""

    @abstractmethod
    def labels(self) -> list[LabelledImage]: ...

    @abstractmethod
    def save_model(self) -> None: ...

    @abstractmethod
    def view(self) -> Shown: ...

    @abstractmethod
    def wait(self) -> None:
        """Until any work in the background has caught up with the answers."""

    def _name(self, typed: str) -> str:
        return typed if typed in self._classes else class_name(typed, self.tags)

    def _spelled(self, typed: str) -> str:
        return joined_tags(map(self._name, tags_in(typed))) if self.tags else self._name(typed)

    def _note_change(self, classes: Collection[str]) -> None:
        keys = placed(self.run.labels.keys, self._classes, classes)
        if keys != list(self.run.labels.keys):
            self.run.save_labels(replace(self.run.labels, keys=keys))
        self._classes, self.revision = classes, self.revision + 1

    def _view(self, labels: Iterable[str]) -> Shown:
        counts = Counter(name for label in labels for name in names_in(label, self.tags))
        return {
            "revision": self.revision,
            "tags": self.tags,
            "classes": [
                {"name": name, "labelled": counts[name], "key": KEYS[at : at + 1] or None}
                for at, name in enumerate(self.run.labels.keys)
                if name in self._classes
            ],
            "table": console.printable(str(self.table)),
            "can_save": self.can_save,
            "verdict": self.summary and self.summary["verdict"]["text"],
        }
