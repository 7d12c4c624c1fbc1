"""What the values and colours of a set of masks mean. That is decided for them all, and said."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from twinlens.core.system.console import listed_briefly
from twinlens.data.marks.marks import (
    ANY_OTHER,
    LEFT_OUT,
    NO_MARK,
    NO_VALUE,
    TRANSPARENT,
    TWO_NAMES,
    UNMARKED,
    Colour,
    Legend,
    MarkClass,
    classes_of,
    hex_colour,
    is_background,
)
from twinlens.data.marks.rasters import AS_PNG, BLACK, CLEAR, MOST_UNNAMED, Mask, Shade
from twinlens.errors import InputError

_MIDDLE_GREY = 127  # beside it, 255 is white and not the usual sign for no mark
_VISIBLY_APART = 8  # grey levels that were chosen to be seen, and are no class numbers


@dataclass
class Meaning:
    """Each decision becomes an entry of the legend, so that later masks are read alike."""

    legend: Legend
    is_settled: bool  # it is the run's
    is_open: bool  # the classes have no names, so any value or colour may be another
    has_indexes: bool = True  # palettes that disagree have only their colours
    greys_are_colours: bool = False  # in the masks that have no other colours
    notices: list[str] = field(default_factory=list)

    @property
    def by_value(self) -> dict[Any, int]:
        return {each.value: each.number for each in reversed(self.legend)}

    @property
    def by_colour(self) -> dict[Any, int]:
        return {each.colour: each.number for each in reversed(self.legend) if each.colour}

    @property
    def has_one_name(self) -> bool:
        """As a list has that names only what lies on the background."""
        return len(classes_of(self.legend)) == 1 and not self.is_open and not self.is_settled

    def learn(self, masks: Sequence[Mask]) -> None:
        self._learn_transparency(masks)
        if ANY_OTHER not in self.by_value:
            palettes = _shades(mask for mask in masks if mask.has_palette)
            disagree = len({s.value for s in palettes}) < len(palettes) and not self.is_settled
            plain = {each.colour for each in _shades(masks) if each.value is None}
            if not self.by_colour and (disagree or not plain <= {s.colour for s in palettes}):
                self.has_indexes, valued = False, []
            else:
                self._settle_greys(masks)
                valued = [*filter(self.has_values, masks)]
                self._learn_values(valued)
                self._learn_palette(_shades(mask for mask in valued if mask.has_palette))
            by_colour = [m for m in masks if not self.has_indexes or m.is_coloured]
            self._learn_colours([mask for mask in by_colour if mask not in valued])
        self._settle_greys(masks)

    def has_values(self, mask: Mask) -> bool:
        """Whether it is read by values or by colours. An editor may have reordered its palette."""
        if not mask.is_coloured:
            return not self.greys_are_colours
        by_value, by_colour, shades = self.by_value, self.by_colour, mask.painted
        if not (mask.has_palette and self.has_indexes) or by_value.keys() == {NO_VALUE}:
            return False
        if len(colours := {each.colour for each in shades}) < len(shades):
            return True  # the colours say nothing
        known = (each for each in shades if each.colour in by_colour and not each.is_grey)
        return not colours <= by_colour.keys() and all(
            by_value.get(each.value) == by_colour[each.colour] for each in known
        )

    def two_classes(self) -> Legend | None:
        """The background and the other. A single name is the other's."""
        classes = classes_of(self.legend)
        if self.by_value.get(0) == UNMARKED or len(classes) > 2:
            return None
        if len(classes) == 2:
            return classes[::-1] if is_background(classes[1].name) else classes
        name = classes[0].name if classes else TWO_NAMES[1]
        two = MarkClass(TWO_NAMES[0], 0, 0), MarkClass(name, 1, 1)
        return None if is_background(name) else two

    def take_as_objects(self, two: Legend) -> None:
        back, front = replace(two[0], value=0), replace(two[1], value=ANY_OTHER)
        self._relist([back, front, replace(back, value=TRANSPARENT, colour=BLACK)])
        self.notices.append(f"The masks number their objects, which all count as {front.name}.")

    def _settle_greys(self, masks: Sequence[Mask]) -> None:
        """An all-black mask among coloured ones shows the class whose colour is black."""
        greys = _shades(mask for mask in masks if not mask.is_coloured)
        self.greys_are_colours = {each.colour for each in greys} <= self.by_colour.keys() and (
            any(mask.is_coloured for mask in masks)
            or not {each.value for each in greys} <= self.by_value.keys()
        )

    def _learn_transparency(self, masks: Sequence[Mask]) -> None:
        """It is unmarked, unless the background would then be marked nowhere."""
        if TRANSPARENT in self.by_value or not any(CLEAR in mask.shades for mask in masks):
            return
        shades, two, clear = _shades(masks), self.two_classes(), LEFT_OUT
        marked = {self.by_colour.get(s.colour, self.by_value.get(s.value)) for s in shades}
        is_whole = all(each.number != UNMARKED for each in self.legend)
        if is_whole and two and len(shades) == 1:  # one colour on an empty layer
            if two[0].number not in marked or not (self.is_settled or two[0].colour):
                (shade,), clear = shades, two[0]
                front = replace(two[1], value=shade.value or two[1].value, colour=shade.colour)
                self._relist([clear, front])
        elif is_whole and not self.is_settled:
            unused = (c for c in self.legend if is_background(c.name) and c.number not in marked)
            clear = next(unused, clear)
        self.legend += (replace(clear, value=TRANSPARENT, colour=None),)
        self.notices.append(f"What is transparent or has no data is taken as {clear.name}.")

    def _learn_values(self, masks: Sequence[Mask]) -> None:
        every = {each.value or 0 for each in _shades(masks)}
        if every <= self.by_value.keys() and not self.has_one_name:
            return
        values, plain, two = sorted(every), sorted(every - {UNMARKED}), self.two_classes()
        classes = classes_of(self.legend)
        lines = [c for c in self.legend if c in classes or (c.number == UNMARKED > c.value >= 0)]
        is_binary = every - {0} == {UNMARKED} and UNMARKED not in self.by_value
        if two and (is_binary or (self.has_one_name and len(values) == 2 and 0 in every)):
            self._relist([replace(two[0], value=0), replace(two[1], value=(top := values[-1]))])
            self.notices.append(
                f"The masks hold only 0 and {top}, so {top} is a class: {two[1].name}."
            )
        elif (  # a list of names alone, and as many greys that were chosen to be seen
            sorted(each.value for each in lines) == list(range(len(lines)))
            and 1 < len(lines) in (len(plain), len(values))
            and values[0] == 0
            and min(b - a for a, b in pairwise(values[: len(lines)])) >= _VISIBLY_APART
        ):
            self._relist(new := [replace(each, value=values[each.value]) for each in lines])
            told = listed_briefly([f"{each.value} is {each.name}" for each in new])
            self.notices.append(f"The masks' values are matched to the classes in order: {told}.")
        elif self.is_open:
            if not self.legend and {0, UNMARKED} <= every and plain[-1] >= _MIDDLE_GREY:
                raise InputError(
                    f"The masks hold {listed_briefly([*map(str, values)])}. If those greys are "
                    f"classes, name them in --classes. If they are smoothed edges: {AS_PNG}"
                )
            self._add([MarkClass(str(v), v, v) for v in plain if v not in self.by_value], masks)
        if UNMARKED in every and UNMARKED not in self.by_value:
            self._leave_out_white(masks, max(plain, default=0))

    def _leave_out_white(self, masks: Sequence[Mask], highest: int) -> None:
        """Unless some masks may mean by 255 what the others mean by 1."""
        held = {mask.name: {each.value for each in mask.painted} for mask in masks}
        white = [name for name, own in held.items() if UNMARKED in own and len(own) > 1]
        if white and highest and all(held[name] == {0, UNMARKED} for name in white):
            raise InputError(
                f"The mask {white[0]} holds only 0 and 255, and others hold {highest} and no 255. "
                f"Number the lines of --classes, and add one for it: 255 {NO_MARK}, or 255 and "
                "its class's name."
            )
        self.legend += (LEFT_OUT,)
        self.notices.append(
            "255 is taken as unmarked. To make it a class, number the lines of --classes, as in: "
            "255 NAME"
        )

    def _learn_palette(self, shades: set[Shade]) -> None:
        """Maps will have these colours, and an editor may keep nothing else of them."""
        own = {each.value: each.colour for each in shades if each.colour not in self.by_colour}
        if len({each.colour for each in shades}) == len(shades):
            self.legend = tuple(
                replace(each, colour=each.colour or own.get(each.value)) for each in self.legend
            )

    def _learn_colours(self, masks: Sequence[Mask]) -> None:
        found = {s.colour or BLACK for s in _shades(masks) if not (s.is_clear and self.legend)}
        if not (colours := sorted(found - self.by_colour.keys())):
            return
        voc, two = {_voc_colour(number): number for number in range(256)}, self.two_classes()
        if self.is_open:
            if (void := _voc_colour(UNMARKED)) in colours and found <= voc.keys():
                self.legend += (replace(LEFT_OUT, colour=colours.pop(colours.index(void))),)
            self._add([MarkClass(hex_colour(c), 0, NO_VALUE, c) for c in colours], masks)
            self.notices.append(
                "Each colour is a class. Name them in --classes, with lines such as: "
                f"water {self.legend[-1].name}"
            )
            return
        if not self.by_colour and {voc.get(c) for c in colours} <= {UNMARKED, *self.by_value}:
            own = {number: colour for colour, number in voc.items()}
            self.legend = tuple(replace(c, colour=own.get(c.value)) for c in self.legend)
            self.notices.append("The masks' colours are read as PASCAL VOC's.")
        elif not self.by_colour and two and len(colours) == 2 and colours[0] == BLACK:
            self._relist([replace(c, colour=rgb) for c, rgb in zip(two, colours, strict=True)])
            self.notices.append(f"Black is taken as {two[0].name}.")
        if (void := _voc_colour(UNMARKED)) in found - self.by_colour.keys():
            self.legend += (replace(LEFT_OUT, colour=void),)

    def _relist(self, entries: Sequence[MarkClass]) -> None:
        """The run's earlier entries still hold. Those of a list only gave the names."""
        kept = [c for c in self.legend if self.is_settled or c.number == UNMARKED or c.value < 0]
        self.legend = (*kept, *entries) if self.is_settled else (*entries, *kept)

    def _add(self, new: Sequence[MarkClass], masks: Sequence[Mask]) -> None:
        """Each keeps its number if that is free."""
        if len(new) > MOST_UNNAMED:
            raise InputError(
                f"The masks have {len(new):,} different values, as in "
                f"{max(masks, key=lambda mask: len(mask.shades)).name}. {AS_PNG} If these are "
                "classes, name them in --classes. If they number objects, give it one name."
            )
        for each in new:
            free = set(range(UNMARKED)) - {other.number for other in self.legend}
            number = each.number if each.number in free else min(free, default=UNMARKED)
            self.legend += (replace(each, number=number),)


def _shades(masks: Iterable[Mask]) -> set[Shade]:
    return {shade for mask in masks for shade in mask.painted}


def _voc_colour(number: int) -> Colour:
    """The number's bits are dealt out to red, green and blue, from their highest bit down."""
    red, green, blue = (
        sum((number >> 3 * turn + band & 1) << 7 - turn for turn in range(3)) for band in range(3)
    )
    return red, green, blue
