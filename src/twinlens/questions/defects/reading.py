"""Reading the examples of defects."""

from collections.abc import Sequence
from pathlib import Path

from twinlens.core.settings.values import as_paths
from twinlens.data.datasets.sources import ImageSet
from twinlens.data.tables.labels import LabelledImage
from twinlens.errors import InputError
from twinlens.questions.base import Asking
from twinlens.questions.defects.examples import read_audited, read_known, without_copies
from twinlens.questions.defects.head import ANOMALOUS, GOOD
from twinlens.questions.defects.outcome import DefectLesson, DefectTest
from twinlens.questions.shared.patches.question import PatchQuestion
from twinlens.runs.fit_run import FitRun


class DefectsReading(PatchQuestion[DefectLesson, DefectTest]):
    def read_examples(
        self, source: Path, images: ImageSet, settings: Asking, flag: str
    ) -> list[LabelledImage]:
        items = read_known(as_paths(settings.good or source), images, settings, flag)
        if settings.defective is not None:
            items += read_known(as_paths(settings.defective), images, settings, "--defective")
        known = without_copies([item for item in items if item.label])
        return known + [item for item in items if not item.label]

    def read_test(
        self, source: Path, images: ImageSet, settings: Asking, train: Sequence[LabelledImage]
    ) -> list[LabelledImage]:
        return [item for item in read_known([source], images, settings, "--test") if item.label]

    def read_audit(
        self, source: Path, run: FitRun, settings: Asking, known: Sequence[LabelledImage]
    ) -> list[LabelledImage]:
        return read_audited(source, run.images, settings)

    def names(self, examples: Sequence[LabelledImage]) -> list[str]:
        return [GOOD, ANOMALOUS]

    def require_enough(self, examples: Sequence[LabelledImage], source: object) -> None:
        if (count := sum(item.label == GOOD for item in examples)) < _FEWEST_GOOD:
            raise InputError(
                f"{source} has {count} readable good images, and placing a threshold takes at "
                f"least {_FEWEST_GOOD}. Give more; 20 or more make it far surer."
            )

    def after_suggesting(self, run: FitRun, table: str) -> tuple[str, list[str]]:
        return f"Label them {GOOD} or {ANOMALOUS}", ["--good", table]


_FEWEST_GOOD = 4
