"""Is something wrong, and where? Taught by --good."""

from collections.abc import Sequence
from pathlib import Path

import torch

from twinlens.datasets.sources import ImageRef, ImageSet
from twinlens.errors import InputError
from twinlens.patches.head import reading_arrays
from twinlens.patches.reading import PatchReader
from twinlens.questions.audited.summary import decisions_of
from twinlens.questions.base import Asking, Examples
from twinlens.questions.defects import report
from twinlens.questions.defects.auditing import audit_finder
from twinlens.questions.defects.examples import read_audited, read_known, without_copies
from twinlens.questions.defects.head import ANOMALOUS, GOOD, DefectFinder
from twinlens.questions.defects.learning import learn_normal
from twinlens.questions.defects.outcome import DefectLesson, DefectOutcome, DefectTest
from twinlens.questions.defects.scoring import auroc, examine
from twinlens.questions.defects.summary import own_summary, test_lines, verdict_text
from twinlens.questions.defects.threshold import place_threshold
from twinlens.questions.where.question import PatchQuestion
from twinlens.report.fit import Answered
from twinlens.report.overlays import Gallery
from twinlens.runs.fit_run import FitRun
from twinlens.runs.label_store import LabelStore
from twinlens.runs.points import PointSet
from twinlens.runs.summary import Summary
from twinlens.settings.values import as_paths
from twinlens.tables.labels import LabelledImage

_FEWEST_GOOD = 4


class Defects(PatchQuestion[DefectLesson, DefectTest]):
    flag = "good"
    depths = 1 / 2, 5 / 6  # the last blocks say what a thing is, and overlook a scratch on it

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

    def can_compare(self, examples: Sequence[LabelledImage]) -> bool:
        return sum(item.label == ANOMALOUS for item in examples) > 1

    def learn(
        self,
        run: FitRun,
        reader: PatchReader,
        examples: Sequence[LabelledImage],
        unlabelled: Sequence[ImageRef],
        typical: tuple[int, int],
    ) -> DefectLesson:
        good = sorted((i for i in examples if i.label == GOOD), key=lambda item: item.image.name)
        defective = [item.image for item in examples if item.label == ANOMALOUS]
        rows, columns = reader.layout.grid(*typical)
        normal = learn_normal(reader, good, defective, unlabelled, rows * columns)
        threshold = place_threshold(normal.good_scores, normal.defective_scores)
        arrays = reading_arrays(reader, reader.layout.scale(*typical)) | {
            "centres": normal.clusters.centres,
            "spreads": normal.clusters.spreads,
            "threshold": torch.tensor(threshold.value),
            "good_spread": torch.tensor(threshold.good_spread),
        }
        quality = auroc(normal.good_scores, normal.defective_scores)
        return DefectLesson(quality, DefectFinder([GOOD, ANOMALOUS], arrays), normal, threshold)

    def decided(
        self,
        lesson: DefectLesson,
        reader: PatchReader,
        examples: Examples,
        points: PointSet,
        store: LabelStore,
    ) -> DefectLesson:
        return audit_finder(lesson, reader, examples, points, store)

    def examine(
        self, reader: PatchReader, lesson: DefectLesson, test: Sequence[LabelledImage]
    ) -> DefectTest:
        return examine(reader, lesson.head, lesson.normal.examples, test)

    def galleries(self, lesson: DefectLesson) -> dict[str, Gallery]:
        return report.galleries(lesson.threshold.value)

    def findings(self, outcome: DefectOutcome) -> tuple[str, Summary]:
        own = own_summary(outcome)
        outcome.lesson.head.decisions = decisions_of(outcome.lesson.heard, own)
        return verdict_text(outcome, own), own

    def report(self, outcome: DefectOutcome, summary: Summary) -> Answered:
        return report.report_part(outcome, summary)

    def tell(self, summary: Summary) -> list[str]:
        return test_lines(summary) + super().tell(summary)

    def improvements(self, summary: Summary, run: str) -> list[str]:
        return [f"twinlens suggest {run} --out check.csv    # the images worth checking next"]

    def after_suggesting(self, run: FitRun, table: str) -> tuple[str, list[str]]:
        return f"Label them {GOOD} or {ANOMALOUS}", ["--good", table]


QUESTION = Defects()
