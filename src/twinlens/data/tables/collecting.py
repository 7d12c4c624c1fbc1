"""Labelled images, as they are collected from the rows of a table or from folders."""

from dataclasses import dataclass, field
from pathlib import Path

from twinlens.core.system import console
from twinlens.data.datasets.sources import ImageRef

WHAT_LABELS_IS = "Give a table with path and label columns, or a folder of class folders."


@dataclass(frozen=True)
class LabelledImage:
    """A table's row, with its label as text."""

    image: ImageRef
    """The set's own reference if the image lies in it; else one named from the set's root."""
    label: str
    group: str | None = None
    """The slide, patient or scene that the image comes from."""
    is_guess: bool = False
    confidence: float | None = None  # beside a guess in a table of predictions


@dataclass(frozen=True)
class Unmatched:
    row: int
    path: str


@dataclass
class Labels:
    source: Path
    items: list[LabelledImage] = field(default_factory=list)
    by_row: dict[int, LabelledImage] = field(default_factory=dict)
    """Also the rows that repeat an image."""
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
    """What they were converted from."""
    garbled: str = ""
    """The warning, if a code page had to be guessed. It may explain a problem."""
    _first: dict[str, tuple[LabelledImage, str]] = field(default_factory=dict, repr=False)

    def add(self, item: LabelledImage, place: str, annotator: str = "") -> None:
        """An image counts once. A label replaces an empty one, and a second label is a problem."""
        place += f" by annotator {annotator}" if annotator else ""
        first, first_place = self._first.setdefault(item.image.place, (item, place))
        if first is item:
            self.items.append(item)
        elif item.label and not first.label:
            self.items[self.items.index(first)] = item
            self._first[item.image.place] = item, place
        elif item.label and first.label != item.label:
            conflict = " Its annotators are in conflict." if annotator else ""
            self.problems.append(
                f"{item.image.name} has two labels in {self.source}: {first.label} in "
                f"{first_place} and {item.label} in {place}.{conflict} Keep one of them."
            )
        elif item.label and first.group != item.group:
            self.problems.append(
                f"{item.image.name} has two groups in {self.source}, in {first_place} and "
                f"{place}. Keep one of them."
            )

    def tell(self) -> None:
        for notice in self.notices:
            console.say(notice)
        for warning in self.warnings:
            console.warn(warning)
