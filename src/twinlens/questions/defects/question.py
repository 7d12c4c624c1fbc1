"""Is something wrong, and where? Taught by --good."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from twinlens.core.settings.values import as_paths
from twinlens.data.datasets.sources import ImageRef
from twinlens.errors import InputError
from twinlens.model.decisions.audit import Audit
from twinlens.model.decisions.promises import Decisions
from twinlens.model.patches.gallery import Gallery
from twinlens.model.patches.head import reading_arrays
from twinlens.model.patches.reading import PatchReader, Read
from twinlens.model.spaces.features import sample_positions
from twinlens.questions.base import Auditable, Examples, ExampleSource
from twinlens.questions.defects.examples import read_audited, read_known
from twinlens.questions.defects.head import ANOMALOUS, GOOD, DefectFinder, image_scores
from twinlens.questions.defects.learning import Normal, learn_normal, scores_by
from twinlens.questions.defects.outcome import DefectLesson, DefectOutcome, DefectTest
from twinlens.questions.defects.results import galleries_for, results_of
from twinlens.questions.defects.scoring import auroc, examine
from twinlens.questions.defects.threshold import place_threshold
from twinlens.questions.results import Results
from twinlens.questions.shared.audits.auditing import Audited, audit
from twinlens.questions.shared.patches.question import PatchQuestion
from twinlens.questions.shared.splitting import splitter_of
from twinlens.runs.examples import CLASS_NAMES, Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet

_FEWEST_GOOD = 4

_FOLDS = 4

_COMPARED_WITH = 300  # unlabelled images, for an audit that twinlens did not draw


class Defects(PatchQuestion[str, DefectLesson, DefectTest], Auditable):
    depths = 1 / 2, 5 / 6  # the last blocks say what a thing is, and overlook a scratch on it
    answers = CLASS_NAMES

    def read(self, source: ExampleSource[str]) -> Sequence[Example[str | None]]:
        images, settings = source.images, source.settings
        if source.flag == "--audit":
            return self.answers.examples(read_audited(source.path, images, settings))
        rows = read_known(source.paths, images, settings, source.flag)
        if settings.defective is not None and source.flag != "--test":
            rows += read_known(as_paths(settings.defective), images, settings, "--defective")
        return self.answers.examples(rows)

    def names(self, examples: Sequence[Example[str]]) -> list[str]:
        return [GOOD, ANOMALOUS]

    def require_enough(self, examples: Sequence[Example[str]], source: str) -> None:
        if (count := sum(each.answer == GOOD for each in examples)) < _FEWEST_GOOD:
            raise InputError(
                f"{source} has {count} readable good images, and placing a threshold takes at "
                f"least {_FEWEST_GOOD}. Give more; 20 or more make it far surer."
            )

    def next_step(self, table: str) -> tuple[str, str]:
        return f"Label them {GOOD} or {ANOMALOUS}", table

    def learn(
        self,
        run: FitRun,
        points: PointSet,
        reader: PatchReader,
        examples: Sequence[Example[str]],
        unlabelled: Sequence[ImageRef],
        typical: tuple[int, int],
    ) -> DefectLesson:
        good = sorted((i for i in examples if i.answer == GOOD), key=lambda item: item.image.name)
        defective = [item.image for item in examples if item.answer == ANOMALOUS]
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
        examples: Examples[str],
        points: PointSet,
    ) -> DefectLesson:
        """The audit places the threshold and the review. It does not teach what is normal."""
        head, normal = lesson.head, lesson.normal

        def answer(sample: Audited) -> tuple[Audit, np.ndarray]:
            rows = sample.others
            compared = rows[sample_positions(len(rows), 0 if sample.is_drawn else _COMPARED_WITH)]
            reads = reader.fields([points.images[row] for row in compared], head)
            others = [float(image_scores(each.field)) for each in reads if isinstance(each, Read)]
            own = _sides(head, _untaught_scores(normal, reader, points, sample))
            return Audit.untaught(sample.truth, sample.answered, own), _sides(
                head, np.array(others)
            )

        audited = audit(head, examples, points, answer)
        head.decisions, threshold = Decisions(audited.ruling.rule), lesson.threshold
        if head.is_moved:
            threshold = place_threshold(
                normal.good_scores, normal.defective_scores, head.alarm_above
            )
        return replace(lesson, threshold=threshold, audit=audited)

    def examine(
        self, reader: PatchReader, lesson: DefectLesson, test: Sequence[Example[str]]
    ) -> DefectTest:
        return examine(reader, lesson.head, lesson.normal.examples, test)

    def galleries(self, lesson: DefectLesson) -> dict[str, Gallery]:
        return galleries_for(lesson)

    def results(self, fitted: DefectOutcome) -> Results:
        return results_of(fitted)


def _untaught_scores(
    normal: Normal, reader: PatchReader, points: PointSet, sample: Audited
) -> np.ndarray:
    """An image that is a good example, or related to one, is scored without that one's fold."""
    good, scores = np.array(points.positions(normal.good_images)), np.zeros(len(sample.rows))
    folds = range(len(normal.without))
    related = [sample.splitter.related_to(good[normal.folds == fold]) for fold in folds]
    members = [np.isin(sample.rows, each) for each in related]
    members.append(~np.any(members, axis=0))
    for own, clusters in zip(members, [*normal.without, normal.clusters], strict=True):
        images = [points.images[row] for row in sample.rows[own]]
        scores[own] = np.maximum(scores[own], scores_by(reader, images, clusters))
    return scores


def _sides(head: DefectFinder, scores: np.ndarray) -> np.ndarray:
    return head.sides(torch.from_numpy(scores).float()).numpy()


QUESTION = Defects()
