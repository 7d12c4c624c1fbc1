"""What a run of tags shows."""

from dataclasses import replace

import numpy as np

from twinlens.model.classify.findings import Signal
from twinlens.model.decisions.audit import Judged
from twinlens.questions.exhibits import Colouring
from twinlens.questions.results import Results
from twinlens.questions.scorecard import (
    ACCURACY,
    Basis,
    Finding,
    Measure,
    Metric,
    Remark,
    Scorecard,
)
from twinlens.questions.shared.audits import scoring
from twinlens.questions.shared.audits.evidence import Evidence
from twinlens.questions.shared.results import Answered, detail_of, gain
from twinlens.questions.tags.learning import beats_guessing
from twinlens.questions.tags.outcome import TagOutcome

TAG_ACCURACY = replace(ACCURACY, claim="All of an image's tags are right in {} of cases")
_F1 = Metric("mean_f1", "Mean F1", class_key="f1")
_AVERAGE_PRECISION = Metric("mean_average_precision", class_key="average_precision")
_FEWEST_OF_EACH = 3  # images with a tag, and without it


def results_of(fitted: TagOutcome) -> Results:
    head, known, points = fitted.head, fitted.known, fitted.points
    found = Judged.unknown(fitted.audit.ruling.rule, fitted.probabilities)
    leading = (found.said + fitted.probabilities / 2).argmax(axis=1)
    found.said[known.rows] = known.marks
    labels, members = [*map(head.label_of, found.said)], [*map(np.flatnonzero, found.said.T)]
    colouring = Colouring(known.tags, leading, found.confidence, known.rows)
    answered = Answered(fitted.run, points, head, labels, members, colouring, fitted.probabilities)
    return answered.results(_scorecard(fitted), fitted.audit, fitted.best)


def _scorecard(outcome: TagOutcome) -> Scorecard:
    run, known, choice, trials = (
        outcome.run,
        outcome.known,
        outcome.choice,
        outcome.evidence.values(),
    )
    findings = [
        Finding(Remark.TOKEN_BASELINE if trials else Remark.TOO_FEW_LABELS, run.plan.start_size)
    ]
    fewer = np.minimum(known.marks.sum(axis=0), (~known.marks).sum(axis=0))
    if scarce := [known.tags[at] for at in np.flatnonzero(fewer < _FEWEST_OF_EACH)]:
        findings.append(Finding(Remark.SCARCE_TAGS, _FEWEST_OF_EACH, scarce))
    tested, count = outcome.tested_tuning
    tuning = gain(Basis.TEST, count, tested), gain(Basis.HELD_OUT, choice.labels, choice.comparison)
    signal: Signal = (
        "found"
        if any(beats_guessing(e.judged.truth, e.judged.leads) for e in trials)
        else "unproven"
    )
    return Scorecard(
        headline=f"{len(run.manifest.own):,} images, with up to {len(known.tags):,} tags each.",
        kept=outcome.kept,
        images=len(run.manifest.own),
        examples=len(known.rows),
        leading=[TAG_ACCURACY],
        measures=_measures(outcome),
        signal=signal if trials else None,
        tuning=list(filter(None, tuning)) if run.tuned else None,
        detail=detail_of(run),
        findings=findings,
    )


def _measures(outcome: TagOutcome) -> list[Measure]:
    measures = scoring.audit_measures(outcome.audit, TAG_ACCURACY)
    for evidence in outcome.evidence.values():
        judged, tags, basis = evidence.judged, evidence.classes, evidence.basis
        if basis is not Basis.AUDIT:
            measures += scoring.measures_of(
                judged, tags, basis, _plain(evidence).right, TAG_ACCURACY
            )
        pairs = zip(
            (_F1, _AVERAGE_PRECISION), _by_tag(judged), _by_tag(_plain(evidence)), strict=True
        )
        for metric, own, plain in pairs:
            mean = Measure(metric, basis, len(judged.right), scoring.mean_of(own))
            by_tag = dict(zip(tags, own, strict=True))
            measures.append(replace(mean, baseline=scoring.mean_of(plain), by_class=by_tag))
        if basis is Basis.TEST:
            measures += scoring.review_measures(judged, outcome.audit.ruling.rule)
    return measures


def _plain(evidence: Evidence) -> Judged:
    assert evidence.baseline is not None
    return replace(evidence.judged, said=evidence.baseline > 0, leads=evidence.baseline)


def _by_tag(judged: Judged) -> tuple[list[float | None], list[float | None]]:
    """The F1, and the average precision. None for a tag that no image has."""
    from sklearn.metrics import average_precision_score

    tags = [*zip(judged.truth.T, judged.said.T, judged.leads.T, strict=True)]
    return (
        [float(2 * (t & s).sum() / (t.sum() + s.sum())) if t.any() else None for t, s, _ in tags],
        [float(average_precision_score(t, leads)) if t.any() else None for t, _, leads in tags],
    )
