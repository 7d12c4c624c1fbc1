"""From an export's shapes to marks, and what lies outside the shapes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from twinlens.data.marks.class_list import NO_MARK
from twinlens.data.marks.exports import Drawing, Export, explained_faults
from twinlens.data.marks.marks import UNMARKED, Legend, MarkClass, Marks
from twinlens.data.marks.masks import LEFT_OUT
from twinlens.data.marks.shapes import Stroke
from twinlens.errors import InputError

_BACKGROUND = "background"
_IGNORED = NO_MARK, "__ignore__"


@dataclass(frozen=True)
class Painter:
    legend: Legend
    outside: MarkClass | None

    @classmethod
    def of(cls, exports: Sequence[Export], given: Legend | None, is_open: bool) -> "Painter":
        """If it `is_open`, classes that `given` lacks are added to it."""
        shapes = [(n, s, d.file) for e in exports for d in e.drawings for n, s in d.shapes]
        drawn = {name: file for name, _, file in shapes if name not in _IGNORED}
        # Someone who marks the background, or only draws lines, has left the rest out.
        is_sparse = all(isinstance(shape, Stroke) for _, shape, _ in shapes)
        given = given and tuple(each for each in given if each != LEFT_OUT)
        legend = list(given or ())
        if given is None:
            names = [name for each in exports for name in each.classes if name in drawn]
            names = sorted(dict.fromkeys([*names, *sorted(drawn)]), key=_is_foreground)
            names[:0] = [] if is_sparse or not all(map(_is_foreground, names)) else [_BACKGROUND]
        else:
            names = sorted(drawn.keys() - {each.name for each in given})
            if names and not is_open:
                raise InputError(
                    f"{drawn[names[0]]} marks {names[0]}, which --classes does not list. "
                    "Add it there, or leave --classes out."
                )
            names += [_BACKGROUND] * (
                [each.name for each in given] == list(drawn) and len(drawn) == 1
            )
        free = [n for n in range(UNMARKED) if n not in {each.value for each in legend}]
        if len(names) > len(free):
            raise InputError(f"{shapes[0][2]} has over {UNMARKED} classes. Merge some of them.")
        legend += map(MarkClass, names, free, free)
        first = min(legend, key=lambda each: each.number != UNMARKED and _is_foreground(each.name))
        is_left_out = is_sparse or first.name in drawn or first.number == UNMARKED
        return cls(tuple(legend), None if is_left_out else first)

    @property
    def notice(self) -> str:
        if self.outside is None:
            return "What lies outside the shapes is taken as unmarked."
        return (
            f"What lies outside the shapes is taken as {self.outside.name}. If the images are only "
            f"partly marked, mark some {self.outside.name} too, or give --classes with {NO_MARK} "
            "as its first line."
        )

    def paint(self, drawing: Drawing, size: tuple[int, int]) -> Marks:
        numbers = np.full(size[::-1], self.outside.number if self.outside else UNMARKED, np.uint8)
        number_of = {each.name: each.number for each in self.legend}
        with explained_faults(drawing.file):
            for name, shape in drawing.shapes:
                shape.draw(numbers, number_of.get(name, UNMARKED))
        return Marks.of(self.legend, numbers)


def _is_foreground(name: str) -> bool:
    return name.strip("_").casefold() != _BACKGROUND
