"""From an audit and what was asked to a head's decisions, for every question that has audits."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from twinlens.model.choosing import Choice
from twinlens.model.classify.assessment import Answering, cross_fit, probabilities_at
from twinlens.model.classify.classifier import Classifier
from twinlens.model.decisions.audit import (
    REFERENCE,
    Audit,
    AuditDoubt,
    Judged,
    is_dealt_evenly,
    lopsided,
    overlaps_by_chance,
    unusually_sure,
)
from twinlens.model.decisions.promises import Ruling, decide
from twinlens.model.decisions.rule import Rule
from twinlens.model.decisions.shares import Pool
from twinlens.model.head import ClassHead
from twinlens.model.spaces.features import sample_positions
from twinlens.model.splitting import Splitter
from twinlens.questions.base import Auditable, Examples, able
from twinlens.questions.shared.splitting import splitter_of, unlabelled_rows
from twinlens.runs.examples import Example
from twinlens.runs.points import PointSet

_MOST_PASSED_OVER = 0.1


@dataclass(frozen=True)
class Audited:
    """The audit's images among a run's points."""

    rows: np.ndarray  # in order
    truth: np.ndarray  # (n, classes) bool
    answered: np.ndarray
    for_shares: np.ndarray
    """Those that stand for the images without a label."""
    is_drawn: bool  # by twinlens
    was_suggested: bool  # more of them than chance explains
    splitter: Splitter  # of them and the examples
    others: np.ndarray  # the run's images that are neither

    @property
    def has_gaps(self) -> bool:
        return bool((~self.answered).mean() > _MOST_PASSED_OVER)


@dataclass(frozen=True)
class AuditResult:
    classes: Sequence[str]
    ruling: Ruling
    unlabelled: np.ndarray  # the run's images that have no answer, among the points
    pool: Pool  # its mean is unknown until `with_mean`
    sample: Audited | None = None
    doubt: AuditDoubt | None = None
    answers: Audit | None = None  # if the sample seems random
    baseline_right: np.ndarray | None = None  # for the audited images that have an answer

    @property
    def judged(self) -> Judged | None:
        """The audited images that have an answer."""
        found = self.ruling.judged
        return found.only(self.answers.answered) if found and self.answers else None

    def with_mean(self, total: np.ndarray) -> Self:
        """From the sum of the head's probabilities for the `unlabelled` images."""
        return replace(self, pool=replace(self.pool, mean=total / max(len(self.unlabelled), 1)))


def audit(
    head: ClassHead,
    examples: Examples[Any],
    points: PointSet,
    answer: Callable[[Audited], tuple[Audit, np.ndarray]],
) -> AuditResult:
    """`answer` gives what models that were never taught the sample say of it, and the head's
    probabilities for some of the other images."""
    classes, rule, answers, doubt = head.classes, Rule(head.exclusive), None, None
    if sample := _among(points, examples, classes):
        answers, others = answer(sample)
        doubt = _doubt(sample, answers, others, classes, rule)
    answers = None if doubt else answers
    recall = {classes.index(name): rate for name, rate in examples.wishes.recall.items()}
    ruling = decide(answers, rule, recall, examples.wishes.max_error)

    known, count = points.in_order(examples.known), len(points.rows)
    own = [item for item in known if points.position_of[item.image.key] < count]
    marks = _marks(examples, [*own, *points.tested], classes)
    unlabelled = unlabelled_rows(points, known)
    pool = Pool(marks, len(unlabelled), np.zeros(len(classes)))
    return AuditResult(classes, ruling, unlabelled, pool, sample, doubt, answers)


def cross_fitted(
    points: PointSet, choice: Choice, head: Classifier, answers: Answering, sample: Audited
) -> tuple[Audit, np.ndarray]:
    """The `answer` of a head that the audit has taught."""
    rows = sample.others[sample_positions(len(sample.others), REFERENCE)]
    reference = probabilities_at(points.spaces[choice.kept], head, rows)
    folds = cross_fit(points.spaces, choice, answers, sample.splitter, sample.rows, rows)
    alone = sample.splitter.stand_alone(sample.rows), sample.splitter.stand_alone(rows)
    return Audit(sample.truth, sample.answered, folds, reference, *alone), reference


def _among(points: PointSet, examples: Examples[Any], classes: Sequence[str]) -> Audited | None:
    items, place, images = (
        points.in_order(examples.audit),
        points.position_of,
        len(points.rows),
    )
    answered = np.array([item.answer is not None for item in items], bool)
    if not answered.any():
        return None

    def overlap(others: Iterable[str]) -> tuple[np.ndarray, bool]:
        keys = {key for key in others if place.get(key, images) < images}
        both = np.array([item.image.key in keys for item in items])
        return both, overlaps_by_chance(int(both.sum()), len(keys), len(items), images)

    # Unless the audit was given as labels too, one that had a label is counted exactly.
    labelled, by_chance = overlap(item.image.key for item in examples.train)
    known: dict[str, Example[Any]] = {}
    for item in (*examples.train, *items):  # either table may name the group
        if item.group or item.image.key not in known:
            known[item.image.key] = item
    return Audited(
        np.array([place[item.image.key] for item in items]),
        _marks(examples, items, classes),
        answered,
        answered & ~labelled if by_chance and (answered & ~labelled).any() else answered,
        bool(overlap(examples.drawn)[0].all()),
        not overlap(examples.suggested)[1],
        splitter_of(points, points.in_order(known.values())),
        unlabelled_rows(points, [*known.values()]),
    )


def _marks(
    examples: Examples[Any], items: Sequence[Example[Any]], classes: Sequence[str]
) -> np.ndarray:
    answers = able(examples.asked.question, Auditable, "--audit").answers
    return answers.as_array([item.answer for item in items], classes)


def _doubt(
    sample: Audited, answers: Audit, others: np.ndarray, classes: Sequence[str], rule: Rule
) -> AuditDoubt | None:
    if sample.has_gaps:
        return AuditDoubt("gaps")
    if sample.is_drawn:
        return None
    if sample.was_suggested:
        return AuditDoubt("suggested")
    if sample.truth.sum() == sample.answered.sum() and is_dealt_evenly(sample.truth.sum(axis=0)):
        return AuditDoubt("even")
    audited, unknown = answers.judged(rule), Judged.unknown(rule, others)
    if not len(answers.reference):
        # Some of the others may have taught what is normal, so their confidence differs rightly.
        return lopsided(audited, unknown, classes)
    audited = audited.only(np.asarray(answers.alone))
    unknown = unknown.only(np.asarray(answers.reference_alone))
    return lopsided(audited, unknown, classes) or unusually_sure(audited, unknown)
