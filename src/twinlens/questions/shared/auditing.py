"""From an audit and what was asked to a head's decisions, and to their part of a scorecard."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np

from twinlens.core.settings.suggest import AUDIT_SIZE
from twinlens.model.decisions.audit import (
    Audit,
    AuditDoubt,
    Judged,
    is_dealt_evenly,
    lopsided,
    overlaps_by_chance,
    unusually_sure,
)
from twinlens.model.decisions.confidence import (
    CONFIDENCE,
    REVIEW_CONFIDENCE,
    fewest_to_prove,
    lowest_provable,
)
from twinlens.model.decisions.promises import Decisions, Promise, Ruling, decide
from twinlens.model.decisions.rule import Rule
from twinlens.model.decisions.shares import Correction, Pool, estimate_shares
from twinlens.model.head import ClassHead
from twinlens.model.splitting import Splitter
from twinlens.questions.base import Auditable, Examples, able
from twinlens.questions.results import TradeOffs
from twinlens.questions.scorecard import (
    FEWEST_TO_TELL,
    RECALL,
    AuditSample,
    Basis,
    ErrorPromise,
    Finding,
    Measure,
    Metric,
    NextStep,
    RecallPromise,
    Remark,
    Scorecard,
    StatedPromise,
)
from twinlens.questions.shared.evidence import Evidence, rate
from twinlens.questions.shared.splitting import splitter_of, unlabelled_rows
from twinlens.runs.examples import Example, NamedAnswers
from twinlens.runs.points import PointSet

_MOST_PASSED_OVER = 0.1
_CROWDED = 0.5  # an audited image's worth, in independent trials
EXAMPLE_ERROR = 0.05  # for `NextStep.ASK_FOR_REVIEW`
_REVIEW = Metric("review", "Marked for review", spelling=",")
_UNREVIEWED = Metric("error_without_review", "Wrong without review")


@dataclass(frozen=True)
class Audited:
    """The audit's images among a run's points."""

    rows: np.ndarray  # in order
    truth: np.ndarray  # (n, classes) bool
    answered: np.ndarray
    asked: np.ndarray  # (classes,): false for a tag that it mostly leaves open
    for_shares: np.ndarray
    """Those that stand for the images without a label."""
    is_drawn: bool  # by twinlens
    was_suggested: bool  # more of them than chance explains
    splitter: Splitter  # of them and the examples
    others: np.ndarray  # the run's images that are neither


@dataclass(frozen=True)
class AuditResult:
    classes: Sequence[str]
    ruling: Ruling
    points: PointSet
    unlabelled: np.ndarray  # the run's images that have no answer, among the points
    pool: Pool  # its mean is unknown until `with_mean`
    sample: Audited | None
    counts: AuditSample | None
    answers: Audit | None  # if the sample seems random
    guesses: int  # among the examples
    due: int = 0  # answers that a drawn audit awaits, and those that the promises take besides

    @property
    def evidence(self) -> Evidence | None:
        """Of the audited images that have an answer."""
        sample, ruling = self.sample, self.ruling
        if not (sample and self.answers and ruling.judged):
            return None
        images = [self.points.images[row] for row in sample.rows[sample.answered]]
        answered = ruling.rule.exclusive, ruling.judged.only(sample.answered), images
        is_open, worth = np.tile(~sample.asked, (len(images), 1)), self.answers.worth()
        return Evidence(Basis.AUDIT, self.classes, *answered, worth=worth, is_open=is_open)

    def with_mean(self, total: np.ndarray) -> Self:
        """From the sum of the head's probabilities for the `unlabelled` images."""
        return replace(self, pool=replace(self.pool, mean=total / max(len(self.unlabelled), 1)))


def audit(
    head: ClassHead,
    examples: Examples[Any],
    points: PointSet,
    answer: Callable[[Audited], tuple[Audit, np.ndarray]],
) -> AuditResult:
    """The head gets its decisions. `answer` gives what models that were never taught the sample
    say of it, and of some of the other images."""
    classes, rule, answers, counts = head.classes, Rule(head.exclusive), None, None
    recall = {classes.index(name): share for name, share in examples.wishes.recall.items()}
    wished, due = (rule, recall, examples.wishes.max_error), 0
    if sample := _among(points, examples, classes):
        answers, others = answer(sample)
        units = sample.splitter.scenes[np.isin(sample.splitter.rows, sample.rows)]
        answers = replace(answers, units=units, asked=sample.asked, earlier=examples.tried_at)
        doubt = _lapse(examples) or _doubt(sample, answers, others, classes, rule)
        count, unasked = int(sample.answered.sum()), [*compress(classes, ~sample.asked)]
        counts = AuditSample(count, len(sample.rows) - count, doubt, unasked)
        if doubt and not counts.seems_chosen:
            hoped = decide(answers.if_the_rest_are_right(rule), *wished)
            promises = filter(None, [*hoped.recall.values(), hoped.review])
            due = counts.passed_over + max((e.more_needed or 0 for e in promises), default=0)
        answers = None if doubt else answers
    ruling = decide(answers, *wished)

    is_open = _answers(examples).open_array([each.answer for each in examples.known], classes)
    is_open &= sample.asked if sample else True
    known = points.in_order(compress(examples.known, is_open.sum(axis=1) == 0))
    count = len(points.rows)
    own = [item for item in known if points.position_of[item.image.key] < count]
    marks = _answers(examples).as_array([e.answer for e in (*own, *points.tested)], classes)
    unlabelled = unlabelled_rows(points, known)
    pool = Pool(marks, len(unlabelled), np.zeros(len(classes)))
    guesses = sum(each.is_guess for each in examples.train)
    found = AuditResult(classes, ruling, points, unlabelled, pool, sample, counts, answers, guesses)
    shown = found.evidence
    correction = Correction.of(shown.judged, shown.worth) if shown and rule.exclusive else None
    head.decisions = Decisions(ruling.rule, correction)
    return replace(found, due=due)


def _among(points: PointSet, examples: Examples[Any], classes: Sequence[str]) -> Audited | None:
    sample, place, images = points.in_order(examples.audit), points.position_of, len(points.rows)
    # No fold can take an image out of the starting encoder's weights.
    items = [each for each in sample if place[each.image.key] not in points.spaces.seen_by_start]
    answered = np.array([item.answer is not None for item in items], bool)
    if not answered.any():
        return None
    is_open = _answers(examples).open_array([item.answer or () for item in items], classes)
    asked = is_open.mean(axis=0) <= _MOST_PASSED_OVER
    if not (answered := answered & ~(is_open & asked).any(axis=1)).any() or not asked.any():
        return None

    def overlap(others: Iterable[str]) -> tuple[np.ndarray, bool]:
        keys = {key for key in others if place.get(key, images) < images}
        both = np.array([item.image.key in keys for item in items])
        return both, overlaps_by_chance(int(both.sum()), len(keys), len(items), images)

    # Unless the audit was given as labels too, one that had a label is counted exactly.
    labelled, by_chance = overlap(item.image.key for item in examples.train)
    known: dict[str, Example[Any]] = {}
    for item in (*examples.train, *sample):  # either table may name the group
        if item.group or item.image.key not in known:
            known[item.image.key] = item
    return Audited(
        np.array([place[item.image.key] for item in items]),
        _answers(examples).as_array([item.answer for item in items], classes) & asked,
        answered,
        asked,
        answered & ~labelled if by_chance and (answered & ~labelled).any() else answered,
        bool(overlap(examples.drawn)[0].all()),
        not overlap(examples.suggested)[1],
        splitter_of(points, points.in_order(known.values())),
        unlabelled_rows(points, [*known.values()]),
    )


def _answers(examples: Examples[Any]) -> NamedAnswers[Any]:
    return able(examples.asked.question, Auditable, "--audit").answers


def _lapse(examples: Examples[Any]) -> AuditDoubt | None:
    """What has come since the answers, and takes their proof away."""
    if examples.has_changed:
        return AuditDoubt("unlike")
    if any(each.is_guess for each in examples.train):  # they may repeat what the audit taught
        return AuditDoubt("guesses")
    return next((AuditDoubt("outdated", name) for name in examples.newer_than_audit), None)


def _doubt(
    sample: Audited, answers: Audit, others: np.ndarray, classes: Sequence[str], rule: Rule
) -> AuditDoubt | None:
    if (~sample.answered).mean() > _MOST_PASSED_OVER:
        return AuditDoubt("gaps")
    if sample.is_drawn:
        return None
    if sample.was_suggested:
        return AuditDoubt("suggested")
    if sample.truth.sum() == sample.answered.sum() and is_dealt_evenly(sample.truth.sum(axis=0)):
        return AuditDoubt("even")
    audited, unknown = (Judged.unknown(rule, each) for each in (answers.probabilities, others))
    if not len(answers.reference):
        # Some of the others may have taught what is normal, so their confidence differs rightly.
        return lopsided(audited, unknown, classes)
    audited = audited.only(np.asarray(answers.alone))
    unknown = unknown.only(np.asarray(answers.reference_alone))
    return lopsided(audited, unknown, classes) or unusually_sure(audited, unknown)


def with_decisions(
    card: Scorecard, audited: AuditResult, evidence: Sequence[Evidence], review: int
) -> tuple[Scorecard, TradeOffs]:
    """With the mistakes, the shares and the promises. `review` counts the marked files."""
    sample, audit, ruling = audited.sample, audited.answers, audited.ruling
    names, pool, below = audited.classes, audited.pool, ruling.rule.review_below
    card = replace(card, audit=audited.counts, auditable=len(audited.points.rows))
    card = replace(card, is_all_answered=not pool.unlabelled)
    by_basis = {each.basis: each for each in evidence}
    if audited.guesses:
        by_basis.pop(Basis.HELD_OUT, None)
        measures = [each for each in card.measures if each.basis is not Basis.HELD_OUT]
        findings = [*card.findings, Finding(Remark.GUESSED_LABELS, audited.guesses)]
        further = {key: each for key, each in card.further.items() if key != "estimate"}
        card = replace(card, measures=measures, findings=findings, further=further)
        card = replace(card, learning=None, signal=None)
    if best := next(filter(None, map(by_basis.get, card.bases)), None):
        card = replace(card, mistakes=best.mistakes())
    if below is not None and (test := by_basis.get(Basis.TEST)):
        card = replace(card, measures=[*card.measures, *_reviewed(test.judged, below)])
    if sample and audit and (sample.for_shares.sum() >= FEWEST_TO_TELL or not pool.unlabelled):
        shares = estimate_shares(audit, sample.for_shares, pool, ruling.rule.exclusive)
        rows = compress(zip(names, *(each.tolist() for each in shares), strict=True), sample.asked)
        classes = {
            name: replace(card.classes[name], share=share, share_interval=tuple(interval))
            for name, share, interval in rows
        }
        card = replace(card, classes={**card.classes, **classes})
    if ruling.review:
        stated = _stated(ruling.review, audited, REVIEW_CONFIDENCE)
        card = replace(card, max_error=ErrorPromise(**vars(stated), review=review))
    card = replace(card, recall={names[k]: _recall(card, k, audited) for k in ruling.recall})
    return replace(card, to_audit=_to_audit(card, audited.due)), TradeOffs(best, below)


def _reviewed(test: Judged, below: float) -> list[Measure]:
    """How --max-error does on the test images."""
    passed = test.confidence >= below
    error = float((~test.right[passed]).mean()) if passed.any() else None
    return [
        Measure(_REVIEW, Basis.TEST, len(passed), int((~passed).sum())),
        Measure(_UNREVIEWED, Basis.TEST, len(passed), error),
    ]


def audit_steps(card: Scorecard) -> list[NextStep]:
    if (audit := card.audit) and (
        audit.unasked or (audit.doubt and audit.doubt.sign == "outdated")
    ):
        return [NextStep.SETTLE_AUDIT]
    if audit is None or not audit.tells:
        return [NextStep.AUDIT] if card.to_audit else []
    review, interval = card.max_error, card.measured(Basis.AUDIT)[0].interval
    steps = {
        NextStep.AUDIT_MORE: card.to_audit,
        NextStep.REVIEW: review and not review.obstacle and review.review,
        NextStep.ASK_FOR_REVIEW: not card.promises and interval and interval[0] < 1 - EXAMPLE_ERROR,
    }
    return [step for step, applies in steps.items() if applies]


def _to_audit(card: Scorecard, due: int) -> int:
    """For a first word, and for all the promises that could not be made."""
    if card.has(Remark.GUESSED_LABELS):  # beside which an audit proves nothing
        return 0
    least = 0 if card.audit and card.audit.tells else AUDIT_SIZE
    more = [
        e.more_needed or 0 for e in card.promises if e.obstacle not in ("outdated", "few groups")
    ]
    return min(due or max([least, *more]), card.left_to_audit)


def _stated(promise: Promise, audited: AuditResult, confidence: float) -> StatedPromise:
    obstacle: str | None = promise.obstacle
    if audited.counts and (doubt := audited.counts.doubt):
        obstacle = "outdated" if doubt.sign == "outdated" else "not random"
    elif obstacle == "too few" and audited.answers and audited.answers.worth() < _CROWDED:
        is_beyond = (promise.more_needed or 0) > audited.pool.unlabelled
        obstacle = "few groups" if is_beyond else obstacle
    confident = None if obstacle else confidence
    return StatedPromise(promise.asked, obstacle, confident, promise.more_needed)


def _recall(card: Scorecard, kind: int, audited: AuditResult) -> RecallPromise:
    promise, evidence, plain = audited.ruling.recall[kind], audited.evidence, audited.ruling.plain
    needed = fewest_to_prove(1 - promise.asked)
    found = RecallPromise(**vars(_stated(promise, audited, CONFIDENCE)), needed_of_class=needed)
    if not (evidence and plain and audited.answers) or promise.obstacle == "outdated":
        predicted = card.classes[audited.classes[kind]].predicted
        return replace(found, more_needed=math.ceil(needed * card.images / max(predicted, 1)))
    members, plain = int(evidence.judged.truth[:, kind].sum()), plain.only(audited.answers.answered)
    false, before = ((each.said & ~each.truth)[:, kind] for each in (evidence.judged, plain))
    is_member, worth = audited.answers.truth[:, kind], audited.answers.worth
    alarms = rate(RECALL, Basis.AUDIT, false[~evidence.judged.truth[:, kind]], worth(~is_member))
    return replace(
        found,
        needed_of_class=math.ceil(needed / worth(is_member)),
        audited=members,
        provable=math.floor(100 * (1 - lowest_provable(int(members * worth(is_member))))) / 100,
        false_alarm_rate=alarms.value or 0.0,
        false_alarm_interval=alarms.interval,
        false_alarms=round(false.mean() * audited.pool.unlabelled),
        false_alarms_before=round(before.mean() * audited.pool.unlabelled),
    )
