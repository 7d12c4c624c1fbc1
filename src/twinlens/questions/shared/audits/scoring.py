"""The audit's part of a scorecard: its figures, the shares and the promises."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from twinlens.core.settings.suggest import AUDIT_SIZE
from twinlens.model.classify.comparing import Comparison
from twinlens.model.decisions.audit import Judged
from twinlens.model.decisions.bounds import fewest_to_prove, lowest_provable
from twinlens.model.decisions.confidence import CONFIDENCE, REVIEW_CONFIDENCE, wilson
from twinlens.model.decisions.counting import Correction
from twinlens.model.decisions.promises import Promise
from twinlens.model.decisions.rule import Rule
from twinlens.model.decisions.shares import Pool, estimate_shares
from twinlens.model.decisions.stored import Decisions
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
from twinlens.questions.shared.audits.hearing import Hearing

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


def audit_measures(
    hearing: Hearing, baseline_right: np.ndarray | None = None, accuracy: Metric = ACCURACY
) -> list[Measure]:
    """`baseline_right` is for the images that have an answer."""
    if not (judged := hearing.judged) or not hearing.audit:
        return []
    worth = hearing.audit.worth
    return measures_of(judged, hearing.classes, Basis.AUDIT, baseline_right, accuracy, worth)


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


def decisions_of(hearing: Hearing) -> Decisions:
    """The promises are added once they have been put in words."""
    rule, judged = hearing.ruling.rule, hearing.judged
    return Decisions(rule, Correction.of(judged, rule.exclusive) if judged else None)


def with_audit(card: Scorecard, hearing: Hearing, pool: Pool, review: int) -> Scorecard:
    """`review` counts the marked images."""
    sample, audit, ruling, names = hearing.sample, hearing.audit, hearing.ruling, hearing.classes
    if sample:
        counts = int(sample.answered.sum()), int((~sample.answered).sum())
        seems_chosen = hearing.doubt is not None and not sample.has_gaps
        card = replace(card, audit=AuditSample(*counts, hearing.doubt, seems_chosen))
    if sample and audit and (sample.for_shares.sum() >= FEWEST_TO_TELL or not pool.unlabelled):
        shares = estimate_shares(audit, sample.for_shares, pool, ruling.rule.exclusive)
        classes = {
            name: replace(card.classes[name], share=share, share_interval=tuple(interval))
            for name, share, interval in zip(names, *(e.tolist() for e in shares), strict=True)
        }
        card = replace(card, classes=classes)
    if ruling.review:
        asked = _asked(ruling.review, hearing, REVIEW_CONFIDENCE)
        card = replace(card, max_error=ErrorPromise(**vars(asked), review=review))
    recall = {
        names[k]: _recall(k, hearing, pool, card.classes[names[k]].predicted) for k in ruling.recall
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


def _asked(promise: Promise, hearing: Hearing, confidence: float) -> Asked:
    obstacle = "not random" if hearing.doubt else promise.obstacle
    return Asked(promise.asked, obstacle, None if obstacle else confidence, promise.more_needed)


def _recall(kind: int, hearing: Hearing, pool: Pool, predicted: int) -> RecallPromise:
    promise, judged, plain = hearing.ruling.recall[kind], hearing.judged, hearing.ruling.plain
    needed = fewest_to_prove(1 - promise.asked)
    found = RecallPromise(**vars(_asked(promise, hearing, CONFIDENCE)), needed_of_class=needed)
    if judged is None or plain is None or hearing.audit is None:
        return replace(found, more_needed=math.ceil(needed * pool.size / max(predicted, 1)))
    audited = int(judged.truth[:, kind].sum())
    false, before = (
        (each.said & ~each.truth)[:, kind] for each in (judged, plain.only(hearing.audit.answered))
    )
    return replace(
        found,
        audited=audited,
        provable=math.floor(100 * (1 - lowest_provable(audited))) / 100,
        false_alarm_rate=float(false.sum() / max(len(false) - audited, 1)),
        false_alarms=round(false.mean() * pool.unlabelled),
        false_alarms_before=round(before.mean() * pool.unlabelled),
    )
