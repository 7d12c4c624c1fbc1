"""What a run of defects shows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from pydantic import JsonValue

from twinlens.model.decisions.audit import Judged
from twinlens.model.decisions.confidence import wilson
from twinlens.model.patches.gallery import Gallery
from twinlens.model.prediction import ReviewedPrediction
from twinlens.questions.defects.head import ANOMALOUS, GOOD, DefectFinder
from twinlens.questions.defects.learning import Normal
from twinlens.questions.defects.scoring import DefectTest, Threshold, auroc, heat_gallery, score_of
from twinlens.questions.results import Caption, Exhibit, Overlays, Results, ScoreRows
from twinlens.questions.scorecard import (
    Basis,
    ClassCount,
    Finding,
    Measure,
    Metric,
    NextStep,
    Remark,
    Scorecard,
)
from twinlens.questions.shared.auditing import AuditResult, audit_steps, with_decisions
from twinlens.questions.shared.evidence import Evidence, rate
from twinlens.questions.shared.patches import PatchWork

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


@dataclass(frozen=True)
class DefectOutcome:
    work: PatchWork
    head: DefectFinder
    normal: Normal
    threshold: Threshold
    audit: AuditResult
    test: DefectTest | None = None


def galleries_for(limit: float) -> dict[str, Gallery]:
    return {
        "The worst": heat_gallery(_WORST, lambda score: score if score > limit else None),
        "Just above the threshold": heat_gallery(_NEAR, lambda s: -s if s > limit else None),
        "The worst that count as good": heat_gallery(_NEAR, lambda s: None if s > limit else s),
    }


def results_of(fitted: DefectOutcome) -> Results:
    work, head, audited = fitted.work, fitted.head, fitted.audit
    evidence, predictions = list(filter(None, [audited.evidence])), work.predictions.values()
    if test := fitted.test:
        sides = head.sides(torch.from_numpy(np.r_[test.good, test.defective])).numpy()
        truth = np.eye(2, dtype=bool).repeat([len(test.good), len(test.defective)], axis=0)
        judged = Judged.of(head.decisions.rule, sides, truth)
        evidence.append(Evidence(Basis.TEST, head.classes, True, judged))
    labelled = Counter(item.answer for item in work.examples)
    predicted = Counter(each.label for each in predictions)
    headline = f"{predicted[ANOMALOUS]:,} of {len(predictions):,} images look anomalous."
    card = replace(
        work.scorecard(headline, _measures(fitted, evidence), _AUROC),
        example_name="examples",
        baseline="a search for the nearest good patch",
        truths={ANOMALOUS: "defective"},
        leading=[*_RATES, _AUROC],
        classes={name: ClassCount(labelled[name], predicted[name]) for name in head.classes},
    )
    found = map(work.predictions.get, work.points.rows[audited.unlabelled].tolist())
    beyond = sum(p.confidence if p.label == ANOMALOUS else 1 - p.confidence for p in found if p)
    audited = audited.with_mean(np.array([len(audited.unlabelled) - beyond, beyond]))
    review = sum(isinstance(each, ReviewedPrediction) and each.review for each in predictions)
    card, trade_offs = with_decisions(card, audited, evidence, review)
    card = _with_findings(card, fitted)
    return work.results(replace(card, steps=_steps(card)), head, [*_exhibits(fitted), trade_offs])


def _steps(card: Scorecard) -> list[NextStep]:
    """Finer pictures show more defects, but they do not calm false alarms."""
    alarms, caught = (each.value if each else None for each in map(card.stated, _RATES))
    is_jumpy = (alarms or 0) > (_MOSTLY if caught is None else 1 - caught)
    tile, audit = [NextStep.TILE] * bool(card.lost_detail), audit_steps(card)
    if is_jumpy or Finding(Remark.MOSTLY_ANOMALOUS) in card.findings:
        return [NextStep.CHECK_IMAGES, *audit, *tile, NextStep.PREDICT_MAPS]
    return [*tile, *audit, NextStep.CHECK_IMAGES, NextStep.PREDICT_MAPS]


def _measures(outcome: DefectOutcome, evidence: Sequence[Evidence]) -> list[Measure]:
    measures, threshold = [], outcome.threshold
    for each in evidence:
        alarms, is_defective = each.judged.said[:, 1], each.judged.truth[:, 1]
        measures += each.measures() if each.basis is Basis.AUDIT else []
        measures.append(rate(_FALSE_ALARMS, each.basis, alarms[~is_defective]))
        measures.append(rate(_CAUGHT, each.basis, alarms[is_defective]))
    if test := outcome.test:
        ranked = _ranking(Basis.TEST, test.good, test.defective)
        measures.append(replace(ranked, baseline=test.baseline.value if test.baseline else None))
    good, known = outcome.normal.good_scores, outcome.normal.defective_scores
    expected = threshold.false_alarms, threshold.false_alarm_interval
    return [
        *measures,
        Measure(_FALSE_ALARMS, Basis.HELD_OUT, len(good), *expected),
        rate(_CAUGHT, Basis.HELD_OUT, np.arange(len(known)) < threshold.caught),
        _ranking(Basis.HELD_OUT, good, known),
    ]


def _ranking(basis: Basis, good: np.ndarray, defective: np.ndarray) -> Measure:
    """The jackknife sees no doubt in a perfect score, so the interval is at least Wilson's, for
    the number of trials that has the variance of a guess's AUROC."""
    count = len(good) + len(defective)
    if (found := auroc(good, defective)) is None:
        return Measure(_AUROC, basis, count)
    ends = [*found.interval, *wilson(found.value, 3 * len(good) * len(defective) // count)]
    return Measure(_AUROC, basis, count, found.value, (min(ends), max(ends)))


def _with_findings(card: Scorecard, outcome: DefectOutcome) -> Scorecard:
    head, normal, limit = outcome.head, outcome.normal, outcome.threshold.value
    scores, ranked = normal.good_scores, card.stated(_AUROC)
    worst = np.argsort(-scores)[: (scores > float(head.threshold)).sum()]
    odd = [normal.good_images[at].name for at in worst]
    separates = ranked and ranked.interval and ranked.interval[0] > 0.5
    is_mostly = card.classes[ANOMALOUS].predicted > _MOSTLY * len(outcome.work.predictions)
    alarms = card.stated(_FALSE_ALARMS)
    low, high = _ranking(Basis.HELD_OUT, scores, normal.defective_scores).interval or (0, 1)
    findings = {
        Finding(Remark.FEW_GOOD): (
            alarms and alarms.basis is Basis.HELD_OUT and len(scores) < _SURE_ENOUGH
        ),
        Finding(Remark.NO_DEFECTS): not card.stated(_CAUGHT),
        Finding(Remark.NO_SEPARATION): ranked and not separates,
        Finding(Remark.MOSTLY_ANOMALOUS): is_mostly and not head.is_moved,
        Finding(Remark.DOUBTFUL_GOOD, names=tuple(odd)): odd,
        Finding(Remark.DOUBTFUL_DEFECTS): ranked and low <= 0.5 and high < (ranked.value or 0),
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
    for title, gallery in outcome.work.galleries.items():
        galleries[title] = [each for each in gallery.overlays if each.prediction.path not in shown]
        shown.update(each.prediction.path for each in gallery.overlays)
    rows = {
        "All images": np.array([*map(score_of, outcome.work.predictions.values())]),
        "Good examples": outcome.normal.good_scores,
        "Known defects": outcome.normal.defective_scores,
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
    spread = ScoreRows(_SCORES, rows, outcome.threshold.value)
    return [Overlays(_DEFECTS, galleries), spread, *exhibits]
