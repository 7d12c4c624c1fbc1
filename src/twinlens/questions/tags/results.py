"""What a run of tags shows."""

from dataclasses import replace

import numpy as np

from twinlens.model.classify.signal import Signal
from twinlens.model.decisions.audit import Judged
from twinlens.questions.exhibits import (
    Caption,
    ClassGalleries,
    ClassGallery,
    Colouring,
    Doubt,
    Exhibit,
    TradeOffs,
)
from twinlens.questions.results import Results
from twinlens.questions.scorecard import (
    ACCURACY,
    Basis,
    ClassCount,
    Finding,
    Measure,
    Metric,
    Remark,
    Scorecard,
    Step,
)
from twinlens.questions.shared.audits import scoring
from twinlens.questions.shared.audits.evidence import Evidence
from twinlens.questions.shared.results import detail_of, gains, predictions_of
from twinlens.questions.shared.whole_image import WholeImageQuestion
from twinlens.questions.tags.learning import beats_guessing
from twinlens.questions.tags.outcome import TagOutcome

TAG_ACCURACY = replace(ACCURACY, claim="All of an image's tags are right in {} of cases")
_F1 = Metric("mean_f1", "Mean F1", class_key="f1")
_AVERAGE_PRECISION = Metric("mean_average_precision", class_key="average_precision")
_FEWEST_OF_EACH = 3  # images with a tag, and without it
_EXAMPLES, _MOST_GALLERIES = 6, 60
_CAPTION = Caption(
    "Tags",
    "Tags",
    "The surest images show what each tag has come to mean, and the least sure ones where it "
    "ends. The map below shows only an image's likeliest tag.",
)


class TagsResults(WholeImageQuestion[TagOutcome]):
    def results(self, fitted: TagOutcome) -> Results:
        head, known, points = fitted.head, fitted.known, fitted.points
        head.decisions = scoring.decisions_of(fitted.audit)
        found = Judged.unknown(head.decisions.rule, fitted.probabilities)
        found.said[known.rows] = known.marks
        leading = np.array(head.leading(fitted.probabilities))
        colouring = Colouring(known.tags, leading, found.confidence, known.rows)
        labels = [*map(head.label_of, found.said)]
        table, review = predictions_of(fitted.run, points, fitted.kept, head, labels, colouring)
        exhibits: list[Exhibit] = [
            TradeOffs(fitted.best, head.decisions.rule.review_below),
            ClassGalleries(_CAPTION, ("Surest", "Least sure"), _galleries(fitted, found)),
        ]
        card = _scorecard(fitted, found.said[: len(points.rows)], review)
        return Results(card, head, table, exhibits, colouring)


def _scorecard(outcome: TagOutcome, said: np.ndarray, review: int) -> Scorecard:
    run, known, choice = outcome.run, outcome.known, outcome.choice
    counts = zip(known.tags, known.marks.sum(0).tolist(), said.sum(0).tolist(), strict=True)
    classes = {tag: ClassCount(labelled, predicted) for tag, labelled, predicted in counts}
    findings = [Finding(Remark.TOO_FEW_LABELS)]
    if outcome.evidence:
        findings = [Finding(Remark.TOKEN_BASELINE, run.plan.start_size)]
    fewer = {tag: min(e.labelled, len(known.rows) - e.labelled) for tag, e in classes.items()}
    if scarce := [tag for tag, count in fewer.items() if count < _FEWEST_OF_EACH]:
        findings.append(Finding(Remark.SCARCE_TAGS, _FEWEST_OF_EACH, scarce))
    card = Scorecard(
        headline=f"{len(run.manifest.own):,} images, with up to {len(classes):,} tags each.",
        kept=outcome.kept,
        images=len(run.manifest.own),
        examples=len(known.rows),
        leading=[TAG_ACCURACY],
        measures=_measures(outcome),
        classes=classes,
        detail=detail_of(run),
        findings=findings,
    )
    if best := outcome.best:
        is_found = any(
            beats_guessing(e.judged.truth, e.judged.leads) for e in outcome.evidence.values()
        )
        signal: Signal = "found" if is_found else "unproven"
        card = replace(card, signal=signal, mistakes=best.mistakes())
    if run.tuned:
        card = replace(
            card, tuning=gains(outcome.tested_tuning, (choice.comparison, choice.labels))
        )
    card = scoring.with_audit(card, outcome.audit, review)
    improve = [Step.LABEL, Step.SUGGEST, *[Step.ENLARGE] * bool(card.detail.loss)]
    return replace(card, steps=[*scoring.audit_steps(card), *improve, Step.PREDICT])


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


def _galleries(outcome: TagOutcome, found: Judged) -> list[ClassGallery]:
    others, galleries = np.setdiff1d(np.arange(len(outcome.points.rows)), outcome.known.rows), []
    for kind, tag in enumerate(outcome.known.tags[:_MOST_GALLERIES]):
        given = others[found.said[others, kind]]
        given = given[np.argsort(-found.leads[given, kind])].tolist()
        least_sure = given[_EXAMPLES:][::-1][:_EXAMPLES]
        doubts = [Doubt(at, float(outcome.probabilities[at, kind])) for at in least_sure]
        galleries.append(ClassGallery(kind, tag, given[:_EXAMPLES], doubts))
    return galleries
