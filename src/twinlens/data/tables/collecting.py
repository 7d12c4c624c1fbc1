"""Labelled images, as they are collected from the rows of a table or from folders."""

from dataclasses import dataclass, field
from pathlib import Path

from twinlens.core.system import console
from twinlens.data.datasets.sources import ImageRef

WHAT_LABELS_IS = "Give a table with path and label columns, or a folder of class folders."
BY = " by annotator "


@dataclass(frozen=True)
class LabelledImage:
    """A table's row, with its label as text."""

    image: ImageRef
    """The set's own reference if the image lies in it; else one named from the set's root."""
    label: str
    group: str | None = None
    """The slide, patient or scene that the image comes from."""


@dataclass(frozen=True)
class Unmatched:
    row: int
    path: str


@dataclass
class Labels:
    items: list[LabelledImage] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    """What was guessed, and what goes unused."""
    warnings: list[str] = field(default_factory=list)
    """Likely mistakes."""
    blank: list[LabelledImage] = field(default_factory=list)
    """The images that a table lists with an empty label."""
    problems: list[str] = field(default_factory=list)
    """Each a reason to refuse the labels, with its remedy."""
    unmatched: list[Unmatched] = field(default_factory=list)
    header: list[str] = field(default_factory=list)
    tool: str = ""
    """What they were converted from. An empty label is then no answer, even for tags."""

    def tell(self) -> None:
        for notice in self.notices:
            console.say(notice)
        for warning in self.warnings:
            console.warn(warning)


class Collector:
    def __init__(self, source: Path, keep_blank: bool, tags: bool, flag: str) -> None:
        self.labels, self.keep_blank, self.tags = Labels(), keep_blank, tags
        self._source, self.flag = source, flag
        self._first: dict[str, tuple[LabelledImage, str]] = {}

    def add(self, item: LabelledImage, place: str) -> None:
        first, first_place = self._first.setdefault(item.image.place, (item, place))
        if first is item:
            self.labels.items.append(item)
        elif not item.label:
            return
        elif not first.label:
            self.labels.items[self.labels.items.index(first)] = item
            self._first[item.image.place] = item, place
        elif first.label != item.label:
            conflict = " Its annotators are in conflict." * (BY in place)
            self.labels.problems.append(
                f"{item.image.name} has two labels in {self._source}: {first.label} in "
                f"{first_place} and {item.label} in {place}.{conflict} Keep one of them."
            )
        elif first.group != item.group:
            self.labels.problems.append(
                f"{item.image.name} has two groups in {self._source}, in {first_place} and "
                f"{place}. Keep one of them."
            )
