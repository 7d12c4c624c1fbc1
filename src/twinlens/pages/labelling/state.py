"""What the labelling page shows, and what its keys do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.tables.labels import LabelledImage
from twinlens.data.tables.tags import joined_tags, names_in
from twinlens.errors import InputError
from twinlens.pages.labelling.background import Background
from twinlens.pages.labelling.base import RECENT, PageState, Shown
from twinlens.questions.shared.guiding import Guesses
from twinlens.questions.shared.seeking import Search
from twinlens.questions.shared.whole_image import WholeImageQuestion
from twinlens.runs.answers import Answers
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import load_points
from twinlens.runs.summary import Summary

_CHOSEN_AHEAD = 12
_NEIGHBOURS = 8


class LabellingState(PageState):
    """An image's id is its position in the points.

    An answer is written and acknowledged at once. The classifier and the choice of images follow
    in one thread, and the slower estimate in another.
    """

    def __init__(
        self, run: FitRun, reading: ReadingSettings, refit_run: Callable[[Answers], Summary]
    ) -> None:
        """`refit_run` rewrites the run's model and results from the answers."""
        super().__init__(run, reading)
        assert isinstance(self.question, WholeImageQuestion)
        self._refit_run, self.answers = refit_run, Answers(run, reading)
        self.answers.save()
        labels = self.answers.labels()
        self._points = load_points(run, labels, reading, run.labels.test_beside(labels))
        self._guide = self.question.guide(self._points, run.record.kept)
        self.image_count = len(self._points.rows)
        self._queue: list[int] = []  # the first is on the screen
        self._guesses: Guesses | None = None
        self._learnt_from: set[int] = set()
        self._estimates: list[Shown] = []
        self._refitting, self._estimating = Background(self._refit), Background(self._estimate)
        self._read_answers()
        self._refit()
        self._estimating.ask()

    def image_at(self, position: int) -> ImageRef | None:
        return self._points.images[position] if 0 <= position < len(self._points.images) else None

    def answer(self, position: int, label: str | None) -> None:
        with self.lock:
            label = None if label is None else self._spelled(label)
            self._note_chosen([position] * (label is not None))
            self.answers.answer(self._points.images[position], label)
            self._queue = [other for other in self._queue if other != position]
            self._follow()

    def relabel(
        self, labels: Mapping[int, str | None], name: str | None, refused: Sequence[int] = ()
    ) -> None:
        """From the grid. None takes a label away, and the `refused` are no members of `name`."""
        with self.lock:
            images, passed = self._points.images, [at for at in refused if at not in self._label_of]
            given = {at: None if x is None else self._spelled(x) for at, x in labels.items()}
            self._note_chosen([at for at, label in given.items() if label])
            self.answers.relabel(
                {images[at]: x for at, x in (dict.fromkeys(passed) | given).items()}
            )
            if name is not None and passed:
                store = self.run.labels.with_refused(
                    [images[at] for at in passed], self._name(name)
                )
                self.run.save_labels(store)
            again = [at for at, label in given.items() if label is None and at < self.image_count]
            self._queue = again + [other for other in self._queue if other not in given]
            self._follow()

    def rename(self, old: str, new: str) -> None:
        """To the name of another class, it merges the two."""
        with self.lock:
            if self._existing(old) != (new := self._name(new)):
                self.answers.rename(old, new)
                self._follow()

    def remove(self, name: str) -> None:
        with self.lock:
            audit = self.answers.renaming.items(self.run.labels.audited)
            if self._existing(name) in self.question.names(audit):
                raise InputError(
                    f"The audit has images of {name}, and must keep an answer for each. Merge "
                    f"{name} into another class instead."
                )
            rests = {
                item.image: set(names_in(item.label, self.tags)) - {name}
                for item in self.labels()
                if name in names_in(item.label, self.tags)
            }
            self.answers.relabel(
                {image: joined_tags(rest) if self.tags else None for image, rest in rests.items()}
            )
            self._follow()

    def undo(self) -> None:
        with self.lock:
            images, store = self.answers.undo(), self.run.labels
            undone = {image.key for image in images}
            refused = [item for item in store.refused if item.image.key not in undone]
            if len(refused) < len(store.refused):
                self.run.save_labels(replace(store, refused=refused))
            for position in self._points.positions(images if len(images) == 1 else []):
                self.show(position)
            self._follow()

    def show(self, position: int) -> None:
        with self.lock:
            waiting = [other for other in self._queue if other not in self._label_of]
            self._queue = list(dict.fromkeys([position, *waiting]))

    def offer_skipped_again(self) -> None:
        with self.lock:
            self.answers.forget_skips()
            self._follow()

    def follow_table(self) -> None:
        with self.lock:
            if self.answers.follow_table():
                self._follow()
                self._queue = [other for other in self._queue if other not in self._label_of]

    @property
    def table(self) -> Path:
        return self.answers.table

    def labels(self) -> list[LabelledImage]:
        return self.answers.labels()

    @property
    def can_save(self) -> bool:
        return self.answers.unsaved and len({item.label for item in self._known}) > 1

    def save_model(self) -> None:
        with self.lock:
            self.answers.save()
            self.summary = self._refit_run(self.answers)
            self.answers = Answers(self.run, self.reading)

    def wait(self) -> None:
        self._refitting.wait()
        self._estimating.wait()

    def view(self) -> Shown:
        # Read first: work that ends in between then costs one more look, not a stale page.
        choosing, estimating = self._refitting.busy, self._estimating.busy
        with self.lock:
            recent = self._points.positions(each.image for each in self.answers.given())[-RECENT:]
            return self._view(self._label_of.values()) | {
                "audit": None,
                "current": self._current(),
                "next": self._queue[1] if len(self._queue) > 1 else None,
                "recent": [self._image(position) for position in reversed(recent)],
                "estimates": self._estimates,
                "images": self.image_count,
                "labels": len(self._label_of),
                "skipped": len(self._skipped),
                "can_undo": self.answers.can_undo,
                "choosing": choosing,
                "estimating": estimating,
                "failure": self.answers.fault
                or self._refitting.failure
                or self._estimating.failure,
            }

    def likely(self, name: str | None, example: int | None, count: int) -> Shown:
        """A screenful of a class's likeliest members, or of the images most like an example."""
        with self.lock:
            search, first = self._search(self._known), []
            if example is not None and example not in self._label_of:
                first = [example]
            found = []
            if example is not None or (name and search.members(name)):
                found = search.likeliest(name, example, count - len(first), self._skipped)
            return {"revision": self.revision, "tiles": [*map(self._image, first + found)]}

    def labelled(self, name: str, start: int, count: int) -> Shown:
        """A screenful of a class's labels, the least typical first. The audit's are not shown."""
        with self.lock:
            members = np.array(self._search(self.labels()).members(name), np.int64)
            points = self._guide.space.points[members]
            order = members[np.argsort(points @ points.sum(axis=0), kind="stable")].tolist()
            start = min(start, max(len(order) - 1, 0) // count * count)
            tiles = [*map(self._image, order[start : start + count])]
            return {"revision": self.revision, "tiles": tiles, "start": start, "total": len(order)}

    def _search(self, labels: Sequence[LabelledImage]) -> Search:
        refused = self.answers.renaming.items(self.run.labels.refused)
        return Search(self._points, self._guide.kept, labels, refused, self.tags)

    def _existing(self, name: str) -> str:
        if name not in self._classes:
            raise InputError(f"There is no class {name}. Choose one from the list.")
        return name

    def _note_chosen(self, positions: Sequence[int]) -> None:
        """That they are no random sample. It is saved with the answer."""
        new = [self._points.images[at] for at in positions if at not in self._label_of]
        self.run.labels = self.run.labels.with_suggested(new)

    def _follow(self) -> None:
        self._read_answers()
        self._refitting.ask()
        self._estimating.ask()

    def _read_answers(self) -> None:
        place, labels = self._points.position_of, self.answers.with_audited()
        self._known = [item for item in labels if item.image.key in place]
        self._label_of = {place[item.image.key]: item.label for item in self._known}
        self._skipped = self._points.positions(self.answers.skipped())
        self._note_change(self.question.names(self._known))

    def _refit(self) -> None:
        with self.lock:
            known, learnt_from = self._known, set(self._label_of)
        guesses = self._guide.guess(known)
        with self.lock:
            self._guesses, self._learnt_from = guesses, learnt_from
            shown = self._queue[:1]
            taken, skipped = [*sorted(self._label_of), *shown], self._skipped
        # The image on the screen counts as labelled, or the next one would be its twin.
        chosen = self._guide.choose(_CHOSEN_AHEAD, taken, skipped, guesses)
        chosen = chosen or self._least_sure([*taken, *skipped], guesses)
        with self.lock:
            # After more answers the choice is stale, and only better than an empty queue.
            if (known is self._known and shown == self._queue[:1]) or len(self._queue) < 2:
                closed = {*self._label_of, *self._skipped, *self._queue[:1]}
                self._queue = self._queue[:1] + [each for each in chosen if each not in closed]

    def _least_sure(self, closed: list[int], guesses: Guesses | None) -> list[int]:
        """Once only near-copies of labelled images are left, the user may still want to go on."""
        left = np.setdiff1d(np.arange(self.image_count), np.array(closed, np.int64))
        if guesses is not None:
            left = left[np.argsort(guesses.confidence[left], kind="stable")]
        return left[:_CHOSEN_AHEAD].tolist()

    def _estimate(self) -> None:
        self._refitting.wait()  # the guesses come first
        known = self._known
        found = self._guide.estimate(known)
        earlier = [each for each in self._estimates if each["labels"] < len(known)]
        self._estimates = [*earlier, {"labels": len(known), **found}] if found else []

    def _current(self) -> Shown | None:
        if not self._queue:
            return None
        position = self._queue[0]
        near = self._guide.space.neighbours[position].tolist()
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
        guesses = self._guesses
        # Until the next refit, a label that was just taken back would pass for a sure guess.
        if guesses is not None and view["label"] is None and position not in self._learnt_from:
            guess = guesses.label_at(position)
            if all(name in self._classes for name in names_in(guess, self.tags)):
                view |= {"guess": guess, "confidence": float(guesses.confidence[position])}
        return view
