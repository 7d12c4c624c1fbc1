"""An audit and its promises in words. A model keeps the promises' claims, to repeat them."""

from twinlens.core.system.console import counted, listed_briefly, percent
from twinlens.pages import phrases
from twinlens.questions.scorecard import (
    AuditSample,
    ErrorPromise,
    RecallPromise,
    Scorecard,
    StatedPromise,
)

_LAPSES = "gaps", "unlike", "guesses", "outdated"  # signs that leave its draw a random one


def audit_doubt(audit: AuditSample) -> str | None:
    if (doubt := audit.doubt) is None:
        return None
    counts = {"passed_over": audit.passed_over, "drawn": audit.images + audit.passed_over}
    return phrases.AUDIT_DOUBTS[doubt.sign].format(**vars(doubt), **counts)


def audit_caveats(audit: AuditSample) -> list[str]:
    if audit.doubt:
        why = "proves nothing now" if audit.doubt.sign in _LAPSES else "is no random sample"
        return [f"The audit {why}: {audit_doubt(audit)}."]
    if not audit.tells:
        return [f"The audit has {counted(audit.images, 'image')}, too few to say more."]
    passed_over = phrases.PASSED_OVER.format(counted(audit.passed_over, "image"))
    unasked = phrases.UNASKED.format(listed_briefly(audit.unasked))
    return [passed_over] * bool(audit.passed_over) + [unasked] * bool(audit.unasked)


def promises_of(card: Scorecard) -> list[tuple[str, str]]:
    """What holds for any images like the run's, each with its price in this run or the remedy."""
    found = [_recall(card, name, each) for name, each in card.recall.items()]
    return found + ([_review(card, card.max_error)] if card.max_error else [])


def exactly(promise: StatedPromise) -> str:
    return f"{100 * promise.asked:.6g}%"


def _review(card: Scorecard, review: ErrorPromise) -> tuple[str, str]:
    if review.obstacle:
        why, remedy = _obstacle(card, review)
        claim = f"No promise of at most {exactly(review)} mistakes: {why}."
        return f"{claim} So every prediction is marked for review.", remedy
    count = review.review
    return (
        f"Images that are not marked for review are wrong at most {exactly(review)} of the time "
        f"({review.confidence:.0%} confidence).",
        f"That leaves {count:,} to check, {percent(count / card.images, 1)} of all the images.",
    )


def _recall(card: Scorecard, name: str, recall: RecallPromise) -> tuple[str, str]:
    asked, truth = exactly(recall), card.truths.get(name, name)
    if recall.obstacle:
        why, remedy = _obstacle(card, recall)
        if remedy and recall.obstacle not in ("conflict", "few groups"):
            needs = f"It needs {recall.needed_of_class:,} audited {truth} images"
            has = "" if recall.audited is None else f" and has {recall.audited:,}"
            less = f" Or ask for {recall.provable:.0%}." if (recall.provable or 0) >= 0.5 else ""
            remedy = f"{needs}{has}. {remedy}{less}"
        return f"No promise to find {asked} of the {truth} images: {why}.", remedy
    passed, price = card.audit.passed_over if card.audit else 0, []
    but = f", but for images like the {passed:,} that were passed over" * bool(passed)
    # Where the rate of false alarms is a leading figure, it has been stated.
    if (ends := recall.false_alarm_interval) and not card.fates:
        rate, low, high = map(percent, (recall.false_alarm_rate or 0, *ends))
        price.append(f"So are {rate} of the other images (probably {low} to {high}).")
    if count := recall.false_alarms:
        before = recall.false_alarms_before
        without = f"; without the promise, {before:,}" * (before != count)
        alarms = counted(count, "false alarm")
        price.append(f"Expect about {alarms} among the unlabelled images{without}.")
    return (
        f"Of {truth} images like those audited, at least {asked} are {card.fate(name)} "
        f"({recall.confidence:.0%} confidence){but}.",
        " ".join(price),
    )


def _obstacle(card: Scorecard, promise: StatedPromise) -> tuple[str, str]:
    """And its remedy. That of a lapsed audit is told with the audit."""
    doubt, more = card.audit and card.audit.doubt, promise.more_needed or 0
    obstacle = doubt.sign if doubt and doubt.sign in _LAPSES else str(promise.obstacle)
    remedy = f"Audit about {more:,} {'more' if obstacle == 'too few' else 'random'} images."
    if more > card.left_to_audit:
        remedy += " The run lacks that many, so first give it more with twinlens add."
    why, *own = phrases.OBSTACLES[obstacle]
    return why, own[0] if own else remedy
