"""What the audit and the test show of the defects' mistakes."""

from typing import Any

import numpy as np
import torch

from twinlens.model.decisions.audit import Judged
from twinlens.model.decisions.confidence import wilson
from twinlens.model.decisions.shares import Pool
from twinlens.model.prediction import ReviewedPrediction
from twinlens.questions.defects.head import ANOMALOUS
from twinlens.questions.defects.outcome import DefectOutcome
from twinlens.questions.shared.audits.evidence import Evidence, audit_evidence
from twinlens.questions.shared.audits.sample import own_marks, unlabelled_rows
from twinlens.questions.shared.audits.summary import review_on, with_audit
from twinlens.runs.summary import Summary


def evidence_of(outcome: DefectOutcome) -> Evidence | None:
    """The audit, or else the test."""
    return audit_evidence(outcome.lesson.heard, outcome.points) or _test_evidence(outcome)


def _test_evidence(outcome: DefectOutcome) -> Evidence | None:
    head, test = outcome.lesson.head, outcome.test
    if test is None:
        return None
    sides = head.sides(torch.from_numpy(np.r_[test.good, test.defective])).numpy()
    truth = np.eye(2, dtype=bool).repeat([len(test.good), len(test.defective)], axis=0)
    return Evidence("test", head.classes, True, Judged.of(head.decisions.rule, sides, truth), ())


def with_decisions(summary: Summary, outcome: DefectOutcome) -> Summary:
    hearing, points = outcome.lesson.heard, outcome.points
    known = [*outcome.examples, *outcome.run.labels.audited]
    known = list({item.image.key: item for item in known}.values())
    found = (outcome.predictions.get(points.rows[at]) for at in unlabelled_rows(points, known))
    beyond = [p.confidence if p.label == ANOMALOUS else 1 - p.confidence for p in found if p]
    mean = sum(beyond) / max(len(beyond), 1)
    labelled = own_marks(points, known, hearing.classes, True)
    review = sum(
        isinstance(p, ReviewedPrediction) and p.review for p in outcome.predictions.values()
    )
    pool = Pool(labelled, len(beyond), np.array([1 - mean, mean]))
    summary = with_audit(summary, hearing, pool, review)
    if judged := hearing.judged:
        alarms, is_defective = judged.said[:, 1], judged.truth[:, 1]
        summary["audit"] |= rate_of("false_alarms", alarms[~is_defective])
        summary["audit"] |= rate_of("caught", alarms[is_defective])
    if hearing.ruling.review and (tested := _test_evidence(outcome)):
        summary["test"] |= review_on(tested.judged, hearing.ruling.rule)
    evidence = evidence_of(outcome)
    return summary | ({"mistakes": evidence.mistakes()} if evidence else {})


def rate_of(name: str, happened: np.ndarray) -> dict[str, Any]:
    if not len(happened):
        return {name: None, f"{name}_interval": None}
    share = float(happened.mean())
    return {name: share, f"{name}_interval": list(wilson(share, len(happened)))}
