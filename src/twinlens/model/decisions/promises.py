"""Thresholds that an audit shows to keep a promise, and how a model stores them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from twinlens.model.decisions.audit import Audit, Judged
from twinlens.model.decisions.confidence import (
    RETRY_CONFIDENCE,
    REVIEW_CONFIDENCE,
    allowed_along,
    allowed_mistakes,
    fewest_to_prove,
)
from twinlens.model.decisions.rule import REVIEW_ALL, Rule
from twinlens.model.decisions.shares import Correction

_SLACK = 1e-3  # in log odds, so that rounding cannot lose the image that placed a bar
_GROWTHS = 1.25 ** np.arange(1, 14)  # of the audit, that are tried
_WORTH_KEEPING = 0.2  # of the images

Obstacle = Literal["no audit", "too few", "too many mistakes", "conflict", "outdated"]


@dataclass(frozen=True)
class Promise:
    asked: float
    obstacle: Obstacle | None = None  # None if it is made
    more_needed: int | None = None  # audited images


@dataclass(frozen=True)
class Ruling:
    rule: Rule
    recall: dict[int, Promise]  # by class
    review: Promise | None
    judged: Judged | None = None  # the whole audit, by that rule
    plain: Judged | None = None  # without the recall promises


def decide(
    audit: Audit | None, rule: Rule, recall: Mapping[int, float], max_error: float | None
) -> Ruling:
    """The bars come first, so that the images to review are chosen among the final answers."""
    if audit is None:
        return _unaudited(rule, recall, max_error)
    judged = plain = audit.judged(rule)
    promises, review = {}, None
    for kind, wanted in recall.items():
        if not np.broadcast_to(audit.asked, audit.truth.shape[1])[kind]:
            promises[kind] = Promise(wanted, "outdated")
            continue
        taken = plain.leads[:, [k for k, _ in rule.bars]] >= [bar for _, bar in rule.bars]
        leads = np.where(taken.any(axis=1) & rule.exclusive, -np.inf, plain.leads[:, kind])
        own = audit.truth[:, kind]
        promises[kind], bar = recall_bar(leads[own], wanted, len(leads), audit.worth(own))
        if bar is not None:
            rule = replace(rule, bars=(*rule.bars, (kind, min(bar - _SLACK, 0.0))))
    if rule.bars:
        judged = audit.judged(rule)
    if max_error is not None:
        fewest = fewest_to_prove(max_error, REVIEW_CONFIDENCE)
        review, below = Promise(max_error, "outdated", fewest), REVIEW_ALL
        if np.all(audit.asked):
            right = judged.right & audit.answered
            review, below = review_cut(
                judged.confidence, right, max_error, audit.worth(), audit.earlier
            )
        rule = replace(rule, review_below=below)
    return Ruling(rule, promises, review, judged, plain)


def recall_bar(
    scores: np.ndarray, wanted: float, audited: int, worth: float = 1
) -> tuple[Promise, float | None]:
    """The score that the wanted share of a class reaches, from those of its audited images.

    It is the order statistic of conformal prediction, conditional on the sample (Vovk 2012).
    """
    missed = int(allowed_mistakes(int(worth * len(scores) + 1e-9), 1 - wanted))
    if missed < 0:
        share = max(len(scores), 1) / audited
        more = math.ceil((fewest_to_prove(1 - wanted) / worth - len(scores)) / share)
        return Promise(wanted, "too few", more), None
    bar = float(np.sort(scores)[int(missed / worth)])
    return (Promise(wanted), bar) if math.isfinite(bar) else (Promise(wanted, "conflict"), None)


def review_cut(
    confidence: np.ndarray, right: np.ndarray, most: float, worth: float = 1, earlier: int = 0
) -> tuple[Promise, float]:
    """The confidence from which images are wrong at most so often.

    This is learn-then-test (Angelopoulos et al. 2021): each cut is a hypothesis, with an exact
    binomial test on the images above it.
    """
    order = np.argsort(-confidence, kind="stable")
    ranked, mistakes = confidence[order].astype(np.float32), np.cumsum(~right[order])
    can_cut = np.append(ranked[1:] < ranked[:-1], True)
    passed = np.flatnonzero(can_cut & (mistakes <= _allowed(len(order), most, worth, earlier)))
    if not len(passed):
        more = _more_to_audit(mistakes, most, worth)
        return Promise(most, "too few" if more else "too many mistakes", more), REVIEW_ALL
    # An image that is less sure than any audited one is always reviewed.
    last = passed[-1]
    below = ranked[-1] if last == len(order) - 1 else np.nextafter(ranked[last + 1], np.float32(2))
    return Promise(most), float(below)


def _allowed(count: int, most: float, worth: float, earlier: int) -> np.ndarray:
    """Mistakes among the surest 1, 2, … `count` images, of which each is `worth` so many trials."""
    trials = (worth * np.arange(1, count + 1) + 1e-9).astype(int)
    is_retry = worth * earlier >= fewest_to_prove(most, REVIEW_CONFIDENCE)
    confidence = RETRY_CONFIDENCE if is_retry else REVIEW_CONFIDENCE
    return np.r_[-1, allowed_along(max(int(trials[-1]), 1), most, confidence)][trials] / worth


def _more_to_audit(mistakes: np.ndarray, most: float, worth: float) -> int | None:
    """Until a cut passes, if further images are wrong as often. None if that takes too many."""
    count, fewest = len(mistakes), math.ceil(fewest_to_prove(most, REVIEW_CONFIDENCE) / worth)
    kept = np.arange(int(_WORTH_KEEPING * count), count) + 1
    for total in np.ceil(max(count, fewest / _GROWTHS[0]) * _GROWTHS).astype(int).tolist():
        allowed = _allowed(total, most, worth, count)[kept * total // count - 1]
        if (mistakes[kept - 1] * total / count <= allowed).any():
            return total - count
    return fewest - count if count < fewest else None


def _unaudited(rule: Rule, recall: Mapping[int, float], max_error: float | None) -> Ruling:
    promises = {kind: Promise(wanted, "no audit") for kind, wanted in recall.items()}
    if max_error is None:
        return Ruling(rule, promises, None)
    review = Promise(max_error, "no audit", fewest_to_prove(max_error, REVIEW_CONFIDENCE))
    return Ruling(replace(rule, review_below=REVIEW_ALL), promises, review)


@dataclass(frozen=True)
class Decisions:
    """What a model keeps of its run's decisions."""

    rule: Rule = field(default_factory=Rule)
    correction: Correction | None = None
    promises: tuple[str, ...] = ()  # in words, also those that could not be made

    @property
    def are_plain(self) -> bool:
        return not self.promises and self.correction is None

    def to_json(self, classes: Sequence[str]) -> dict[str, Any] | None:
        if self.are_plain:
            return None
        return {
            "bars": [[classes[kind], bar] for kind, bar in self.rule.bars],
            "review_below": self.rule.review_below,
            "confusions": self.correction and [self.correction.confusions.tolist()],
            "promises": list(self.promises),
        }

    @classmethod
    def from_json(cls, content: Mapping[str, Any], classes: Sequence[str], exclusive: bool) -> Self:
        bars = tuple((classes.index(name), float(bar)) for name, bar in content["bars"])
        confusions = content["confusions"]
        return cls(
            Rule(exclusive, bars, content["review_below"]),
            Correction(np.array(confusions[0])) if confusions and exclusive else None,
            tuple(content["promises"]),
        )
