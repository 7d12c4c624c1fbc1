"""The page for regions: strokes become marks, and the head's map follows each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np
import torch
from PIL import Image

from twinlens.data.datasets.sources import ImageRef
from twinlens.data.marks.marks import (
    TWO_NAMES,
    UNMARKED,
    USUAL_COLOURS,
    Colour,
    Legend,
    MarkClass,
    Marks,
    classes_of,
    is_background,
    joined_legend,
    legend_of_all,
    map_colours,
)
from twinlens.model.patches.layout import Canvas
from twinlens.model.patches.reading import PatchReader
from twinlens.pages.labelling.base import Shown
from twinlens.pages.marking.named import NamedState
from twinlens.pages.marking.pictures import Piece
from twinlens.pages.marking.state import Learnt
from twinlens.questions.regions.head import RegionFinder
from twinlens.questions.regions.question import QUESTION
from twinlens.questions.regions.quick import QuickLearner
from twinlens.questions.regions.strokes import images_by_class, numbers_of, painted
from twinlens.runs.examples import Example
from twinlens.runs.said import Put


class RegionState(NamedState):
    depths, first_name = QUESTION.depths, TWO_NAMES[0]

    def start(self) -> None:
        super().start()
        # The first optimiser imports for a second or two, which no stroke should wait for.
        self._answering.submit(torch.optim.AdamW, [torch.zeros(1)])

    def show(self, position: int) -> None:
        """Until there is a head, nothing else would read the image before its first strokes."""
        super().show(position)
        if self._model is None and not (reader := self._work.reader).layout.tile:
            reads = reader.fields([self._points.images[position]], lambda tokens: tokens[..., :0])
            self._answering.submit(list, reads)

    def stroke(self, position: int, name: str | None, path: np.ndarray, width: float) -> None:
        """No name erases."""
        with self.lock:
            legend, number = self._legend(), UNMARKED
            used = {*self._counts(self.run.said.train), name}
            if name is not None:
                number = next(each.number for each in legend if each.name == self._existing(name))
            legend = tuple(each for each in legend if each.name in used or each.number == UNMARKED)
            earlier, size = (
                self._answer_of(self._points.images[position]),
                self.picture(position).size,
            )
            if (marks := painted(earlier, size, legend, number, path, width)) != earlier:
                self._say(Put("teach", self._rows(position, marks)))

    def marks(self, position: int) -> tuple[Image.Image, np.ndarray] | None:
        """With their palette."""
        with self.lock:
            if (marks := self._answer_of(self._points.images[position])) is None:
                return None
            joined, (_, table) = joined_legend([Marks(self._legend(), b""), marks])
            palette = self._palette({each.number: each.name for each in joined})
            return Image.fromarray(numbers_of(marks)), palette[table]

    def _legend(self) -> Legend:
        """That of the examples, and an entry for each name that has no marks yet."""
        legend = [*legend_of_all([each.answer for each in self.run.said.train])]
        for name in self.names:
            if name not in (each.name for each in legend):
                taken = {n for each in legend for n in (each.number, each.value)}
                numbers = {*range(UNMARKED)} - {each.number for each in legend}
                number = min(numbers - taken or numbers)
                colours = chain(USUAL_COLOURS[number:], USUAL_COLOURS)
                colour = next(c for c in colours if c not in (each.colour for each in legend))
                legend.append(MarkClass(name, number, number, colour))
        return tuple(legend)

    def _colours(self) -> dict[str, Colour]:
        classes = classes_of(self._legend())
        return dict(zip((each.name for each in classes), map_colours(classes), strict=True))

    def _palette(self, names: dict[int, str]) -> np.ndarray:
        palette, colours = np.zeros((256, 4), np.uint8), self._colours()
        for number, name in names.items():
            palette[number] = (*colours[name], 255) if name in colours else 0
        return palette

    def _counts(self, examples: Sequence[Example[Marks]]) -> Counter[str]:
        return images_by_class([each.answer for each in examples])

    def _renamed(self, answer: Marks, old: str, new: str | None) -> Marks | None:
        """A number that the legend lacks is unmarked."""
        entries = (replace(e, name=new or "") if e.name == old else e for e in answer.legend)
        marks = replace(answer, legend=tuple(each for each in entries if each.name))
        return marks if images_by_class([marks]).total() else None

    def _note(self, answer: Marks) -> str:
        return "marked"

    def _details(self, image: ImageRef) -> Shown:
        return {"marks": str(hash(self._answer_of(image)))}

    @cached_property
    def _learner(self) -> QuickLearner:
        layout = self._work.reader.layout
        return QuickLearner(self._work, lambda image: self._canvas(image, layout))

    def _quick_head(self, examples: Sequence[Example[Marks]]) -> tuple[PatchReader, RegionFinder]:
        return self._work.reader, self._learner.head(examples)

    def _answer_for(self, piece: Piece, model: Learnt, canvas: Canvas) -> str:
        with self.lock:
            names = dict(zip(model.head.numbers.tolist(), model.head.classes, strict=True))
            palette = self._palette(names)
        faint = [number for number, name in names.items() if is_background(name)]
        palette[faint, 3] //= 3  # it would tint most of the image
        return piece.map(model.reader, model.head, canvas, palette)
