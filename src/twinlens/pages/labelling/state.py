"""What the labelling page shows, and what its keys do."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from twinlens.core.system import console
from twinlens.data.datasets.sources import ImageRef
from twinlens.errors import InputError
from twinlens.pages.labelling.base import RECENT, PageState, Shown
from twinlens.pages.phrases import CAVEATS
from twinlens.pages.wording import statement
from twinlens.questions.base import Labellable
from twinlens.questions.scorecard import Measure, Remark
from twinlens.questions.shared.guiding import Guesses, Search
from twinlens.runs.examples import Example, TagSets
from twinlens.runs.points import load_points
from twinlens.runs.said import PAGE, Put, Refuse, Rename, Skip


class Background:
    """Runs `work` in a thread whenever asked. Requests made meanwhile become one more run."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work, self._thread = work, ThreadPoolExecutor(1, "twinlens-label")
        self._latest = self._thread.submit(lambda: None)
        self._latest.result()
        self.failure: str | None = None  # of the latest run

    @property
    def busy(self) -> bool:
        return not self._latest.done()

    def ask(self) -> None:
        if self._latest.running() or self._latest.done():  # else it has yet to start, and will do
            self._latest = self._thread.submit(self._run)

    def wait(self) -> None:
        while self.busy:
            self._latest.result()

    def _run(self) -> None:
        try:
            self._work()
            self.failure = None
        except Exception as error:  # labelling can go on, and the answers are safe
            self.failure = f"The guesses are out of date ({error!r}). Your answers are saved."
            console.warn(self.failure)


_CHOSEN_AHEAD = 12
_NEIGHBOURS = 8


class LabellingState(PageState):
    """An image's id is its position in the points.

    An answer is written and acknowledged at once. The classifier and the choice of images follow
    in one thread, and the slower estimate in another.
    """

    role, origin = "teach", PAGE
    question: Labellable

    def start(self) -> None:
        run = self.run
        self._points = load_points(run, run.said.known, self.reading, run.said.tested)
        self._guide = self.question.guide(self._points, run.record.kept)
        self.image_count = len(self._points.rows)
        self._queue: list[int] = []  # the first is on the screen
        self._guesses: Guesses | None = None
        self._learnt_from: set[int] = set()
        self._offered: dict[object, Shown] = {}  # the image on the screen, with its first guess
        self._estimates: list[Shown] = []
        self._no_figure: str | None = None  # why, unless the labels are just too few
        self._refitting, self._estimating = Background(self._refit), Background(self._estimate)
        self._read_answers()
        self._refit()
        self._estimating.ask()

    def image_at(self, position: int) -> ImageRef | None:
        return self._points.images[position] if 0 <= position < len(self._points.images) else None

    def answer(self, position: int, label: str | None) -> None:
        """An image that is skipped keeps any label that it has."""
        with self.lock:
            if label is not None:
                self._say(self._put({position: self._parsed(label)}))
            elif position not in self._label_of:
                self._say(Skip([self._points.images[position]]))
            self._queue = [other for other in self._queue if other != position]

    def relabel(
        self, labels: Mapping[int, str | None], name: str | None, refused: Sequence[int] = ()
    ) -> None:
        """From the grid. None takes a label away, and the `refused` are no members of `name`."""
        with self.lock:
            given = {at: x if x is None else self._judging(at, x, name) for at, x in labels.items()}
            passed = [self._points.images[at] for at in refused if self._is_open(at, name)]
            self._say(
                self._put(given), *([Refuse(passed, self._name(name))] if name and passed else [])
            )
            again = [at for at, label in given.items() if label is None and at < self.image_count]
            self._queue = again + [other for other in self._queue if other not in given]

    def rename(self, old: str, new: str) -> None:
        """To the name of another class, it merges the two."""
        with self.lock:
            if self._existing(old) != (new := self._name(new)):
                self._say(Rename({old: new}))

    def remove(self, name: str) -> None:
        with self.lock:
            if self._existing(name) in self.question.names(self.run.said.audited):
                raise InputError(
                    f"The audit has images of {name}, and must keep an answer for each. Merge "
                    f"{name} into another class instead."
                )
            rows = [
                replace(each, answer=self._without(each.answer, name))
                for each in self.labels
                if name in self.answers.names_in(each.answer)
            ]
            self._say(Put("teach", rows))

    def show(self, position: int) -> None:
        with self.lock:
            waiting = [other for other in self._queue if other not in self._label_of]
            self._queue = list(dict.fromkeys([position, *waiting]))

    def offer_skipped_again(self) -> None:
        with self.lock:
            self._say(Skip(list(self.run.said.skipped.values()), undone=True))

    def wait(self) -> None:
        self._refitting.wait()
        self._estimating.wait()

    def view(self) -> Shown:
        # Read first: work that ends in between then costs one more look, not a stale page.
        choosing, estimating = self._refitting.busy, self._estimating.busy
        with self.lock:
            return self._view(self._known) | {
                "audit": None,
                "current": self._current(),
                "next": self._queue[1] if len(self._queue) > 1 else None,
                "recent": [*map(self._image, self._recent())],
                "estimates": self._estimates,
                "no_figure": self._no_figure,
                "images": self.image_count,
                "skipped": len(self._skipped),
                "choosing": choosing,
                "estimating": estimating,
                "failure": self.fault or self._refitting.failure or self._estimating.failure,
            }

    def likely(self, name: str | None, example: int | None, count: int) -> Shown:
        """A screenful of a class's likeliest members, or of the images most like an example."""
        with self.lock:
            search, first = self._search(self._known), []
            if example is not None and self._is_open(example, name):
                first = [example]
            found = []
            if example is not None or (name and search.members(name)):
                audited = self._points.positions(e.image for e in self.run.said.audit.values())
                closed = [*self._skipped, *audited]
                found = search.likeliest(name, example, count - len(first), closed)
            return {"revision": self.revision, "tiles": [*map(self._image, first + found)]}

    def labelled(self, name: str, start: int, count: int) -> Shown:
        """A screenful of a class's labels, the least typical first. The audit's are not shown."""
        with self.lock:
            members = np.array(self._search(self.labels).members(name), np.int64)
            points = self._guide.space.points[members]
            order = members[np.argsort(points @ points.sum(axis=0), kind="stable")].tolist()
            start = min(start, max(len(order) - 1, 0) // count * count)
            tiles = [*map(self._image, order[start : start + count])]
            return {"revision": self.revision, "tiles": tiles, "start": start, "total": len(order)}

    def _search(self, labels: Sequence[Example[Any]]) -> Search:
        return Search(self._points, self._guide.kept, labels, self.run.said.refused, self.answers)

    def _existing(self, name: str) -> str:
        if name not in self._classes:
            raise InputError(f"There is no class {name}. Choose one from the list.")
        return name

    def _is_open(self, position: int, name: str | None) -> bool:
        """Whether nothing has been said yet of that name, for that image."""
        answer = self._label_of.get(position)
        return answer is None or name in self.answers.open_in(answer)

    def _judging(self, position: int, label: str, name: str | None) -> Any:
        """The grid asks about one tag, so its answer denies no other."""
        if not isinstance(self.answers, TagSets):
            return self._parsed(label)
        others = (tag for tag in self._classes if tag != name and self._is_open(position, tag))
        return self.answers.left_open(self._parsed(label), others)

    def _without(self, answer: Any, name: str) -> Any:
        """None if it speaks of no other name."""
        others = {*self._classes} - {name}
        is_void = others and others <= {*self.answers.open_in(answer)}
        return None if is_void else self.answers.renamed(answer, {name: ""})

    def _put(self, answers: Mapping[int, Any]) -> Put:
        """Each image keeps its group."""
        images = {at: self._points.images[at] for at in answers}
        earlier = {at: self.run.said.teach.get(i.key, Example(i, None)) for at, i in images.items()}
        rows = [replace(earlier[at], answer=x, is_guess=False) for at, x in answers.items()]
        return Put("teach", rows)

    def _recent(self) -> list[int]:
        """The latest first, of those that have an answer or are skipped."""
        images = self.run.log.latest_images(PAGE)
        found = (self._points.position_of.get(image.key) for image in images)
        recent: dict[int, None] = {}
        for at in found:
            if len(recent) == RECENT:
                break
            if at is not None and (at in self._label_of or at in self._skipped):
                recent[at] = None
        return list(recent)

    def _show_again(self, image: ImageRef) -> None:
        for position in self._points.positions([image]):
            self.show(position)

    def _follow(self) -> None:
        labels, skipped = self._label_of, self._skipped
        self._read_answers()
        changed = {*skipped} ^ {*self._skipped}
        changed |= {at for at in self._queue if self._label_of.get(at) != labels.get(at)}
        self._queue = [at for at in self._queue if at not in changed]
        self._refitting.ask()
        self._estimating.ask()

    def _read_answers(self) -> None:
        place, said = self._points.position_of, self.run.said
        self._known = [each for each in said.known if each.image.key in place]
        self._label_of = {place[each.image.key]: each.answer for each in self._known}
        self._skipped = self._points.positions(said.skipped.values())
        super()._follow()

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
        guessed = sum(each.is_guess for each in known)
        found = Remark.GUESSED_LABELS if guessed else self._guide.estimate(known, self.run)
        earlier = [each for each in self._estimates if each["labels"] < len(known)]
        shown = _shown(found, len(self._classes)) if isinstance(found, Measure) else None
        why = "" if isinstance(found, Measure) or found is Remark.TOO_FEW_LABELS else CAVEATS[found]
        self._no_figure = str(why).format(number=guessed) or None
        self._estimates = [*earlier, {"labels": len(known)} | shown] if shown else []

    def _current(self) -> Shown | None:
        if not self._queue:
            return None
        position = self._queue[0]
        near = self._guide.space.neighbours[position].tolist()
        own = [other for other in near if other < self.image_count][:_NEIGHBOURS]
        shown = self._image(position)
        # Enter must accept the guess that the user has read, whatever has been learnt since.
        asked = position, shown["label"], shown["skipped"], *self._classes
        shown = self._offered.get(asked, shown)
        self._offered = {asked: shown} if shown["guess"] else {}
        return shown | {"neighbours": [self._image(other) for other in own]}

    def _image(self, position: int) -> Shown:
        image, guesses = self._points.images[position], self._guesses
        view = self._tile(position, image, self._label_of.get(position), position in self._skipped)
        # Until the next refit, a label that was just taken back would pass for a sure guess.
        if guesses is not None and view["label"] is None and position not in self._learnt_from:
            guess = guesses.answer_at(position)
            if all(name in self._classes for name in self.answers.names_in(guess)):
                sure = min(float(guesses.confidence[position]), 0.99)  # a guess is never certain
                view["guess"] = self.answers.joined(guess)
                view |= {"sure": console.percent(sure)} if guesses.is_checked else {}
        return view


def _shown(estimate: Measure, classes: int) -> Shown:
    low, high = estimate.interval or (0, 1)
    return {
        "tested": estimate.images,
        "accuracy": estimate.value,
        "low": low,
        "high": high,
        "text": statement(estimate, classes),
    }
