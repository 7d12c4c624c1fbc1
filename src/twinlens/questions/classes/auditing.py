"""The classifier beside its audit, and its answers under the decisions."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from twinlens.model.classify.assessment import Assessment
from twinlens.model.classify.cross_fitting import baseline_guesses, cross_fit, probabilities_at
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.decisions.audit import Judged
from twinlens.model.decisions.shares import Pool
from twinlens.model.spaces.features import chunks
from twinlens.questions.base import Examples
from twinlens.questions.shared.audits.hearing import Hearing, hear
from twinlens.questions.shared.audits.sample import own_marks, unlabelled_rows
from twinlens.runs.label_store import LabelStore
from twinlens.runs.points import PointSet


@dataclass(frozen=True)
class Audited:
    hearing: Hearing
    pool: Pool
    baseline_right: np.ndarray | None


def audit_classifier(
    assessment: Assessment,
    known: LabelIndex,
    examples: Examples,
    points: PointSet,
    store: LabelStore,
) -> tuple[Assessment, Audited]:
    """The assessment's answers then follow the decisions."""
    result, spaces = assessment.classification, points.spaces
    assert result is not None
    at = partial(probabilities_at, spaces[assessment.decision.kept], result.classifier)
    folds = partial(cross_fit, spaces, known, assessment)
    hearing = hear(result.classifier, examples, points, store, at, folds)

    unlabelled, total = unlabelled_rows(points, examples.taught), np.zeros(len(known.classes))
    predicted, confidence = result.predicted.copy(), result.confidence.copy()
    if hearing.sample or hearing.ruling.recall:
        for rows in (unlabelled[some] for some in chunks(len(unlabelled))):
            found = Judged.unknown(hearing.ruling.rule, probabilities := at(rows))
            predicted[rows], confidence[rows] = found.said.argmax(axis=1), found.confidence
            total += probabilities.sum(axis=0)
    labelled = own_marks(points, examples.taught, known.classes, True)
    pool = Pool(labelled, len(unlabelled), total / max(len(unlabelled), 1))

    baseline_right = None
    if hearing.sample and hearing.audit:
        guesses = baseline_guesses(spaces, known, hearing.sample.rows)
        baseline_right = hearing.sample.truth[np.arange(len(guesses)), guesses]
    decided = replace(result, predicted=predicted, confidence=confidence)
    return replace(assessment, classification=decided), Audited(hearing, pool, baseline_right)
