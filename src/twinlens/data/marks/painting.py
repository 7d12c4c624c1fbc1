"""From shapes to marks: which shape a pixel shows, and what lies outside them all."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from twinlens.data.marks.drawings import Drawing, Figure, explained_faults
from twinlens.data.marks.marks import (
    CLEAR_LEFT_OUT,
    LEFT_OUT,
    NO_MARK,
    TWO_NAMES,
    UNMARKED,
    Legend,
    MarkClass,
    Marks,
    is_background,
)
from twinlens.data.marks.shapes import Patch, Size, Stroke
from twinlens.errors import InputError

_BACKGROUND = TWO_NAMES[0]
_IGNORED = NO_MARK, "__ignore__"
_NEARLY_ALL = 0.9


def stacked(figures: Sequence[Figure], size: Size) -> np.ndarray:
    """(height, width): the figure that each pixel shows, counted from 1, or 0.

    A later figure covers an earlier one. But nobody draws a nucleus to have it hidden by the cell
    that they draw next: a figure stays above the larger ones of a class in its layer that cover
    nearly all of it. From the top down, each meets only those that still show where it lies.
    """
    shown = np.zeros(size[::-1], np.min_scalar_type(len(figures)))
    areas, packed = np.zeros(len(figures) + 1), dict[int, Patch]()
    for at in sorted(range(len(figures)), key=lambda at: figures[at].layer)[::-1]:
        patch = figures[at].shape.patch(size)
        window, area = shown[patch.window], np.count_nonzero(patch.inside)
        takes, by_class = window == 0, defaultdict[str, list[int]](list)
        above = window[patch.inside & ~takes]
        above = np.unique(above if len(above) >= _NEARLY_ALL * area else above[:0])
        for other in above[area < _NEARLY_ALL * areas[above]].tolist():
            if figures[other - 1].layer == figures[at].layer:
                by_class[figures[other - 1].name].append(other)
        for others in by_class.values():
            if _overlap(patch, [packed[other] for other in others]) >= _NEARLY_ALL * area:
                takes |= np.isin(window, others)
        if (takes := takes & patch.inside).any():
            window[takes], areas[at + 1] = at + 1, area
            packed[at + 1] = patch._replace(inside=np.packbits(patch.inside, axis=1))
    return shown


def _overlap(patch: Patch, others: Sequence[Patch]) -> int:
    """How many of its pixels lie in any of the others, which have eight pixels in a byte."""
    covered = np.zeros_like(patch.inside)
    for left, top, bits in others:
        down, across = top - patch.top, left - patch.left
        part = covered[max(down, 0) :, max(across, 0) :]
        first, skipped = divmod(max(-across, 0), 8)
        bits = bits[max(-down, 0) :, first:][: part.shape[0], : part.shape[1] // 8 + 2]
        inside = np.unpackbits(bits, axis=1).view(bool)[:, skipped : skipped + part.shape[1]]
        part[: inside.shape[0], : inside.shape[1]] |= inside
    return int(np.count_nonzero(covered & patch.inside))


def _only_cuts(drawing: Drawing, size: Size) -> bool:
    """Whether each shape of the background takes something from others, as a hole does."""
    figures = drawing.figures or []
    is_hole = np.array([False, *(not _is_foreground(each.name) for each in figures)])
    if not is_hole.any():
        return True
    with explained_faults(drawing.file):
        shown = stacked(figures, size)
        is_drawn = stacked([each for each in figures if _is_foreground(each.name)], size) > 0
    own = is_hole[shown]
    cut, seen = (np.bincount(shown[at], minlength=len(is_hole)) for at in (own & is_drawn, own))
    return bool((cut >= (1 - _NEARLY_ALL) * seen).all())


@dataclass(frozen=True)
class Painter:
    legend: Legend
    outside: MarkClass | None

    @classmethod
    def of(
        cls,
        sized: Sequence[tuple[Drawing, Size]],
        order: Sequence[str],
        given: Legend | None,
        is_open: bool,
        is_partial: bool = False,
    ) -> "Painter":
        """If it `is_open`, classes that `given` lacks are added to it. If the marks are known
        to be partial, the outside is unmarked."""
        shapes = [(f.name, f.shape, d.file) for d, _ in sized for f in d.figures or ()]
        drawn = {name: file for name, _, file in shapes if name not in _IGNORED}
        # Someone who marks the background, or only draws lines, has left the rest out.
        is_sparse = all(isinstance(shape, Stroke) for _, shape, _ in shapes)
        given = given and tuple(each for each in given if each != LEFT_OUT)
        legend = list(given or ())
        if given is None:
            names = [name for name in order if name in drawn]
            names = sorted(dict.fromkeys([*names, *sorted(drawn)]), key=_is_foreground)
            if not names or (not is_sparse and all(map(_is_foreground, names))):
                names.insert(0, _BACKGROUND)
        else:
            names = sorted(drawn.keys() - {each.name for each in given})
            if names and not is_open:
                raise InputError(
                    f"{drawn[names[0]]} marks {names[0]}, which --classes does not list. "
                    "Add it there, or leave --classes out."
                )
            if len(drawn) == 1 and [each.name for each in given] == list(drawn):
                names.append(_BACKGROUND)
        spellings = {each.name.casefold(): each.name for each in legend}
        for name in names:
            if (other := spellings.setdefault(name.casefold(), name)) != name:
                raise InputError(
                    f"{drawn.get(name) or drawn[other]} has the class {name} beside {other}. Spell "
                    "them alike, or list both in --classes."
                )
        free = [n for n in range(UNMARKED) if n not in {each.value for each in legend}]
        if len(names) > len(free):
            raise InputError(f"{shapes[0][2]} has over {UNMARKED} classes. Merge some of them.")
        legend += map(MarkClass, names, free, free)
        first = min(legend, key=lambda each: each.number != UNMARKED and _is_foreground(each.name))
        is_marked = first.name in drawn and (
            _is_foreground(first.name) or not all(_only_cuts(*each) for each in sized)
        )
        if is_partial or is_sparse or is_marked or first.number == UNMARKED:
            return cls((*legend, CLEAR_LEFT_OUT), None)
        return cls(tuple(legend), first)

    @property
    def notice(self) -> str:
        if self.outside is None:
            return "What lies outside the shapes is taken as unmarked."
        return (
            f"What lies outside the shapes is taken as {self.outside.name}. If the images are only "
            f"partly marked, mark some {self.outside.name} too, or give --classes with {NO_MARK} "
            "as its first line."
        )

    def paint(self, drawings: Sequence[Drawing], size: Size) -> Marks:
        """Where several people's drawings of one image differ, it is unmarked."""
        number_of, agreed = {each.name: each.number for each in self.legend}, None
        for drawing in drawings:
            figures = drawing.figures or []
            table = [self.outside.number if self.outside else UNMARKED]
            table += [number_of.get(each.name, UNMARKED) for each in figures]
            with explained_faults(drawing.file):
                numbers = np.array(table, np.uint8)[stacked(figures, size)]
            if agreed is not None:
                numbers[numbers != agreed] = UNMARKED
            agreed = numbers
        return Marks.of(self.legend, numbers)


def _is_foreground(name: str) -> bool:
    return not is_background(name)
