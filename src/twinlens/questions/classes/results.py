"""What a run of classes shows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from pydantic import JsonValue

from twinlens.core.settings.refit import ADAPTED, START, TUNED, WITH_TUNED, Kept
from twinlens.model.choosing import Comparison, Effect
from twinlens.model.classify.assessment import Assessment
from twinlens.model.classify.estimate import Scores
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.spaces.by_encoder import UNADAPTED, SpaceName
from twinlens.questions.classes.outcome import ClassOutcome
from twinlens.questions.exhibits import Colouring, Confusion, WorthALook
from twinlens.questions.results import Results
from twinlens.questions.scorecard import (
    ACCURACY,
    BALANCED_ACCURACY,
    RECALL,
    Basis,
    Finding,
    Measure,
    Metric,
    Remark,
    Scorecard,
    Step,
)
from twinlens.questions.shared.audits.auditing import AuditResult
from twinlens.questions.shared.audits.scoring import audit_measures, review_measures
from twinlens.questions.shared.results import Answered, detail_of, gain

_CALIBRATION = Metric("calibration_error", "Calibration error")
_MANY_NEAR_COPIES = 0.1  # of the labels


def results_of(fitted: ClassOutcome) -> Results:
    run, found, known, audited = fitted.run, fitted.assessment, fitted.known, fitted.audit
    card = Scorecard(
        headline=f"{len(run.manifest.own):,} images are ready to be labelled.",
        kept=found.decision.kept,
        images=len(run.manifest.own),
        decision=found.decision,
        sizes={name: each.preprocessing.size for name, each in run.encoders.items()},
        detail=detail_of(run),
    )
    if (result := found.classification) is None or known is None or audited is None:
        steps = [
            Step.START_LABELLING,
            Step.BRING_LABELS,
            *[Step.ENLARGE] * bool(card.detail.loss),
        ]
        return Results(replace(card, findings=[Finding(Remark.NO_LABELS)], steps=steps))
    card = _with_rest(with_assessment(card, found, known, run.control), fitted, audited)
    sizes = np.bincount(result.predicted, minlength=len(known.classes))
    answered = Answered(
        run,
        fitted.points,
        result.classifier,
        [known.classes[kind] for kind in result.predicted],
        np.split(np.argsort(result.predicted, kind="stable"), np.cumsum(sizes)[:-1]),
        Colouring(known.classes, result.predicted, result.confidence, known.rows),
    )
    results = answered.results(card, audited, fitted.evidence)
    exhibits = list(results.exhibits)
    if found.signal != "absent":
        exhibits.insert(-1, WorthALook(found.doubtful, found.unreached, found.confused))
    if test := fitted.test:
        exhibits.append(Confusion(test.classes, test.scores.confusion))
    return replace(results, exhibits=exhibits)


def _with_rest(card: Scorecard, outcome: ClassOutcome, audited: AuditResult) -> Scorecard:
    """What the audit, the test and the tuning show, and what deserves a look."""
    run, test, choice = outcome.run, outcome.test, outcome.assessment.choice
    measures, learning = [*audit_measures(audited), *card.measures], card.learning
    tuning = [gain(Basis.HELD_OUT, choice.labels, choice.comparison)]
    if test:
        count, compared = test.scores.count, _encoders(test.accuracies, run.control)
        measures += _measures(
            Basis.TEST, test.scores, test.classes, test.baseline, test.against_baseline, compared
        )
        measures.append(Measure(_CALIBRATION, Basis.TEST, count, test.calibration_error))
        measures += review_measures(test.evidence.judged, outcome.rule)
        learning = gain(Basis.TEST, count, test.learning)
        tuning.insert(0, gain(Basis.TEST, count, test.tuning))
    findings, further = _worth_a_look(outcome)
    findings += [Finding(Remark.SUGGESTED)] * outcome.suggested
    findings += [Finding(Remark.TOKEN_BASELINE, run.plan.start_size)] * bool(measures)
    size: JsonValue = {"baseline_size": run.plan.start_size}
    sized = {"estimate": bool(card.measures), "test": bool(test)}
    return replace(
        card,
        headline=f"{card.images:,} images sorted into {len(audited.classes):,} classes.",
        measures=measures,
        learning=learning,
        tuning=list(filter(None, tuning)) if choice.tuned else None,
        findings=[*card.findings, *findings],
        further={"findings": further} | {key: size for key, is_there in sized.items() if is_there},
    )


def with_assessment(
    card: Scorecard, found: Assessment, known: LabelIndex, control: SpaceName | None
) -> Scorecard:
    """What the labels show by themselves."""
    card = replace(card, examples=len(known.rows), leading=[ACCURACY], signal=found.signal)
    result, is_tuned = found.classification, found.decision.kept in WITH_TUNED
    if result is None or (estimate := result.estimate) is None or found.signal is None:
        too_few = Remark.TOO_FEW_GROUPS if known.is_grouped else Remark.TOO_FEW_LABELS
        return replace(card, findings=[] if is_tuned else [Finding(too_few)])
    validations = found.validations | (found.tuned_validations if is_tuned else {})
    accuracies = {
        n: found.like_for_like(e.estimate).scores.accuracy for n, e in validations.items()
    }
    baseline, scores = found.like_for_like(validations[START].baseline), estimate.scores
    effect = Comparison.of_estimates(baseline, estimate).effect
    compared = _encoders(accuracies, control) | {"both": accuracies.get("both")}
    first, *rest = _measures(
        Basis.HELD_OUT, scores, known.classes, baseline.scores, effect, compared
    )

    tested = set(estimate.held_out.targets.tolist())
    untested = [name for at, name in enumerate(known.classes) if at not in tested]
    findings = {
        Finding(Remark.UNSEEN_LABELS, scores.count): is_tuned,
        Finding(Remark.FOLDS, len(set(estimate.folds.tolist()))): not is_tuned,
        Finding(Remark.GROUPED): known.is_grouped,
        Finding(Remark.UNTESTED_CLASSES, names=tuple(untested)): untested,
        Finding(Remark.NEAR_COPIES, found.near_copies): (
            found.near_copies >= _MANY_NEAR_COPIES * len(known.rows)
        ),
        Finding(Remark.ALL_ALIKE, names=tuple(found.all_alike)): found.all_alike,
        Finding(Remark.SIZES_DIFFER): ADAPTED in validations and control is None,
    }
    return replace(
        card,
        measures=[replace(first, interval=result.interval), *rest],
        learning=gain(Basis.HELD_OUT, validations[START].estimate.scores.count, found.learning),
        findings=[finding for finding, applies in findings.items() if applies],
    )


def _encoders(
    accuracies: Mapping[SpaceName, float], control: SpaceName | None
) -> dict[str, float | None]:
    alone: list[Kept] = [START, ADAPTED, TUNED]
    return {name: accuracies.get(name) for name in alone} | {
        UNADAPTED: accuracies[control] if control else None
    }


def _measures(
    basis: Basis,
    scores: Scores,
    classes: tuple[str, ...],
    baseline: Scores,
    effect: Effect,
    by_encoder: Mapping[str, float | None],
) -> list[Measure]:
    count, recall = scores.count, dict(zip(classes, scores.recall, strict=True))
    accuracy = Measure(ACCURACY, basis, count, scores.accuracy, scores.interval)
    balanced = Measure(BALANCED_ACCURACY, basis, count, scores.balanced_accuracy)
    return [
        replace(
            accuracy, baseline=baseline.accuracy, against_baseline=effect, by_encoder=by_encoder
        ),
        replace(balanced, baseline=baseline.balanced_accuracy),
        Measure(RECALL, basis, count, by_class=recall),
    ]


def _worth_a_look(outcome: ClassOutcome) -> tuple[list[Finding], JsonValue]:
    """In brief, and in full for summary.json."""
    found, images = outcome.assessment, outcome.points.images
    doubtful = [(images[each.row].name, each.given, each.likely) for each in found.doubtful]
    unreached = [images[each.examples[0]].name for each in found.unreached[:1]]
    findings = [
        Finding(Remark.DOUBTFUL_LABELS, len(doubtful), doubtful),
        Finding(Remark.CONFUSED_CLASSES, names=[(e.first, e.second) for e in found.confused]),
        Finding(Remark.UNREACHED, sum(each.size for each in found.unreached), unreached),
    ]
    return [each for each in findings if each.names], {
        "doubtful_labels": [{"path": a, "given": b, "likely": c} for a, b, c in doubtful],
        "confused_classes": [
            {"classes": [each.first, each.second], "share": each.share} for each in found.confused
        ],
        "unreached_groups": [
            {"images": each.size, "examples": [images[row].name for row in each.examples]}
            for each in found.unreached
        ],
    }
