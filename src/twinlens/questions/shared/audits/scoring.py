"""The audit's part of a scorecard: its figures, the shares and the promises."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from twinlens.core.settings.suggest import AUDIT_SIZE
from twinlens.model.choosing import Comparison
from twinlens.model.decisions.audit import Judged
from twinlens.model.decisions.confidence import (
    CONFIDENCE,
    REVIEW_CONFIDENCE,
    fewest_to_prove,
    lowest_provable,
    wilson,
)
from twinlens.model.decisions.promises import Decisions, Promise
from twinlens.model.decisions.rule import Rule
from twinlens.model.decisions.shares import Correction, estimate_shares
from twinlens.questions.scorecard import (
    ACCURACY,
    BALANCED_ACCURACY,
    FEWEST_TO_TELL,
    PRECISION,
    RECALL,
    Asked,
    AuditSample,
    Basis,
    ErrorPromise,
    Measure,
    Metric,
    RecallPromise,
    Scorecard,
    Step,
)
from twinlens.questions.shared.audits.auditing import AuditResult

EXAMPLE_ERROR = 0.05  # for `Step.ASK_FOR_REVIEW`
_REVIEW = Metric("review", "Marked for review", spelling=",")
_UNREVIEWED = Metric("error_without_review", "Wrong without review")


def rate(metric: Metric, basis: Basis, happened: np.ndarray, worth: float = 1) -> Measure:
    """`worth` is that of each image, in independent trials."""
    if not (count := len(happened)):
        return Measure(metric, basis, 0)
    share = float(happened.mean())
    return Measure(metric, basis, count, share, wilson(share, worth * count))


def measures_of(
    judged: Judged,
    classes: Sequence[str],
    basis: Basis,
    baseline_right: np.ndarray | None = None,
    accuracy: Metric = ACCURACY,
    worth: float = 1,
) -> list[Measure]:
    """The accuracy comes first. An image counts as right if all of its answer is."""
    right, count = judged.right, len(judged.right)
    first = rate(accuracy, basis, right, worth)
    if baseline_right is not None:
        compared = Comparison.of(baseline_right, right, np.arange(count))
        first = replace(first, baseline=compared.before, against_baseline=compared.effect)

    def by_class(metric: Metric, happened: np.ndarray, among: np.ndarray) -> Measure:
        own = {n: rate(metric, basis, happened[among[:, k], k]) for k, n in enumerate(classes)}
        values, ends = {n: e.value for n, e in own.items()}, {n: e.interval for n, e in own.items()}
        return Measure(metric, basis, count, by_class=values, class_intervals=ends)

    recall = by_class(RECALL, judged.said, judged.truth)
    # The mean recall of tags is no accuracy, and is not stated as one.
    mean = BALANCED_ACCURACY if accuracy is ACCURACY else replace(BALANCED_ACCURACY, name="")
    balanced = Measure(mean, basis, count, mean_of(recall.by_class.values()))
    return [first, balanced, recall, by_class(PRECISION, judged.truth, judged.said)]


def mean_of(values: Iterable[float | None]) -> float | None:
    known = [each for each in values if each is not None]
    return float(np.mean(known)) if known else None


def audit_measures(audited: AuditResult, accuracy: Metric = ACCURACY) -> list[Measure]:
    if not (judged := audited.judged) or not audited.answers:
        return []
    worth, baseline_right = audited.answers.worth, audited.baseline_right
    return measures_of(judged, audited.classes, Basis.AUDIT, baseline_right, accuracy, worth)


def review_measures(test: Judged, rule: Rule) -> list[Measure]:
    """How --max-error does on the test images."""
    if rule.review_below is None:
        return []
    passed = test.confidence >= rule.review_below
    error = float((~test.right[passed]).mean()) if passed.any() else None
    return [
        Measure(_REVIEW, Basis.TEST, len(passed), int((~passed).sum())),
        Measure(_UNREVIEWED, Basis.TEST, len(passed), error),
    ]


def decisions_of(audited: AuditResult) -> Decisions:
    """The promises are added once they have been put in words."""
    rule, judged = audited.ruling.rule, audited.judged
    return Decisions(rule, Correction.of(judged, rule.exclusive) if judged else None)


def with_audit(card: Scorecard, audited: AuditResult, review: int) -> Scorecard:
    """`review` counts the marked images."""
    sample, audit, ruling = audited.sample, audited.answers, audited.ruling
    names, pool = audited.classes, audited.pool
    if sample:
        counts = int(sample.answered.sum()), int((~sample.answered).sum())
        seems_chosen = audited.doubt is not None and not sample.has_gaps
        card = replace(card, audit=AuditSample(*counts, audited.doubt, seems_chosen))
    if sample and audit and (sample.for_shares.sum() >= FEWEST_TO_TELL or not pool.unlabelled):
        shares = estimate_shares(audit, sample.for_shares, pool, ruling.rule.exclusive)
        classes = {
            name: replace(card.classes[name], share=share, share_interval=tuple(interval))
            for name, share, interval in zip(names, *(e.tolist() for e in shares), strict=True)
        }
        card = replace(card, classes=classes)
    if ruling.review:
        asked = _asked(ruling.review, audited, REVIEW_CONFIDENCE)
        card = replace(card, max_error=ErrorPromise(**vars(asked), review=review))
    recall = {
        names[k]: _recall(k, audited, card.classes[names[k]].predicted) for k in ruling.recall
    }
    card = replace(card, recall=recall)
    return replace(card, to_audit=_to_audit(card))


def audit_steps(card: Scorecard) -> list[Step]:
    if card.audit is None or not card.audit.tells:
        return [] if card.audit and card.audit.images == card.images else [Step.AUDIT]
    review, interval = card.max_error, card.measured(Basis.AUDIT)[0].interval
    steps = {
        Step.AUDIT_MORE: card.to_audit,
        Step.REVIEW: review and not review.obstacle and review.review,
        Step.ASK_FOR_REVIEW: not card.promises and interval and interval[0] < 1 - EXAMPLE_ERROR,
    }
    return [step for step, applies in steps.items() if applies]


def _to_audit(card: Scorecard) -> int:
    """For a first word, and for all the promises that could not be made."""
    audit, least = card.audit, AUDIT_SIZE
    if audit and audit.tells:
        least = 0
    elif audit and audit.doubt and not audit.seems_chosen:
        least = audit.passed_over
    return min(max([least, *(each.more_needed or 0 for each in card.promises)]), card.left_to_audit)


def _asked(promise: Promise, audited: AuditResult, confidence: float) -> Asked:
    obstacle = "not random" if audited.doubt else promise.obstacle
    return Asked(promise.asked, obstacle, None if obstacle else confidence, promise.more_needed)


def _recall(kind: int, audited: AuditResult, predicted: int) -> RecallPromise:
    promise, judged, plain = audited.ruling.recall[kind], audited.judged, audited.ruling.plain
    needed = fewest_to_prove(1 - promise.asked)
    found = RecallPromise(**vars(_asked(promise, audited, CONFIDENCE)), needed_of_class=needed)
    if judged is None or plain is None or audited.answers is None:
        return replace(found, more_needed=math.ceil(needed * audited.pool.size / max(predicted, 1)))
    members = int(judged.truth[:, kind].sum())
    false, before = (
        (each.said & ~each.truth)[:, kind]
        for each in (judged, plain.only(audited.answers.answered))
    )
    return replace(
        found,
        audited=members,
        provable=math.floor(100 * (1 - lowest_provable(members))) / 100,
        false_alarm_rate=float(false.sum() / max(len(false) - members, 1)),
        false_alarms=round(false.mean() * audited.pool.unlabelled),
        false_alarms_before=round(before.mean() * audited.pool.unlabelled),
    )
