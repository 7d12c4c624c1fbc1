"""Which class is it? Taught by --labels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import START, Kept
from twinlens.data.tables.labels import LabelledImage
from twinlens.model.choosing import choose
from twinlens.model.classify.assessment import (
    Assessment,
    assess,
    classify,
    held_out_in,
    validate_each,
)
from twinlens.model.classify.baseline import held_out_baseline
from twinlens.model.classify.candidates import single_threaded_blas
from twinlens.model.classify.cross_fitting import class_answers, probabilities_at
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.decisions.audit import Judged
from twinlens.model.spaces.by_encoder import UNADAPTED
from twinlens.model.spaces.features import chunks
from twinlens.questions.base import Examples
from twinlens.questions.classes.outcome import ClassOutcome, with_test
from twinlens.questions.classes.reading import ClassesReading
from twinlens.questions.classes.results import ClassesResults
from twinlens.questions.shared.audits.auditing import AuditResult, audit, cross_fitted
from twinlens.questions.shared.guiding import Accuracy, Guesses, Guide
from twinlens.runs.fit_run import FitRun
from twinlens.runs.label_store import LabelStore
from twinlens.runs.points import PointSet


class ClassGuide(Guide):
    _support: np.ndarray | None = None  # of a few answers ago, since validating takes longer

    def guess(self, labels: Sequence[LabelledImage]) -> Guesses | None:
        known = self.points.index(labels)
        if len(known.classes) < 2:
            return None
        result = classify(self.space, known, self._support)
        return Guesses(lambda at: known.classes[result.predicted[at]], result.confidence)

    def estimate(self, labels: Sequence[LabelledImage]) -> Accuracy | None:
        known = self.points.index(labels)
        joined = known.in_units(self.space)[0] if known.can_be_held_out else known
        found = validate_each(self.points.spaces, [self.kept], joined).get(self.kept)
        self._support = found.support() if found else None
        if found is None:
            return None
        scores, (low, high) = found.estimate.scores, found.estimate.interval()
        return Accuracy(tested=scores.count, accuracy=scores.accuracy, low=low, high=high)


class Classes(ClassesReading, ClassesResults):
    def fit_head(
        self,
        run: FitRun,
        points: PointSet,
        examples: Examples,
        reading: ReadingSettings,
    ) -> ClassOutcome:
        known = points.index(examples.taught) if examples.taught else None
        assessment = assess(points.spaces, known, run.record.risks, examples.keep, run.control)
        picked = {image.key for image in run.labels.suggested}
        suggested = any(item.image.key in picked for item in examples.train)
        audited = None
        if known is not None:
            assessment, audited = _audited(assessment, known, examples, points, run.labels)
        return ClassOutcome(run, points, known, assessment, suggested, audited)

    def score(
        self, fitted: ClassOutcome, test: Sequence[LabelledImage], ids: list[int]
    ) -> ClassOutcome:
        return with_test(fitted, test, ids)

    def guide(self, points: PointSet, kept: Kept) -> ClassGuide:
        return ClassGuide(points, kept)

    def best_untuned(self, run: FitRun, points: PointSet, labels: Sequence[LabelledImage]) -> Kept:
        spaces, known = points.spaces, points.index(labels)
        names = [name for name in spaces.names if name != UNADAPTED and run.adapted]
        found = validate_each(spaces, names, known.in_units(spaces[START])[0])
        return choose(spaces, run.record.risks, None, held_out_in(found)).kept


def _audited(
    assessment: Assessment,
    known: LabelIndex,
    examples: Examples,
    points: PointSet,
    store: LabelStore,
) -> tuple[Assessment, AuditResult]:
    """The assessment's answers then follow the decisions."""
    result, spaces, choice = assessment.classification, points.spaces, assessment.choice
    assert result is not None
    head, answers = result.classifier, class_answers(spaces, known, assessment)
    found = audit(
        head, examples, points, store, partial(cross_fitted, points, choice, head, answers)
    )
    if not (found.sample or found.ruling.recall):
        return assessment, found

    predicted, confidence = result.predicted.copy(), result.confidence.copy()
    total = np.zeros(len(known.classes))
    for rows in (found.unlabelled[some] for some in chunks(len(found.unlabelled))):
        probabilities = probabilities_at(spaces[choice.kept], head, rows)
        ruled = Judged.unknown(found.ruling.rule, probabilities)
        predicted[rows], confidence[rows] = ruled.said.argmax(axis=1), ruled.confidence
        total += probabilities.sum(axis=0)
    if (sample := found.sample) and found.answers:
        folds = sample.splitter.folds_of(sample.rows)
        taught = spaces.features[START], known.rows, known.targets, len(known.classes)
        with single_threaded_blas():
            guesses = held_out_baseline(*taught, sample.rows, folds).argmax(axis=1)
        right = sample.truth[np.arange(len(guesses)), guesses]
        found = replace(found, baseline_right=right[sample.answered])
    decided = replace(result, predicted=predicted, confidence=confidence)
    return replace(assessment, classification=decided), found.with_mean(total)


QUESTION = Classes()
