"""The page for defects: good or not, beside a heat map."""

from collections.abc import Sequence

from twinlens.data.datasets.sources import ImageRef
from twinlens.errors import InputError
from twinlens.model.patches.layout import Canvas
from twinlens.model.patches.reading import PatchReader
from twinlens.pages.labelling.base import PageState, Shown
from twinlens.pages.marking.pictures import Piece
from twinlens.pages.marking.state import Learnt, MarkingState
from twinlens.questions.defects.head import ANOMALOUS, GOOD, DefectFinder
from twinlens.questions.defects.question import QUESTION
from twinlens.questions.defects.scoring import heat_palette
from twinlens.runs.examples import Example
from twinlens.runs.said import Put


class DefectState(MarkingState, PageState):
    """Its answers are names, and so have a table that may be edited."""

    depths, precision = QUESTION.depths, DefectFinder.auto_precision

    def answer(self, position: int, label: str | None) -> None:
        if label is None:
            return self.skip(position)
        if label not in (GOOD, ANOMALOUS):
            raise InputError(f"An image is {GOOD} or {ANOMALOUS}, and not {label}.")
        with self.lock:
            self._say(Put("teach", self._rows(position, label)))
            return self._move_on()

    def view(self) -> Shown:
        with self.lock:
            good = sum(each.answer == GOOD for each in self.run.said.known)
        return super().view() | {"good": good}

    def _note(self, answer: str) -> str:
        return GOOD if answer == GOOD else "defective"

    def _details(self, image: ImageRef) -> Shown:
        return {"label": self._answer_of(image)}

    def _quick_head(self, examples: Sequence[Example[str]]) -> tuple[PatchReader, DefectFinder]:
        return self._work.reader, QUESTION.quick_head(self._work, examples)

    def _answer_for(self, piece: Piece, model: Learnt, canvas: Canvas) -> str:
        return piece.map(model.reader, model.head, canvas, heat_palette())
