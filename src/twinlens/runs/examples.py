"""An example is an image with a typed answer. A question says how its answers are kept."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from pydantic import JsonValue

from twinlens.data.datasets.sources import ImageRef
from twinlens.data.tables.collecting import LabelledImage
from twinlens.data.tables.tags import NONE, TAG_SEPARATOR, UNSURE, tags_in
from twinlens.data.tables.writing import write_table

Answer = TypeVar("Answer")
TagSet = tuple[str, ...]  # those that apply, sorted; then, each after _OPEN, those left unknown
_OPEN = "\t"  # with which no name begins
# Roboflow exports turned and cropped variants of a.jpg into one folder, each as a_jpg.rf.HASH.jpg.
_VARIANT = re.compile(r"((?:[^/]+/)?[^/]+?)\.rf\.[0-9A-Za-z]{20,32}[^/]*$")


@dataclass(frozen=True)
class Example(Generic[Answer]):
    """Where a list has images that wait for an answer, or have lost it, theirs is None."""

    image: ImageRef
    answer: Answer
    group: str | None = None
    """The slide, patient or scene that the image comes from."""
    origin: str = field(default="", compare=False)
    """The table or folder that gave it, or the page."""
    is_guess: bool = False
    """It may be a model's own answer, since nothing shows that a person has checked it."""
    confidence: float | None = field(default=None, compare=False)
    """Of a guess in a table, whose label may since have been corrected. It is not stored."""

    def __post_init__(self) -> None:
        if not self.group and ".rf." in (name := self.image.name):
            object.__setattr__(self, "group", (found := _VARIANT.search(name)) and found[1])

    def says_as(self, other: "Example[Answer] | None") -> bool:
        return other is not None and (self.answer, self.group) == (other.answer, other.group)


class AnswerFormat(Generic[Answer]):
    """For answers that JSON holds as they are, such as numbers. Others override it."""

    def stored(self, answer: Answer) -> JsonValue:
        return answer  # type: ignore[return-value]

    def loaded(self, stored: JsonValue) -> Answer:
        return stored  # type: ignore[return-value]

    def text(self, answer: Answer) -> str:
        """As a table's cell."""
        return str(answer)

    def export_name(self, stem: str) -> str:
        return f"{stem}.csv"

    def export(self, path: Path, examples: Sequence[Example[Answer]]) -> str | None:
        """Write them as the question reads them back. Returns a file's digest."""
        columns: dict[str, list[str | None]] = {
            "path": [each.image.name for each in examples],
            "label": ["" if each.answer is None else self.text(each.answer) for each in examples],
        }
        if any(each.group for each in examples):
            columns["group"] = [each.group for each in examples]
        if any(each.is_guess for each in examples):  # so that they come back as guesses
            columns["confidence"] = ["" if each.is_guess else "1" for each in examples]
        return write_table(path, [*columns], zip(*columns.values(), strict=True))


class NamedAnswers(AnswerFormat[Answer], ABC):
    """Answers that consist of names, so that they can be typed, counted and renamed."""

    exclusive: bool  # one name an image

    @abstractmethod
    def names_in(self, answer: Answer) -> Sequence[str]: ...

    @abstractmethod
    def of_names(self, names: Iterable[str]) -> Answer | None:
        """None if they make no answer."""

    @abstractmethod
    def parse(self, text: str) -> Answer | None:
        """None for an empty cell."""

    def open_in(self, answer: Answer) -> Sequence[str]:
        """The names that it neither gives nor denies."""
        return ()

    def examples(self, rows: Iterable[LabelledImage]) -> list[Example[Answer | None]]:
        return [
            Example(r.image, self.parse(r.label), r.group, "", r.is_guess, r.confidence)
            for r in rows
        ]

    def names(self, examples: Iterable[Example[Answer]]) -> list[str]:
        answers = {each.answer for each in examples if each.answer is not None}
        return sorted({name for answer in answers for name in self.names_in(answer)})

    def joined(self, answer: Answer) -> str:
        """Never empty: the separator alone stands for no name."""
        return TAG_SEPARATOR.join(self.names_in(answer)) or TAG_SEPARATOR

    def renamed(self, answer: Answer, new: Mapping[str, str]) -> Answer | None:
        return self.of_names(new.get(name, name) for name in self.names_in(answer))

    def as_array(self, answers: Sequence[Answer | None], names: Sequence[str]) -> np.ndarray:
        """(answers, names) bool."""
        return _marks([() if each is None else self.names_in(each) for each in answers], names)

    def open_array(self, answers: Sequence[Answer], names: Sequence[str]) -> np.ndarray:
        return _marks([*map(self.open_in, answers)], names)


def _marks(rows: Sequence[Sequence[str]], names: Sequence[str]) -> np.ndarray:
    place = {name: at for at, name in enumerate(names)}
    marks = np.zeros((len(rows), len(names)), bool)
    for row, own in enumerate(rows):
        marks[row, [place[name] for name in own if name in place]] = True
    return marks


class ClassNames(NamedAnswers[str]):
    exclusive = True

    def names_in(self, answer: str) -> Sequence[str]:
        return (answer,)

    def of_names(self, names: Iterable[str]) -> str | None:
        return next(filter(None, names), None)

    def parse(self, text: str) -> str | None:
        return text or None


class TagSets(NamedAnswers[TagSet]):
    """An answer denies every tag that it lacks, and does not leave open."""

    exclusive = False

    def names_in(self, answer: TagSet) -> Sequence[str]:
        return [name for name in answer if not name.startswith(_OPEN)]

    def open_in(self, answer: TagSet) -> Sequence[str]:
        return [name.removeprefix(_OPEN) for name in answer if name.startswith(_OPEN)]

    def left_open(self, answer: TagSet, names: Iterable[str]) -> TagSet:
        own = self.names_in(answer)
        return *own, *(_OPEN + name for name in sorted({*self.open_in(answer), *names} - {*own}))

    def renamed(self, answer: TagSet, new: Mapping[str, str]) -> TagSet:
        """A tag that is merged with one that the answer has judged is judged too."""
        unknown = self.open_in(answer)
        judged = {name for old, name in new.items() if old not in unknown}
        own = self.of_names(new.get(name, name) for name in self.names_in(answer))
        return self.left_open(own, {new.get(name, name) for name in unknown} - judged - {""})

    def of_names(self, names: Iterable[str]) -> TagSet:
        trimmed = {name.strip() for name in names}
        return tuple(sorted(name for name in trimmed if name.casefold() not in ("", NONE)))

    def parse(self, text: str) -> TagSet | None:
        return self.of_names(tags_in(text)) if text else None

    def text(self, answer: TagSet) -> str:
        unknown = (name + UNSURE for name in self.open_in(answer))
        return TAG_SEPARATOR.join([*(self.names_in(answer) or [NONE]), *unknown])

    def export(self, path: Path, examples: Sequence[Example[TagSet]]) -> str | None:
        """A tag that none of them has any longer is not asked about."""
        answers = [each.answer for each in examples if each.answer is not None]
        gone = {name for each in answers for name in self.open_in(each)} - {*self.names(examples)}
        new = dict.fromkeys(gone, "")
        rows = [replace(e, answer=e.answer and self.renamed(e.answer, new)) for e in examples]
        return super().export(path, rows)

    def stored(self, answer: TagSet) -> JsonValue:
        return list(answer)

    def loaded(self, stored: JsonValue) -> TagSet:
        return tuple(stored)  # type: ignore[arg-type]


CLASS_NAMES, TAG_SETS = ClassNames(), TagSets()
