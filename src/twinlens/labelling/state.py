"""What the labelling page shows, and what its keys do."""

import threading
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from twinlens.classify.assessment import Classification
from twinlens.classify.validation import Validation
from twinlens.datasets.text import composed, trimmed
from twinlens.errors import InputError
from twinlens.labelling.background import Background
from twinlens.labelling.pictures import picture_of
from twinlens.questions.classes.outcome import index_labels
from twinlens.questions.classes.suggesting import Suggester
from twinlens.runs.answers import Answers
from twinlens.runs.fit_run import FitRun
from twinlens.runs.summary import Summary
from twinlens.settings.reading import ReadingSettings
from twinlens.system import console
from twinlens.tables.labels import LabelledImage

Shown = dict[str, Any]

_CHOSEN_AHEAD = 12
_NEIGHBOURS = 8
_RECENT = 8
_LONGEST_NAME = 200


class LabellingState:
    """An image's id is its position in the points. The caller holds the run's lock.

    An answer is written and acknowledged at once. The classifier and the choice of images follow
    in one thread, and the slower estimate in another.
    """

    def __init__(
        self,
        run: FitRun,
        reading: ReadingSettings,
        refit_run: Callable[[Sequence[LabelledImage]], Summary],
    ) -> None:
        """`refit_run` rewrites the run's model and results from labels."""
        self.run, self._reading, self._refit_run = run, reading, refit_run
        self.answers = Answers(run, reading)
        self.answers.save()
        self.summary: Summary | None = None  # of the last model saved here
        self._suggester = Suggester(run, self.answers.labels(), reading)
        self._points = self._suggester.points
        self.image_count = len(self._points.rows)
        self._lock = threading.RLock()
        self._queue: list[int] = []  # the first is on the screen
        self._classes: list[str] = []  # in the order of their keys
        self._result: Classification | None = None
        self._validation: Validation | None = None
        self._learnt_from: set[int] = set()
        self._estimates: list[Shown] = []
        self._refitting, self._estimating = Background(self._refit), Background(self._estimate)
        self._read_answers()
        self._refit()
        self._estimating.ask()

    def answer(self, position: int, label: str | None) -> None:
        """None skips the image."""
        with self._lock:
            if label is not None and label not in self._classes:
                label = class_name(label)
            image = self._points.images[position]
            if label is not None and position not in self._label_of:
                self.run.labels = self.run.labels.with_suggested([image])  # saved with it
            self.answers.answer(image, label)
            self._queue = [other for other in self._queue if other != position]
            self._follow()

    def undo(self) -> None:
        with self._lock:
            image = self.answers.undo()
            for position in self._suggester.positions([image] if image else []):
                self.show(position)
            self._follow()

    def show(self, position: int) -> None:
        with self._lock:
            if position < self.image_count:
                waiting = [other for other in self._queue if other not in self._label_of]
                self._queue = list(dict.fromkeys([position, *waiting]))

    def offer_skipped_again(self) -> None:
        with self._lock:
            self.answers.forget_skips()
            self._follow()

    @property
    def table(self) -> Path:
        return self.answers.table

    def labels(self) -> list[LabelledImage]:
        return self.answers.labels()

    @property
    def can_save(self) -> bool:
        return self.answers.unsaved and len(self._classes) > 1

    def save_model(self) -> None:
        with self._lock:
            self.summary = self._refit_run(self.answers.labels())
            self.answers.save()
            self._read_answers()

    def wait(self) -> None:
        """Until the classifier and the estimate have caught up with the answers."""
        self._refitting.wait()
        self._estimating.wait()

    def view(self) -> Shown:
        # Read first: work that ends in between then costs one more look, not a stale page.
        choosing, estimating = self._refitting.busy, self._estimating.busy
        with self._lock:
            counts = Counter(self._label_of.values())
            given = self._suggester.positions(each.image for each in self.answers.given())
            recent = [position for position in given if position < self.image_count][-_RECENT:]
            return {
                "audit": None,
                "current": self._current(),
                "next": self._queue[1] if len(self._queue) > 1 else None,
                "classes": [{"name": name, "labelled": counts[name]} for name in self._classes],
                "recent": [self._image(position) for position in reversed(recent)],
                "estimates": self._estimates,
                "images": self.image_count,
                "labels": len(self._label_of),
                "skipped": len(self._skipped),
                "table": console.printable(str(self.answers.table)),
                "can_undo": self.answers.can_undo,
                "can_save": self.can_save,
                "verdict": self.summary and self.summary["verdict"]["text"],
                "choosing": choosing,
                "estimating": estimating,
                "failure": self._refitting.failure or self._estimating.failure,
            }

    def thumbnail(self, position: int) -> bytes:
        return self.run.thumbnails.read(int(self._points.rows[position]))

    def picture(self, position: int) -> bytes:
        return picture_of(self.run, int(self._points.rows[position]), self._reading)

    def _follow(self) -> None:
        self._read_answers()
        self._refitting.ask()
        self._estimating.ask()

    def _read_answers(self) -> None:
        labels = self.run.labels.with_audited(self.answers.labels())
        self._known = known = index_labels(self._points, labels)
        self._label_of = {
            position: known.classes[target]
            for position, target in zip(known.rows.tolist(), known.targets.tolist(), strict=True)
        }
        self._skipped = self._suggester.positions(self.answers.skipped())
        ordered = dict.fromkeys([*self._classes, *(item.label for item in labels)])
        self._classes = [name for name in ordered if name in known.classes]

    def _refit(self) -> None:
        known = self._known
        result = self._suggester.classify(known, self._validation)
        with self._lock:
            self._result, self._learnt_from = result, set(known.rows.tolist())
            shown = self._queue[:1]
            taken, skipped = [*self._label_of, *shown], self._skipped
        # The image on the screen counts as labelled, or the next one would be its twin.
        chosen = self._suggester.choose(_CHOSEN_AHEAD, taken, skipped, result)
        chosen = chosen or self._least_sure([*taken, *skipped], result)
        with self._lock:
            # After more answers the choice is stale, and only better than an empty queue.
            if (known is self._known and shown == self._queue[:1]) or len(self._queue) < 2:
                closed = {*self._label_of, *self._skipped, *self._queue[:1]}
                self._queue = self._queue[:1] + [each for each in chosen if each not in closed]

    def _least_sure(self, closed: list[int], result: Classification | None) -> list[int]:
        """Once only near-copies of labelled images are left, the user may still want to go on."""
        left = np.setdiff1d(np.arange(self.image_count), np.array(closed, np.int64))
        if result is not None:
            left = left[np.argsort(result.confidence[left], kind="stable")]
        return left[:_CHOSEN_AHEAD].tolist()

    def _estimate(self) -> None:
        self._refitting.wait()  # the guesses come first
        known = self._known
        self._validation = found = self._suggester.validate(known)
        estimates = [each for each in self._estimates if each["labels"] < len(known.rows)]
        if found is not None:
            scores = found.estimate.scores
            low, high = found.estimate.interval()
            point = {"labels": len(known.rows), "tested": scores.count, "low": low, "high": high}
            estimates.append(point | {"accuracy": scores.accuracy})
        self._estimates = estimates if found else []

    def _current(self) -> Shown | None:
        if not self._queue:
            return None
        position = self._queue[0]
        near = self._suggester.space.neighbours[position].tolist()
        own = [other for other in near if other < self.image_count][:_NEIGHBOURS]
        return self._image(position) | {"neighbours": [self._image(other) for other in own]}

    def _image(self, position: int) -> Shown:
        view = {
            "id": position,
            "name": console.printable(self._points.images[position].name),
            "label": self._label_of.get(position),
            "skipped": position in self._skipped,
            "guess": None,
        }
        result = self._result
        # Until the next refit, a label that was just taken back would pass for a sure guess.
        if result is not None and view["label"] is None and position not in self._learnt_from:
            guess = result.classifier.classes[result.predicted[position]]
            if guess in self._classes:
                view |= {"guess": guess, "confidence": float(result.confidence[position])}
        return view


def class_name(typed: str) -> str:
    """As a table would give it back."""
    name = composed(trimmed(typed))
    if not 0 < len(name) <= _LONGEST_NAME:
        raise InputError(f"Give the class a name of 1 to {_LONGEST_NAME} characters.")
    if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise InputError("A class name cannot hold tabs, line breaks or control characters.")
    return name
