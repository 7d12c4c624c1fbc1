"""The classifier's scorecard."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from pydantic import JsonValue

from twinlens.core.settings.refit import ADAPTED, START, TUNED, WITH_TUNED, Kept
from twinlens.model.classify.assessment import Assessment
from twinlens.model.classify.comparing import Comparison, Effect
from twinlens.model.classify.estimate import Scores
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.spaces.by_encoder import UNADAPTED, SpaceName
from twinlens.questions.classes.outcome import Outcome
from twinlens.questions.scorecard import (
    ACCURACY,
    BALANCED_ACCURACY,
    RECALL,
    Basis,
    ClassCount,
    Finding,
    Measure,
    Metric,
    Remark,
    Scorecard,
    Step,
)
from twinlens.questions.shared.audits.scoring import (
    audit_measures,
    audit_steps,
    review_measures,
    with_audit,
)
from twinlens.questions.shared.results import detail_of, gains

_CALIBRATION = Metric("calibration_error", "Calibration error")
_MANY_NEAR_COPIES = 0.1  # of the labels
_WEAK = 0.7  # an accuracy, under which more labels come before an audit


def unlabelled_scorecard(outcome: Outcome) -> Scorecard:
    run, decision = outcome.run, outcome.assessment.decision
    images, detail = len(run.manifest.own), detail_of(run)
    return Scorecard(
        headline=f"{images:,} images are ready to be labelled.",
        kept=decision.kept,
        images=images,
        decision=decision,
        sizes={name: each.preprocessing.size for name, each in run.encoders.items()},
        detail=detail,
        findings=[Finding(Remark.NO_LABELS)],
        steps=[Step.START_LABELLING, Step.BRING_LABELS, *[Step.ENLARGE] * bool(detail.loss)],
    )


def scorecard_of(outcome: Outcome, review: int) -> Scorecard:
    """`review` counts the images that are marked for it."""
    run, found, known, test = outcome.run, outcome.assessment, outcome.known, outcome.test
    audit, untaught = outcome.audit, unlabelled_scorecard(outcome)
    assert known is not None and audit is not None and found.classification is not None
    predicted = found.classification.predicted[: len(outcome.points.rows)]
    counts = (
        np.bincount(e, minlength=len(known.classes)).tolist() for e in (known.targets, predicted)
    )
    card = with_assessment(untaught, found, known, run.control)

    measures = [*audit_measures(audit), *card.measures]
    if test:
        compared = _encoders(test.accuracies, run.control)
        measures += _measures(
            Basis.TEST, test.scores, test.classes, test.baseline, test.against_baseline, compared
        )
        measures.append(
            Measure(_CALIBRATION, Basis.TEST, test.scores.count, test.calibration_error)
        )
        measures += review_measures(test.evidence.judged, outcome.rule)
        tested = gains((test.learning, test.scores.count), (None, 0))
        card = replace(card, learning=next(iter(tested), card.learning))
    if (choice := found.choice).tuned:
        on_test = (test.tuning, test.scores.count) if test else (None, 0)
        card = replace(card, tuning=gains(on_test, (choice.comparison, choice.labels)))
    findings, further = _worth_a_look(outcome)
    findings += [Finding(Remark.SUGGESTED)] * outcome.suggested
    if measures:
        findings.append(Finding(Remark.TOKEN_BASELINE, run.plan.start_size))
    size: JsonValue = {"baseline_size": run.plan.start_size}
    sized = {"estimate": bool(card.measures), "test": bool(test)}
    card = replace(
        card,
        headline=f"{card.images:,} images sorted into {len(known.classes):,} classes.",
        measures=measures,
        classes={name: ClassCount(*own) for name, *own in zip(known.classes, *counts, strict=True)},
        mistakes=outcome.evidence.mistakes() if outcome.evidence else None,
        findings=[*card.findings, *findings],
        further={"findings": further} | {key: size for key, is_there in sized.items() if is_there},
    )
    card = with_audit(card, audit, review)
    return replace(card, steps=_steps(card))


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
    learnt = gains((None, 0), (found.learning, validations[START].estimate.scores.count))
    return replace(
        card,
        measures=[replace(first, interval=result.interval), *rest],
        learning=next(iter(learnt), None),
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


def _worth_a_look(outcome: Outcome) -> tuple[list[Finding], JsonValue]:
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


def _steps(card: Scorecard) -> list[Step]:
    enlarge = [Step.ENLARGE] * bool(card.detail.loss)
    if card.signal == "absent":
        return [Step.CHECK_LABELS, *enlarge]
    label, audit = [Step.LABEL, Step.ADD_LABELS], audit_steps(card)
    is_weak = all((each.value or 0) < _WEAK for each in card.figures) and not card.promises
    check = [Step.CHECK_LABELS] * (card.signal == "unproven")
    return [
        *check,
        *(label + enlarge + audit if is_weak else audit + label + enlarge),
        Step.PREDICT,
    ]
