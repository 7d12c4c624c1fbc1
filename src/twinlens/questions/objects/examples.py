"""--points: every object of a few images, in whatever form they were marked."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system.console import counted
from twinlens.data.marks.objects import Objects, Spot
from twinlens.questions.base import ExampleSource
from twinlens.questions.objects.tables import from_table, write_points
from twinlens.runs.examples import AnswerFormat, Example


class ObjectFormat(AnswerFormat[Objects]):
    def stored(self, answer: Objects) -> JsonValue:
        spots: Any = [[*each[:3], *(each.sides or ())] for each in answer.spots]
        within: Any = None if answer.within is None else [*map(list, answer.within)]
        return {"spots": spots, "within": within, "png": base64.b64encode(answer.png).decode()}

    def loaded(self, stored: Any) -> Objects:
        spots = (Spot(kind, x, y, tuple(sides) or None) for kind, x, y, *sides in stored["spots"])
        within = None if stored["within"] is None else tuple(map(tuple, stored["within"]))
        return Objects(tuple(spots), within, base64.b64decode(stored["png"], validate=True))

    def text(self, answer: Objects) -> str:
        return counted(len(answer.spots), "object")

    def export_name(self, stem: str) -> str:
        return "points.csv"

    def export(self, path: Path, examples: Sequence[Example[Objects]]) -> str | None:
        return write_points(path, examples)


def own_files(sources: Sequence[Path], reading: ReadingSettings) -> set[str]:
    return set()


def read_objects(source: ExampleSource[Objects]) -> list[Example[Objects | None]]:
    return [*from_table(source.path, source.images, source.settings, source.flag)]
