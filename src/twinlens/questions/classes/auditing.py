"""The classifier beside its audit, and its answers under the decisions."""

from dataclasses import replace
from functools import partial

import numpy as np

from twinlens.model.classify.assessment import Assessment
from twinlens.model.classify.cross_fitting import baseline_guesses, class_answers, probabilities_at
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.decisions.audit import Judged
from twinlens.model.spaces.features import chunks
from twinlens.questions.base import Examples
from twinlens.questions.shared.audits.auditing import AuditResult, audit, cross_fitted
from twinlens.runs.label_store import LabelStore
from twinlens.runs.points import PointSet


def audit_classifier(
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
        guesses = baseline_guesses(spaces, known, sample.rows, folds)
        right = sample.truth[np.arange(len(guesses)), guesses]
        found = replace(found, baseline_right=right[sample.answered])
    decided = replace(result, predicted=predicted, confidence=confidence)
    return replace(assessment, classification=decided), found.with_mean(total)
