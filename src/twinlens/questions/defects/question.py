"""Is something wrong, and where? Taught by --good."""

from collections.abc import Sequence

import torch

from twinlens.data.datasets.sources import ImageRef
from twinlens.data.tables.labels import LabelledImage
from twinlens.model.patches.head import reading_arrays
from twinlens.model.patches.reading import PatchReader
from twinlens.questions.base import Examples
from twinlens.questions.defects.auditing import audit_finder
from twinlens.questions.defects.head import ANOMALOUS, GOOD, DefectFinder
from twinlens.questions.defects.learning import learn_normal
from twinlens.questions.defects.outcome import DefectLesson, DefectTest
from twinlens.questions.defects.reading import DefectsReading
from twinlens.questions.defects.results import DefectsResults
from twinlens.questions.defects.scoring import auroc, examine
from twinlens.questions.defects.threshold import place_threshold
from twinlens.questions.shared.splitting import splitter_of
from twinlens.runs.fit_run import FitRun
from twinlens.runs.label_store import LabelStore
from twinlens.runs.points import PointSet

_FOLDS = 4


class Defects(DefectsReading, DefectsResults):
    flag = "good"
    depths = 1 / 2, 5 / 6  # the last blocks say what a thing is, and overlook a scratch on it

    def learn(
        self,
        run: FitRun,
        points: PointSet,
        reader: PatchReader,
        examples: Sequence[LabelledImage],
        unlabelled: Sequence[ImageRef],
        typical: tuple[int, int],
    ) -> DefectLesson:
        good = sorted((i for i in examples if i.label == GOOD), key=lambda item: item.image.name)
        defective = [item.image for item in examples if item.label == ANOMALOUS]
        rows, columns = reader.layout.grid(*typical)
        folds = splitter_of(points, good).folds(_FOLDS)
        normal = learn_normal(
            reader, [i.image for i in good], folds, defective, unlabelled, rows * columns
        )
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


QUESTION = Defects()
