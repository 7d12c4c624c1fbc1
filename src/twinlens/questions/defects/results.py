"""What a run of defects shows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from pydantic import JsonValue

from twinlens.model.decisions.audit import Judged
from twinlens.model.patches.gallery import Gallery
from twinlens.model.prediction import ReviewedDefectPrediction, ReviewedPrediction
from twinlens.questions.defects import scoring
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
from twinlens.questions.shared.splitting import unlabelled_rows

_FALSE_ALARMS = Metric(
    "false_alarms", "False alarms", "It wrongly rejects {} of good images", "good"
)
_AT_MOST = replace(
    _FALSE_ALARMS,
    name="False alarms, up to",
    claim="It wrongly rejects about {} of good images, on a cautious count",
    source="a check of your good examples and the unlabelled images",
)
_CAUGHT = Metric("caught", "Defects caught", "It catches {} of the defects", "defective")
_AUROC = Metric(
    "auroc",
    "Ranking (AUROC)",
    "In {} of pairs, the defective image scores above the good one",
    interval_key="interval",
)
_SURE_ENOUGH = 60  # good images, with which false alarms are known to within about 6 points
_MOSTLY, _TOO_MANY = 0.5, 2 * scoring.AIM
_WORST, _NEAR = 16, 8
_KEY = {"unusual": "#ffd700", "very unusual": "#ff1e00"}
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
    worths: list[float]  # of a good and of a defective example, in independent trials
    suspects: Gallery
    test: DefectTest | None = None


def galleries_for(limit: float) -> dict[str, Gallery]:
    return {
        "The worst": heat_gallery(_WORST, lambda score: score if score > limit else None),
        "Only just rejected": heat_gallery(_NEAR, lambda s: -s if s > limit else None),
        "Only just passed": heat_gallery(_NEAR, lambda s: None if s > limit else s),
    }


def results_of(fitted: DefectOutcome) -> Results:
    work, head, audited = _with_answers(fitted.work), fitted.head, fitted.audit
    evidence, predictions = list(filter(None, [audited.evidence])), work.predictions.values()
    if test := fitted.test:
        sides = head.sides(torch.from_numpy(np.r_[test.good, test.defective])).numpy()
        truth = np.eye(2, dtype=bool).repeat([len(test.good), len(test.defective)], axis=0)
        judged = Judged.of(head.decisions.rule, sides, truth)
        evidence.append(Evidence(Basis.TEST, head.classes, True, judged))
    labelled = Counter(item.answer for item in work.examples)
    predicted = Counter(each.label for each in predictions)
    # An audit that proves nothing still shows false alarms, so its good images stay in.
    settled = [*work.examples, *(e for e in work.run.said.known if e.answer == ANOMALOUS)]
    others, unsettled = (
        [*filter(None, map(fitted.work.predictions.get, work.points.rows[rows].tolist()))]
        for rows in (audited.unlabelled, unlabelled_rows(work.points, settled))
    )
    rejected = np.array([each.label == ANOMALOUS for each in unsettled], bool)
    headline = f"{predicted[ANOMALOUS]:,} of {len(predictions):,} images are rejected as defective."
    card = replace(
        work.scorecard(headline, _measures(fitted, evidence, rejected), _AUROC),
        example_name="examples",
        baseline="a search for the nearest good patch",
        truths={ANOMALOUS: "defective"},
        fates={ANOMALOUS: "rejected", GOOD: "passed"},
        has_confidence=False,
        classes={name: ClassCount(labelled[name], predicted[name]) for name in head.classes},
    )
    beyond = sum(p.confidence if p.label == ANOMALOUS else 1 - p.confidence for p in others)
    audited = audited.with_mean(np.array([len(audited.unlabelled) - beyond, beyond]))
    review = sum(isinstance(each, ReviewedPrediction) and each.review for each in predictions)
    card, trade_offs = with_decisions(card, audited, evidence, review)
    alarms = _FALSE_ALARMS if card.stated(_FALSE_ALARMS) else _AT_MOST
    card = replace(card, leading=[alarms, _CAUGHT])
    card = _with_findings(card, fitted, float(rejected.sum() / max(len(rejected), 1)), review)
    return work.results(replace(card, steps=_steps(card)), head, [*_exhibits(fitted), trade_offs])


def _with_answers(work: PatchWork) -> PatchWork:
    """An image that the user has answered keeps that answer, and needs no review."""
    given = {each.image.key: each.answer for each in work.run.said.known}
    predictions, manifest = dict(work.predictions), work.run.manifest
    for image, number in zip(manifest.own, manifest.own_ids, strict=True):
        found, label = predictions.get(number), given.get(image.key)
        if label and isinstance(found, ReviewedDefectPrediction):
            sure = found.confidence if label == found.label else 1 - found.confidence
            predictions[number] = replace(found, label=label, confidence=sure, review=False)
    return replace(work, predictions=predictions)


def _steps(card: Scorecard) -> list[NextStep]:
    """Finer pictures show more defects, but they do not calm false alarms."""
    alarms = card.stated(card.leading[0])
    is_jumpy = alarms and (alarms.value or 0) > _TOO_MANY and card.classes[ANOMALOUS].predicted
    steps = {
        NextStep.ADD_GOOD: is_jumpy,
        NextStep.CHECK_GOOD: card.has(Remark.DOUBTFUL_GOOD),
        NextStep.TILE: card.lost_detail,
    }
    first = [step for step, applies in steps.items() if applies]
    return [*first, *audit_steps(card), NextStep.CHECK_IMAGES, NextStep.PREDICT_MAPS]


def _measures(
    outcome: DefectOutcome, evidence: Sequence[Evidence], rejected: np.ndarray
) -> list[Measure]:
    """`rejected` says which of the unlabelled images are."""
    measures, normal, test = [], outcome.normal, outcome.test
    for each in evidence:
        alarms, is_defective = each.judged.said[:, 1], each.judged.truth[:, 1]
        worths = test.worths if test and each.basis is Basis.TEST else [each.worth] * 2
        measures += each.measures() if each.basis is Basis.AUDIT else []
        measures.append(rate(_FALSE_ALARMS, each.basis, alarms[~is_defective], worths[0]))
        measures.append(rate(_CAUGHT, each.basis, alarms[is_defective], worths[1]))
    if test:
        count, ranked = len(test.good) + len(test.defective), auroc(test.good, test.defective)
        measures.append(Measure(_AUROC, Basis.TEST, count, *ranked, test.baseline))
    good, known = normal.good_scores, normal.defective_scores
    alarms = normal.as_new > outcome.threshold.value
    about, surely = scoring.most_false_alarms(alarms, outcome.worths[0], rejected)
    return [
        *measures,
        Measure(_AT_MOST, Basis.HELD_OUT, len(alarms), about, (0.0, surely)),
        rate(_CAUGHT, Basis.HELD_OUT, outcome.threshold.caught, outcome.worths[1]),
        Measure(_AUROC, Basis.HELD_OUT, len(good) + len(known), *auroc(good, known)),
    ]


def _with_findings(
    card: Scorecard, outcome: DefectOutcome, rejected: float, review: int
) -> Scorecard:
    head, normal, limit = outcome.head, outcome.normal, outcome.threshold.value
    scores, ranked = normal.good_scores, card.stated(_AUROC)
    worst = np.argsort(-scores)[: (scores > float(head.threshold)).sum()]
    odd = [normal.good_images[at].name for at in worst]
    separates = ranked and ranked.interval and ranked.interval[0] > 0.5
    is_mostly = card.classes[ANOMALOUS].predicted > _MOSTLY * len(outcome.work.predictions)
    is_bound = _AT_MOST in card.leading and card.stated(_AT_MOST)
    low, high = auroc(scores, normal.defective_scores)[1] or (0, 1)
    findings = {
        Finding(Remark.UNCHECKED_ALARMS, rejected): is_bound and rejected > scoring.AIM,
        Finding(Remark.FEW_GOOD): is_bound and len(scores) < _SURE_ENOUGH,
        Finding(Remark.NEAR_THRESHOLD, review): review and not card.max_error,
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
        findings=[*card.findings, *(finding for finding, applies in findings.items() if applies)],
        further=further,
    )


def _exhibits(outcome: DefectOutcome) -> list[Exhibit]:
    shown, galleries = {each.prediction.path for each in outcome.suspects.overlays}, {}
    for title, gallery in outcome.work.galleries.items():
        galleries[title] = [each for each in gallery.overlays if each.prediction.path not in shown]
        shown.update(each.prediction.path for each in gallery.overlays)
    galleries["Good examples that look defective"] = outcome.suspects.overlays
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
        exhibits.append(
            Overlays(Caption("Test", "Mistakes on the test images", lead), mistakes, _KEY)
        )
    spread = ScoreRows(_SCORES, rows, outcome.threshold.value)
    return [Overlays(_DEFECTS, galleries, _KEY), spread, *exhibits]
