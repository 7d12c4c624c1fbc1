"""What a run of tags shows."""

from dataclasses import dataclass, replace

import numpy as np

from twinlens.model.decisions.audit import Judged
from twinlens.questions.results import Colouring, Results
from twinlens.questions.scorecard import (
    TAG_ACCURACY,
    Finding,
    Measure,
    Metric,
    Remark,
    Scorecard,
)
from twinlens.questions.shared.evidence import Evidence, mean_of
from twinlens.questions.shared.whole_image import Answered, WholeImageOutcome
from twinlens.questions.tags.learning import Tagged, beats_guessing

_AVERAGE_PRECISION = Metric("mean_average_precision", class_key="average_precision")
_FEWEST_OF_EACH = 3  # images with a tag, and without it


@dataclass(frozen=True)
class TagOutcome(WholeImageOutcome):
    known: Tagged
    probabilities: np.ndarray  # (points, tags)


_F1 = Metric("mean_f1", "Mean F1", class_key="f1")


def results_of(fitted: TagOutcome) -> Results:
    head, known = fitted.head, fitted.known
    found = Judged.unknown(head.decisions.rule, fitted.probabilities)
    leading = (found.said + fitted.probabilities / 2).argmax(axis=1)
    found.said[known.rows] = known.marks
    labels, members = [*map(head.label_of, found.said)], [*map(np.flatnonzero, found.said.T)]
    colouring = Colouring(known.tags, leading, found.confidence, known.rows)
    answered = Answered(labels, members, colouring, fitted.probabilities)
    return fitted.results(_scorecard(fitted), answered)


def _scorecard(outcome: TagOutcome) -> Scorecard:
    card, known = outcome.scorecard("{:,} images, with up to {:,} tags each."), outcome.known
    trials = [each.judged for each in outcome.evidence if each.basis in card.bases]
    findings = [Finding(Remark.TOO_FEW_LABELS)]
    if trials:
        is_found = any(beats_guessing(each.truth, each.leads) for each in trials)
        card = replace(card, signal="found" if is_found else "unproven")
        findings = [Finding(Remark.TOKEN_BASELINE, outcome.run.plan.start_size)]
    fewer = np.minimum(known.marks.sum(axis=0), (~known.marks).sum(axis=0))
    if scarce := [known.tags[at] for at in np.flatnonzero(fewer < _FEWEST_OF_EACH)]:
        findings.append(Finding(Remark.SCARCE_TAGS, _FEWEST_OF_EACH, scarce))
    measures = [each for evidence in outcome.evidence for each in _measures(evidence)]
    return replace(card, leading=[TAG_ACCURACY], measures=measures, findings=findings)


def _measures(evidence: Evidence) -> list[Measure]:
    measures, judged, plain = evidence.measures(), evidence.judged, evidence.plain
    assert plain is not None
    pairs = zip((_F1, _AVERAGE_PRECISION), _by_tag(judged), _by_tag(plain), strict=True)
    for metric, own, baseline in pairs:
        mean = Measure(metric, evidence.basis, len(judged.truth), mean_of(own))
        by_tag = dict(zip(evidence.classes, own, strict=True))
        measures.append(replace(mean, baseline=mean_of(baseline), by_class=by_tag))
    return measures


def _by_tag(judged: Judged) -> tuple[list[float | None], list[float | None]]:
    """The F1, and the average precision. None for a tag that no image has."""
    from sklearn.metrics import average_precision_score

    tags = [*zip(judged.truth.T, judged.said.T, judged.leads.T, strict=True)]
    return (
        [float(2 * (t & s).sum() / (t.sum() + s.sum())) if t.any() else None for t, s, _ in tags],
        [float(average_precision_score(t, leads)) if t.any() else None for t, _, leads in tags],
    )
