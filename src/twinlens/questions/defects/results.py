"""What a run of defects shows."""

from collections import Counter
from dataclasses import replace

import numpy as np
import torch
from pydantic import JsonValue

from twinlens.model.decisions.audit import Judged
from twinlens.model.decisions.confidence import wilson
from twinlens.model.patches.gallery import Gallery
from twinlens.model.prediction import ReviewedPrediction
from twinlens.questions.defects.head import ANOMALOUS, GOOD
from twinlens.questions.defects.heat import heat_gallery, score_of
from twinlens.questions.defects.outcome import DefectLesson, DefectOutcome
from twinlens.questions.exhibits import Caption, Exhibit, Overlays, Spread, TradeOffs
from twinlens.questions.results import Results
from twinlens.questions.scorecard import (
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
from twinlens.questions.shared.audits.auditing import AuditResult
from twinlens.questions.shared.audits.evidence import Evidence, audit_evidence
from twinlens.questions.shared.patches.outcome import Quality
from twinlens.questions.shared.patches.results import detail_of, of_encoder, patch_results

_FALSE_ALARMS = Metric(
    "false_alarms", "False alarms", "It calls {} of good images anomalous", "good"
)
_CAUGHT = Metric("caught", "Defects caught", "It catches {} of the defects", "defective")
_AUROC = Metric(
    "auroc",
    "Ranking (AUROC)",
    "In {} of pairs, the defective image scores above the good one",
    interval_key="interval",
)
_RATES = _FALSE_ALARMS, _CAUGHT
_SURE_ENOUGH = 60  # good images, with which false alarms are known to within about 6 points
_MOSTLY = 0.5
_WORST, _NEAR = 16, 8
_DEFECTS = Caption(
    "Defects",
    "Where it looks wrong",
    "Yellow marks what is unusual, and red what is very unusual. The scale is the same for all "
    "images. Anything that the good images lack counts, be it a defect or not.",
)
_SCORES = Caption(
    "Scores",
    "Scores",
    "Each dot is an image; of very many, a sample. A good image was scored by a model that had "
    "not seen it, and the threshold was placed from those scores.",
)


def galleries_for(lesson: DefectLesson) -> dict[str, Gallery]:
    limit = lesson.threshold.value
    return {
        "The worst": heat_gallery(_WORST, lambda score: score if score > limit else None),
        "Just above the threshold": heat_gallery(_NEAR, lambda s: -s if s > limit else None),
        "The worst that count as good": heat_gallery(_NEAR, lambda s: None if s > limit else s),
    }


def results_of(fitted: DefectOutcome) -> Results:
    head, audited, tested = fitted.lesson.head, fitted.lesson.audited, _test_evidence(fitted)
    head.decisions = scoring.decisions_of(audited)
    evidence = audit_evidence(audited, fitted.points) or tested
    exhibits = [*_exhibits(fitted), TradeOffs(evidence, head.decisions.rule.review_below)]
    return patch_results(fitted, _scorecard(fitted, evidence, tested), exhibits)


def _test_evidence(outcome: DefectOutcome) -> Evidence | None:
    head, test = outcome.lesson.head, outcome.test
    if test is None:
        return None
    sides = head.sides(torch.from_numpy(np.r_[test.good, test.defective])).numpy()
    truth = np.eye(2, dtype=bool).repeat([len(test.good), len(test.defective)], axis=0)
    return Evidence("test", head.classes, True, Judged.of(head.decisions.rule, sides, truth), ())


def _scorecard(outcome: DefectOutcome, best: Evidence | None, tested: Evidence | None) -> Scorecard:
    audited, predictions = outcome.lesson.audited, outcome.predictions.values()
    labelled = Counter(item.answer for item in outcome.examples)
    predicted, measures = Counter(each.label for each in predictions), _measures(outcome)
    measures += scoring.review_measures(tested.judged, audited.ruling.rule) if tested else []
    card = Scorecard(
        headline=f"{predicted[ANOMALOUS]:,} of {len(predictions):,} images look anomalous.",
        kept=outcome.kept,
        images=len(outcome.run.manifest.own),
        examples=len(outcome.examples),
        example_name="examples",
        baseline="a search for the nearest good patch",
        truths={ANOMALOUS: "defective"},
        leading=[*_RATES, _AUROC],
        measures=measures,
        classes={name: ClassCount(labelled[name], predicted[name]) for name in (GOOD, ANOMALOUS)},
        mistakes=best.mistakes() if best else None,
        detail=detail_of(outcome),
    )
    review = sum(isinstance(each, ReviewedPrediction) and each.review for each in predictions)
    card = _with_findings(scoring.with_audit(card, _with_mean(outcome), review), outcome)
    return replace(card, steps=_steps(card))


def _steps(card: Scorecard) -> list[Step]:
    """Finer pictures show more defects, but they do not calm false alarms."""
    alarms, caught = (each.value if each else None for each in map(card.stated, _RATES))
    is_jumpy = (alarms or 0) > (_MOSTLY if caught is None else 1 - caught)
    tile, audit = [Step.TILE] * bool(card.detail.loss), scoring.audit_steps(card)
    if is_jumpy or Finding(Remark.MOSTLY_ANOMALOUS) in card.findings:
        return [Step.CHECK_IMAGES, *audit, *tile, Step.PREDICT_MAPS]
    return [*tile, *audit, Step.CHECK_IMAGES, Step.PREDICT_MAPS]


def _measures(outcome: DefectOutcome) -> list[Measure]:
    lesson, normal, threshold = outcome.lesson, outcome.lesson.normal, outcome.lesson.threshold

    def auroc(basis: Basis, quality: Quality | None, good: int, defective: int) -> Measure:
        """The jackknife sees no doubt in a perfect score, so the interval is at least Wilson's,
        for the number of trials that has the variance of a guess's AUROC."""
        found = Measure(_AUROC, basis, good + defective)
        if quality:
            trials = 3 * good * defective // (good + defective)
            ends = [*quality.interval, *wilson(quality.value, trials)]
            found = replace(found, value=quality.value, interval=(min(ends), max(ends)))
        return of_encoder(outcome.kept, found)

    measures = scoring.audit_measures(lesson.audited)
    if judged := lesson.audited.judged:
        alarms, is_defective = judged.said[:, 1], judged.truth[:, 1]
        measures.append(scoring.rate(_FALSE_ALARMS, Basis.AUDIT, alarms[~is_defective]))
        measures.append(scoring.rate(_CAUGHT, Basis.AUDIT, alarms[is_defective]))
    if test := outcome.test:
        ranked = auroc(Basis.TEST, test.quality, len(test.good), len(test.defective))
        measures += [
            scoring.rate(_FALSE_ALARMS, Basis.TEST, test.good > lesson.head.alarm_above),
            scoring.rate(_CAUGHT, Basis.TEST, test.defective > lesson.head.alarm_above),
            replace(ranked, baseline=test.baseline.value if test.baseline else None),
        ]
    good, known = len(normal.good_scores), len(normal.defective_scores)
    expected = threshold.false_alarms, threshold.false_alarm_interval
    return [
        *measures,
        Measure(_FALSE_ALARMS, Basis.HELD_OUT, good, *expected),
        scoring.rate(_CAUGHT, Basis.HELD_OUT, np.arange(known) < (threshold.caught or 0)),
        auroc(Basis.HELD_OUT, lesson.quality, good, known),
    ]


def _with_mean(outcome: DefectOutcome) -> AuditResult:
    audited = outcome.lesson.audited
    found = map(outcome.predictions.get, outcome.points.rows[audited.unlabelled].tolist())
    beyond = sum(p.confidence if p.label == ANOMALOUS else 1 - p.confidence for p in found if p)
    return audited.with_mean(np.array([len(audited.unlabelled) - beyond, beyond]))


def _with_findings(card: Scorecard, outcome: DefectOutcome) -> Scorecard:
    head, normal, limit = outcome.lesson.head, outcome.lesson.normal, outcome.lesson.threshold.value
    scores, ranked = normal.good_scores, card.stated(_AUROC)
    odd = [
        normal.good_images[at].name
        for at in np.argsort(-scores)
        if scores[at] > float(head.threshold)
    ]
    separates = ranked and ranked.interval and ranked.interval[0] > 0.5
    is_mostly = card.classes[ANOMALOUS].predicted > _MOSTLY * len(outcome.predictions)
    alarms = card.stated(_FALSE_ALARMS)
    findings = {
        Finding(Remark.FEW_GOOD): (
            alarms and alarms.basis is Basis.HELD_OUT and len(scores) < _SURE_ENOUGH
        ),
        Finding(Remark.NO_DEFECTS): not card.stated(_CAUGHT),
        Finding(Remark.NO_SEPARATION): ranked and not separates,
        Finding(Remark.MOSTLY_ANOMALOUS): is_mostly and not head.is_moved,
        Finding(Remark.DOUBTFUL_GOOD, names=tuple(odd)): odd,
        Finding(Remark.MOVED_THRESHOLD if head.is_moved else Remark.THRESHOLD, limit): True,
        Finding(Remark.TAKEN_AS_GOOD, normal.admitted): normal.admitted,
    }
    further: dict[str, JsonValue] = {
        "unlabelled": {"considered": normal.considered, "taken_as_good": normal.admitted},
        "findings": {
            "doubtful_labels": [{"path": path, "given": GOOD, "likely": ANOMALOUS} for path in odd]
        },
        "estimate": {
            "good_images": len(scores),
            "defective_images": len(normal.defective_scores),
            "threshold": limit,
            "moved_by_recall": head.is_moved,
        },
    }
    if test := outcome.test:
        further["test"] = {"good_images": len(test.good), "defective_images": len(test.defective)}
    return replace(
        card,
        signal="found" if separates else None,
        findings=[finding for finding, applies in findings.items() if applies],
        further=further,
    )


def _exhibits(outcome: DefectOutcome) -> list[Exhibit]:
    shown, galleries = set[str | None](), {}
    for title, gallery in outcome.galleries.items():
        galleries[title] = [each for each in gallery.overlays if each.prediction.path not in shown]
        shown.update(each.prediction.path for each in gallery.overlays)
    rows = {
        "All images": np.array([*map(score_of, outcome.predictions.values())]),
        "Good examples": outcome.lesson.normal.good_scores,
        "Known defects": outcome.lesson.normal.defective_scores,
    }
    exhibits: list[Exhibit] = []
    if test := outcome.test:
        rows |= {"Test, good": test.good, "Test, defective": test.defective}
        mistakes = {
            "Missed defects, the lowest score first": test.missed.overlays,
            "False alarms, the highest score first": test.false_alarms.overlays,
        }
        lead = f"The test has {len(test.good):,} good and {len(test.defective):,} defective images."
        lead += "" if any(mistakes.values()) else " It made no mistake."
        exhibits.append(Overlays(Caption("Test", "Mistakes on the test images", lead), mistakes))
    spread = Spread(_SCORES, rows, outcome.lesson.threshold.value)
    return [Overlays(_DEFECTS, galleries), spread, *exhibits]
