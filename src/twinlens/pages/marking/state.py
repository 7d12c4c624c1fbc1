"""What the pages for regions, objects and defects share: which image is shown, and a head that
follows the answers."""

from abc import abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from itertools import chain, count, islice
from typing import Any, NamedTuple

from PIL import Image

from twinlens.core.settings.values import Precision
from twinlens.core.system import console
from twinlens.data.datasets.sources import ImageRef, is_intact
from twinlens.data.images.preprocessing import load_shown
from twinlens.errors import InputError
from twinlens.model.patches.layout import Canvas, Layout
from twinlens.model.patches.placing import exactly
from twinlens.model.patches.reading import PatchReader
from twinlens.model.store import read_model
from twinlens.pages.labelling.base import RECENT, RunState, Shown
from twinlens.pages.labelling.state import Background
from twinlens.pages.marking.pictures import Piece, pieces_of
from twinlens.questions.base import Examples, question_named
from twinlens.questions.shared.patches import PatchQuestion, PatchWork, most_useful
from twinlens.runs.examples import Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.log import Step
from twinlens.runs.points import load_points
from twinlens.runs.record import Asked
from twinlens.runs.said import Draft, Put, Skip

_LISTED = 48


def asked_now(run: FitRun) -> Asked:
    """As `refit` asks it: a question that reads patches takes over no earlier one's --keep."""
    asked, name = run.record.asked, run.said.question
    is_new = name != asked.question and isinstance(question_named(name), PatchQuestion)
    return replace(asked, question=name, keep=None if is_new else asked.keep)


class Learnt(NamedTuple):
    reader: PatchReader
    head: Any
    version: int


class MarkingState(RunState):
    """An image's id is its position in the points, which lack the test images."""

    depths: tuple[float, ...]  # of the encoder's blocks that the head reads
    precision: Precision = "auto"

    def start(self) -> None:
        run, reading = self.run, self.reading
        self._points = load_points(run, run.said.known, reading, run.said.tested)
        self._asked = self._examples.question.settled(run, asked_now(run))
        examples = Examples.of(run.said, self._asked)
        self._work = PatchWork.of(run, self._points, examples, reading, self.depths, self.precision)
        self.picture, self._canvas = lru_cache(2)(self._load), lru_cache(2)(self._load_canvas)
        self._current: int | None = None
        self._size = 0, 0  # of that image
        self._unreadable: set[int] = set()
        self._model: Learnt | None = None
        self._versions = count(1)
        self._taught: tuple[bool, list[Example[Any]]] | None = None
        self._learning = Background(self._learn)
        self._answering = ThreadPoolExecutor(1, "twinlens-answer")  # each thread has torch's pool
        self._follow()
        self._move_on(self._points.positions(e.image for e in reversed(run.said.drafts.values())))

    @abstractmethod
    def _quick_head(self, examples: Sequence[Example[Any]]) -> tuple[PatchReader, Any]: ...

    @abstractmethod
    def _answer_for(self, piece: Piece, model: Learnt, canvas: Canvas) -> Any:
        """JSON."""

    @abstractmethod
    def _note(self, answer: Any) -> str:
        """An answer in a word or two."""

    def _details(self, image: ImageRef) -> Shown:
        return {}

    def image_at(self, position: int) -> ImageRef | None:
        return self._points.images[position] if 0 <= position < len(self._points.images) else None

    def show(self, position: int) -> None:
        with self.lock:
            self._size, self._current = self.picture(position).size, position

    def skip(self, position: int) -> None:
        """Go on to the next image. One that has no answer is not offered again."""
        with self.lock:
            if self._answer_of(image := self._points.images[position]) is None:
                self._say(Skip([image]))
            self._move_on()

    def offer_skipped_again(self) -> None:
        with self.lock:
            self._say(Skip(list(self.run.said.skipped.values()), undone=True))
            self._move_on()

    def clear(self, position: int) -> None:
        """Take away an image's draft, or else its answer."""
        with self.lock:
            if (key := self._points.images[position].key) in self.run.said.drafts:
                self._say(Draft("teach", self._rows(position, None)))
            elif key in self.run.said.teach:
                self._say(Put("teach", self._rows(position, None)))

    def wait(self) -> None:
        self._learning.wait()

    def view(self) -> Shown:
        learning = self._learning.busy  # read first, or a head that ends just now would be missed
        with self.lock:
            said, model, at = self.run.said, self._model, self._current
            current = None
            if at is not None:
                pieces = pieces_of(model.reader.layout, self._size) if model else []
                current = self._listed(at) | self._details(self._points.images[at])
                current |= {"size": self._size, "pieces": [each.box for each in pieces]}
                if model and not model.reader.layout.tile:
                    current["scale"] = model.reader.layout.scale(*self._size)
            return super().view() | {
                "question": said.question,
                "current": current,
                "recent": [*map(self._listed, self._answered()[:RECENT])],
                "images": len(self._points.rows),
                "marked": len(said.known),
                "drafts": len(self._points.positions(e.image for e in said.drafts.values())),
                "skipped": len(said.skipped),
                "model": model and model.version,
                "learning": learning,
                "failure": self.fault or self._learning.failure,
            }

    def listing(self, text: str, only_answered: bool, start: int) -> Shown:
        """A screenful of the images whose names hold the `text`."""
        with self.lock:
            images = self._points.images
            among = self._answered() if only_answered else range(len(images))
            found = [at for at in among if text.casefold() in images[at].name.casefold()]
            shown = [*map(self._listed, found[start : start + _LISTED])]
            return {"images": shown, "more": start + _LISTED < len(found)}

    def piece(self, position: int, number: int) -> Shown:
        """What the latest head answers for one piece of an image."""

        def answer() -> Any:
            if model is None:
                return None
            canvas = self._canvas(self._points.images[position], model.reader.layout)
            with exactly(model.reader.device):
                pieces = islice(pieces_of(model.reader.layout, canvas.size), number, None)
                return next((self._answer_for(each, model, canvas) for each in pieces), None)

        model = self._model
        return {"answer": self._answering.submit(answer).result()}

    def redo(self) -> str | None:
        with self.lock:
            at, told = self.run.log.redoable(self.origin), super().redo()
            match () if at is None else self.run.log.steps[at].changes:
                case [Put(rows=[Example(image=image)]), *_]:
                    self._show_again(image)
                case [Skip(_, False)]:
                    self._move_on()
            return told

    def _told(self, step: Step) -> str:
        match step.changes:
            case [Skip([image], False)]:
                return f"skipping {console.printable(image.name)}"
            case [Put(rows=[Example(image=image)])] | [Put(rows=[Example(image=image)]), Draft()]:
                return f"a change to {console.printable(image.name)}"
            case [Skip()]:
                return "bringing back the skipped images"
        return "a change of the names"

    def _show_again(self, image: ImageRef) -> None:
        self._move_on(self._points.positions([image]))

    def _move_on(self, first: Sequence[int] = ()) -> None:
        """To the first of these that can be read, or else to the most useful image."""
        for position in chain(first, iter(self._most_useful, None)):
            try:
                return self.show(position)
            except InputError:
                self._unreadable.add(position)
        self._current = None
        return None

    def _most_useful(self) -> int | None:
        """Once only near-copies are left, the user may still want to go on."""
        said, points = self.run.said, self._points
        images = [*said.skipped.values(), *(each.image for each in said.known)]
        closed = {*points.positions(images), *self._unreadable}
        left = (at for at in range(len(points.rows)) if at not in closed)
        return next(chain(most_useful(self.run, points, 1, [*self._unreadable]), left), None)

    def _answer_of(self, image: ImageRef) -> Any:
        found = self.run.said.teach.get(image.key) or self.run.said.audit.get(image.key)
        return found and found.answer

    def _rows(self, position: int, answer: Any) -> list[Example[Any]]:
        """The image keeps its group."""
        image = self._points.images[position]
        earlier = self.run.said.teach.get(image.key, Example(image, None))
        return [replace(earlier, answer=answer, is_guess=False)]

    def _answered(self) -> list[int]:
        """The drafts, and then the examples, each the latest first."""
        said = self.run.said
        images = (each.image for each in reversed([*said.train, *said.drafts.values()]))
        return [*dict.fromkeys(self._points.positions(images))]

    def _listed(self, position: int) -> Shown:
        said, image = self.run.said, self._points.images[position]
        answer, is_draft = self._answer_of(image), image.key in said.drafts
        note = "skipped" * (image.key in said.skipped) if answer is None else self._note(answer)
        return {
            "id": position,
            "name": console.printable(image.name),
            "is_example": answer is not None,
            "is_draft": is_draft,
            "note": "not confirmed" if is_draft else note,
        }

    def _load(self, position: int) -> Image.Image:
        """At its own size, in the run's bands and range."""
        image, reader = self._points.images[position], self._work.reader
        if not is_intact(image):  # an answer is for the picture that the run has
            raise InputError(f"{image.name} is gone or has changed. Put it back to mark it.")
        return load_shown(image, reader.shown, reader.reading, None)[0]

    def _load_canvas(self, image: ImageRef, layout: Layout) -> Canvas:
        return Canvas.load(image, layout, self._work.reader.shown, self._work.reader.reading)

    def _follow(self) -> None:
        super()._follow()
        usable = [e for e in self.run.said.train if e.image.key in self._points.position_of]
        if (taught := (self._verdict() is not None, usable)) != self._taught:
            self._taught = taught
            self._learning.ask()

    def _learn(self) -> None:
        """The saved model serves for as long as it has learnt every answer."""
        reader = self._work.reader
        with self.lock:  # under which the model is replaced
            is_saved, examples = self._taught or (False, [])
            head: Any = read_model(self.run.folder.model).head if is_saved else None
        examples = [each for each in examples if is_intact(each.image)]
        with exactly(reader.device), console.quiet():
            if head is not None:
                reader = replace(reader, levels=tuple(head.levels.tolist()), layout=head.layout)
            elif Examples(self._asked, examples).are_enough:
                reader, head = self._quick_head(examples)
        self._model = None if head is None else Learnt(reader, head, next(self._versions))
