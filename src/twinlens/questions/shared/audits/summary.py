"""The audit's and the promises' part of summary.json, and what a model keeps of them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from twinlens.model.classify.comparing import Comparison
from twinlens.model.decisions.audit import Judged
from twinlens.model.decisions.bounds import fewest_to_prove, lowest_provable
from twinlens.model.decisions.confidence import CONFIDENCE, REVIEW_CONFIDENCE, wilson
from twinlens.model.decisions.counting import Correction
from twinlens.model.decisions.promises import Promise
from twinlens.model.decisions.rule import Rule
from twinlens.model.decisions.shares import Pool, estimate_shares
from twinlens.model.decisions.stored import Decisions
from twinlens.questions.shared.audits.hearing import Hearing
from twinlens.questions.shared.audits.words import FEWEST_TO_TELL, promise_sentences
from twinlens.runs.summary import Summary


def with_audit(
    summary: Summary,
    hearing: Hearing,
    pool: Pool,
    review: int,
    baseline_right: np.ndarray | None = None,
) -> Summary:
    """`review` counts the marked images. `baseline_right` is for the whole audit."""
    found = summary.copy()
    shares = _shares(hearing, pool)
    found["classes"] = {n: own | shares[n] for n, own in summary["classes"].items()}
    if sample := hearing.sample:
        found["audit"] = {
            "images": int(sample.answered.sum()),
            "passed_over": int((~sample.answered).sum()),
            "is_random": hearing.doubt is None,
            "seems_chosen": hearing.doubt is not None and not sample.has_gaps,
            "doubt": hearing.doubt,
        }
        if (judged := hearing.judged) and hearing.audit:
            baseline = None if baseline_right is None else baseline_right[sample.answered]
            found["audit"] |= scores_of(judged, hearing.classes, baseline, hearing.audit.worth)
    ruling, decisions = hearing.ruling, dict[str, Any]()
    if ruling.review:
        decisions["max_error"] = _promise(ruling.review, hearing, REVIEW_CONFIDENCE) | {
            "review": review
        }
    if ruling.recall:
        names = hearing.classes
        counts = [summary["classes"][name]["predicted"] for name in names]
        decisions["recall"] = {
            names[k]: _recall(k, hearing, pool, counts[k]) for k in ruling.recall
        }
    return found | ({"decisions": decisions} if decisions else {})


def decisions_of(hearing: Hearing, summary: Summary) -> Decisions:
    rule, judged = hearing.ruling.rule, hearing.judged
    correction = Correction.of(judged, rule.exclusive) if judged else None
    return Decisions(rule, correction, tuple(promise_sentences(summary)))


def review_on(test: Judged, rule: Rule) -> dict[str, Any]:
    """How --max-error does on the test images."""
    passed = test.confidence >= (rule.review_below or 0)
    error = float((~test.right[passed]).mean()) if passed.any() else None
    return {"review": int((~passed).sum()), "error_without_review": error}


def scores_of(
    judged: Judged, classes: Sequence[str], baseline_right: np.ndarray | None, worth: float = 1
) -> dict[str, Any]:
    right, found = judged.right, (judged.said & judged.truth).sum(axis=0)
    recall, precision = (
        [
            hits / count if count else None
            for hits, count in zip(found.tolist(), counts, strict=True)
        ]
        for counts in (judged.truth.sum(axis=0).tolist(), judged.said.sum(axis=0).tolist())
    )
    seen = [each for each in recall if each is not None]
    scores = {
        "images": len(right),
        "accuracy": float(right.mean()),
        "interval": list(wilson(float(right.mean()), worth * len(right))),
        "balanced_accuracy": float(np.mean(seen)) if seen else None,
        "recall": dict(zip(classes, recall, strict=True)),
        "precision": dict(zip(classes, precision, strict=True)),
    }
    if baseline_right is None:
        return scores
    compared = Comparison.of(baseline_right, right, np.arange(len(right)))
    return scores | {"baseline_accuracy": compared.before, "against_baseline": compared.effect}


def _shares(hearing: Hearing, pool: Pool) -> dict[str, dict[str, Any]]:
    sample, audit = hearing.sample, hearing.audit
    if not sample or not audit or (sample.for_shares.sum() < FEWEST_TO_TELL and pool.unlabelled):
        return {name: {"share": None, "share_interval": None} for name in hearing.classes}
    found = estimate_shares(audit, sample.for_shares, pool, hearing.ruling.rule.exclusive)
    return {
        name: {"share": float(share), "share_interval": interval.tolist()}
        for name, share, interval in zip(hearing.classes, *found, strict=True)
    }


def _promise(promise: Promise, hearing: Hearing, confidence: float) -> dict[str, Any]:
    return {
        "asked": promise.asked,
        "promised": promise.obstacle is None,
        "confidence": None if promise.obstacle else confidence,
        "obstacle": "not random" if hearing.doubt else promise.obstacle,
        "more_needed": promise.more_needed,
    }


def _recall(kind: int, hearing: Hearing, pool: Pool, predicted: int) -> dict[str, Any]:
    promise, judged, plain = hearing.ruling.recall[kind], hearing.judged, hearing.ruling.plain
    needed = fewest_to_prove(1 - promise.asked)
    found = _promise(promise, hearing, CONFIDENCE) | {"needed_of_class": needed}
    if judged is None or plain is None or hearing.audit is None:
        return found | {"more_needed": math.ceil(needed * pool.size / max(predicted, 1))}
    audited = int(judged.truth[:, kind].sum())
    false, before = (
        (each.said & ~each.truth)[:, kind] for each in (judged, plain.only(hearing.audit.answered))
    )
    return found | {
        "audited": audited,
        "provable": math.floor(100 * (1 - lowest_provable(audited))) / 100,
        "false_alarm_rate": float(false.sum() / max(len(false) - audited, 1)),
        "false_alarms": round(false.mean() * pool.unlabelled),
        "false_alarms_before": round(before.mean() * pool.unlabelled),
    }
