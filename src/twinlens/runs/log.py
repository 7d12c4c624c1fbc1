"""examples.jsonl: everything that the user has said, a step a line, only ever appended to.

The present examples are what the steps add up to. An undo is a step that leaves another out, and
a redo is that other one again, which names the undo.
"""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from twinlens.core.settings.questions import DEFAULT_QUESTION, question_module
from twinlens.core.system import failures, replacing, storage
from twinlens.data.datasets.sources import ImageRef
from twinlens.runs.examples import AnswerFormat, Example
from twinlens.runs.said import Answering, Change, Draw, Learn, Put, Rename, Said, Skip, Wishes

FORMAT_VERSION = 1
_CHANGES = {kind.__name__: kind for kind in get_args(Change)}


@dataclass(frozen=True)
class Step:
    question: str
    origin: str = ""  # a table or a folder, a page, an edit; empty for twinlens itself
    changes: Sequence[Change] = ()
    undoes: int | None = None  # the place of an earlier step

    @property
    def is_learnt(self) -> bool:
        return Learn() in self.changes

    @property
    def is_answer(self) -> bool:
        return any(isinstance(each, Answering) for each in self.changes)


class Log:
    """Steps count at once, and are kept from `save` on. To save, hold the run's lock."""

    def __init__(self, path: Path, steps: Sequence[Step] = (), length: int = 0) -> None:
        """`length` is that of the file's whole lines, which hold the `steps`."""
        self.path, self.steps = path, list(steps)
        self._saved, self._length = len(steps), length
        self.said = _folded(self.steps)

    @classmethod
    def read(cls, path: Path, find: Callable[[ImageRef], ImageRef]) -> "Log":
        """`find` gives the run's reference to an image. A line cut short by a crash is ignored."""
        if not path.exists():
            return cls(path)
        with storage.explained_damage(path):
            whole = (content := path.read_bytes())[: content.rfind(b"\n") + 1]
            header, *lines = map(json.loads, whole.splitlines())
            storage.check_format_version(header, FORMAT_VERSION, path)
            return cls(path, [_loaded(line, find) for line in lines], len(whole))

    def note(self, *changes: Change, origin: str = "", question: str | None = None) -> None:
        own = [_with_origin(change, origin) for change in changes]
        self.steps.append(step := Step(question or self.said.question, origin, own))
        self.said = _after(self.said, step)

    def follow(self, find: Callable[[ImageRef], ImageRef]) -> None:
        """The images have other names or places now."""
        self.steps = [_loaded(_stored(step), find) for step in self.steps]
        self.said = _folded(self.steps)

    def undoable(self, origin: str) -> int | None:
        """The latest answer's place, if it came from there. No undo goes behind another's word."""
        undone = {step.undoes for step in self.steps}
        for at, step in reversed(list(enumerate(self.steps))):
            if at not in undone and step.is_answer:
                return at if self._is_from(at, origin) else None
        return None

    def undo(self, at: int) -> None:
        self.steps.append(Step(self.said.question, undoes=at))
        self.said = _folded(self.steps)

    def redoable(self, origin: str) -> int | None:
        """The place of the answer that was undone last. A new answer or draw ends that."""
        undone = {step.undoes for step in self.steps}
        for at, step in reversed(list(enumerate(self.steps))):
            if step.undoes is None:
                if step.is_answer or any(isinstance(each, Draw) for each in step.changes):
                    return None
            elif not step.changes and at not in undone:
                return step.undoes if self._is_from(step.undoes, origin) else None
        return None

    def redo(self, at: int) -> None:
        undo = [step.undoes for step in self.steps].index(at)
        self.steps.append(step := replace(self.steps[at], undoes=undo))
        self.said = _after(self.said, step)

    def _is_from(self, at: int, origin: str) -> bool:
        return (self.steps[at].origin, self.steps[at].question) == (origin, self.said.question)

    def latest_images(self, origin: str, since: int = 0) -> Iterator[ImageRef]:
        """Those that were answered or skipped there, from that step on, the latest first."""
        undone = {step.undoes for step in self.steps}
        for at, step in reversed(list(enumerate(self.steps))[since:]):
            for change in step.changes if step.origin == origin and at not in undone else ():
                if isinstance(change, Put):
                    yield from (each.image for each in reversed(change.rows))
                elif isinstance(change, Skip):
                    yield from change.images

    def last_renaming(self) -> Mapping[str, str]:
        """Of the steps that the model was last made for."""
        ends = [at for at, step in enumerate(self.steps) if step.is_learnt]
        changes = (each for step in self.steps[[0, 0, *ends][-2] :] for each in step.changes)
        return next((each.new for each in changes if isinstance(each, Rename)), {})

    @property
    def as_learnt(self) -> Said:
        """What the run's model was made from."""
        ends = (at for at, step in enumerate(self.steps) if step.is_learnt)
        return _folded(self.steps[: max(ends, default=0)])

    @property
    def as_saved(self) -> Said:
        return _folded(self.steps[: self._saved])

    def save(self, whole: bool = False) -> None:
        """`whole` replaces the file with a longer one, which can be done together with others."""
        lines = [] if self._length else [{"format_version": FORMAT_VERSION}]
        lines += map(_stored, self.steps[self._saved :])
        added = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines).encode()
        if whole or not self._length:
            with replacing.atomic_file(self.path) as partial:
                earlier = self.path.read_bytes()[: self._length] if self._length else b""
                partial.write_bytes(earlier + added)
        else:
            with failures.explained_write_errors(self.path), self.path.open("r+b", 0) as file:
                try:
                    file.truncate(file.seek(self._length))
                    while file.tell() < self._length + len(added):
                        file.write(added[file.tell() - self._length :])
                    os.fsync(file.fileno())
                except OSError:
                    file.truncate(self._length)
                    raise
        self._saved, self._length = len(self.steps), self._length + len(added)

    def forget_unsaved(self) -> None:
        del self.steps[self._saved :]
        self.said = _folded(self.steps)


def answers_of(question: str) -> AnswerFormat[Any]:
    return question_module(question, "question").QUESTION.answers


def _folded(steps: Sequence[Step]) -> Said:
    said, undone = Said(DEFAULT_QUESTION, answers_of(DEFAULT_QUESTION)), {s.undoes for s in steps}
    for at, step in enumerate(steps):
        if at not in undone:
            said = _after(said, step)
    return said


def _after(said: Said, step: Step) -> Said:
    if step.question != said.question:
        said = said.asked(step.question, answers_of(step.question))
    for change in step.changes:
        change.apply(said)
    return said


def _with_origin(change: Any, origin: str) -> Change:
    if not hasattr(change, "rows"):
        return change
    return replace(change, rows=[replace(each, origin=origin) for each in change.rows])


def _stored(step: Step) -> dict[str, Any]:
    answers = answers_of(step.question)

    def value(given: object) -> object:
        if isinstance(given, Example):
            answer = None if given.answer is None else answers.stored(given.answer)
            return [given.image.to_json(), answer, given.group, *[True] * given.is_guess]
        if isinstance(given, ImageRef):
            return given.to_json()
        if isinstance(given, list | tuple):
            return list(map(value, given))
        return vars(given) if isinstance(given, Wishes) else given

    changes = [
        {"change": type(each).__name__} | {name: value(x) for name, x in vars(each).items()}
        for each in step.changes
    ]
    return vars(step) | {"changes": changes}


def _loaded(line: dict[str, Any], find: Callable[[ImageRef], ImageRef]) -> Step:
    answers = answers_of(line["question"])

    def image(stored: list[Any]) -> ImageRef:
        return find(ImageRef.from_json(stored))

    def example(stored: list[Any], answer: Any, group: str | None, *is_guess: bool) -> Example[Any]:
        answer = None if answer is None else answers.loaded(answer)
        return Example(image(stored), answer, group, line["origin"], *is_guess)

    readers: dict[str, Callable[[Any], object]] = {
        "rows": lambda rows: [example(*row) for row in rows],
        "images": lambda images: list(map(image, images)),
        "wishes": lambda wishes: Wishes(**wishes),
    }
    changes = [
        _CHANGES[each.pop("change")](
            **{k: readers[k](v) if k in readers else v for k, v in each.items()}
        )
        for each in line["changes"]
    ]
    return Step(line["question"], line["origin"], changes, line["undoes"])
