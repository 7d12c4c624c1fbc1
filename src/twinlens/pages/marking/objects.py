"""The page for objects: clicks are a draft until they are confirmed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from twinlens.core.system.console import counted
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.marks.marks import USUAL_COLOURS, Colour
from twinlens.data.marks.objects import SOME_OBJECT, UNKNOWN, UNNAMED, Box, Objects, Spot, packed
from twinlens.errors import InputError
from twinlens.model.patches.layout import Canvas
from twinlens.model.patches.reading import PatchReader
from twinlens.pages.labelling.base import Shown
from twinlens.pages.marking.named import NamedState
from twinlens.pages.marking.pictures import Piece
from twinlens.pages.marking.state import Learnt
from twinlens.questions.base import Examples
from twinlens.questions.objects.head import ObjectFinder
from twinlens.questions.objects.question import QUESTION
from twinlens.runs.examples import Example
from twinlens.runs.said import Draft, Put

_USUAL_RADIUS = 12.0  # px, until a head knows better
_UNKNOWN_RADII = 2  # around an added point, since its object may be a large one
_COLOURS = [*USUAL_COLOURS[1:], USUAL_COLOURS[0]]  # the first is hard to see on a dark ground


class ObjectState(NamedState):
    depths, first_name = (1.0,), UNNAMED  # its heads bring their own depths
    precision = ObjectFinder.auto_precision

    def mark(
        self, position: int, spots: Sequence[Spot], within: Sequence[Box], confirm: bool
    ) -> None:
        """All that the page shows for the image. Without boxes, that is every object in it."""
        with self.lock:
            width, height = self.picture(position).size
            for name in {spot.kind for spot in spots}:
                self._existing(name)
            new = Objects(tuple(spots), tuple(within) or None)
            earlier = self._answer_of(image := self._points.images[position])
            known = {(spot.x, spot.y) for spot in (earlier.spots if earlier else ())}
            for _, x, y, _ in spots:
                if not (0 <= x <= width and 0 <= y <= height) and (x, y) not in known:
                    raise InputError(f"The point at {x:g}, {y:g} lies outside {image.name}.")
            if not confirm:
                return self._say(Draft("teach", self._rows(position, new)))
            answer = self._edited(earlier, new) if earlier else new
            rows = self._rows(position, answer), self._rows(position, None)
            self._say(Put("teach", rows[0]), Draft("teach", rows[1]))
            return self._move_on()

    @property
    def _radius(self) -> float:
        return float(self._model.head.radius) if self._model else _USUAL_RADIUS

    def _edited(self, earlier: Objects, new: Objects) -> Objects:
        """A spot that stays where it was keeps its sides and its outline."""
        places = {(spot.x, spot.y): at for at, spot in enumerate(earlier.spots)}
        were = [places.pop((spot.x, spot.y), None) for spot in new.spots]
        spots = tuple(
            spot if at is None else spot._replace(sides=earlier.spots[at].sides)
            for spot, at in zip(new.spots, were, strict=True)
        )
        if (outlines := earlier.outlines()) is None:
            return replace(new, spots=spots)
        table = np.zeros(UNKNOWN + 1, np.uint16)
        table[[SOME_OBJECT, UNKNOWN]] = SOME_OBJECT, UNKNOWN
        draw = ImageDraw.Draw(added := Image.new("1", outlines.shape[::-1]))
        for number, (spot, at) in enumerate(zip(spots, were, strict=True), 1):
            if at is None:
                draw.circle((spot.x, spot.y), _UNKNOWN_RADII * self._radius, 1)
            else:
                table[at + 1] = number
        outlines = table[outlines]
        outlines[np.asarray(added) & (outlines == 0)] = UNKNOWN
        return replace(new, spots=spots, png=packed(outlines))

    def _colours(self) -> dict[str, Colour]:
        return {name: _COLOURS[at % len(_COLOURS)] for at, name in enumerate(self.names)}

    def _counts(self, examples: Sequence[Example[Objects]]) -> Counter[str]:
        return Counter(spot.kind for each in examples for spot in each.answer.spots)

    def _renamed(self, answer: Objects, old: str, new: str | None) -> Objects:
        spots = (e._replace(kind=new or "") if e.kind == old else e for e in answer.spots)
        return self._edited(answer, Objects(tuple(e for e in spots if e.kind), answer.within))

    def _note(self, answer: Objects) -> str:
        return counted(len(answer.spots), "object")

    def _details(self, image: ImageRef) -> Shown:
        draft = self.run.said.drafts.get(image.key)
        own = draft.answer if draft else self._answer_of(image)
        marks = own and {"spots": [spot[:3] for spot in own.spots], "boxes": own.within or []}
        return {"marks": marks, "radius": self._radius}

    def _quick_head(self, examples: Sequence[Example[Objects]]) -> tuple[PatchReader, ObjectFinder]:
        given = Examples(self._asked, examples)
        return QUESTION.quick_head(self.run, self._points, given, self.reading)

    def _answer_for(self, piece: Piece, model: Learnt, canvas: Canvas) -> list[Any]:
        found = model.head.objects_in(*piece.read(model.reader, model.head, canvas))
        (x, y, _, _), (left, top, right, bottom) = piece.seen, piece.box
        spots = ((e.label, round(x + float(e.x), 1), round(y + float(e.y), 1)) for e in found)
        return [each for each in spots if left <= each[1] < right and top <= each[2] < bottom]
