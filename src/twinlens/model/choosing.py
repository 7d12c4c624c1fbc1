"""Which encoder to keep: the adapted one, the tuned one, the start, or two side by side.

A question supplies only what each space makes of its held-out labels.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from typing import Literal, Self

import numpy as np
import scipy

from twinlens.core.settings.refit import ADAPTED, START, TUNED, TUNED_AND_START, WITH_TUNED, Kept
from twinlens.model.classify.estimate import Estimate, lead
from twinlens.model.spaces.by_encoder import SpaceName, Spaces

LEAST_STRUCTURE = 0.7
FEWEST_TO_DROP = 16  # labels; fewer favour one encoder by luck too often
_MOST_LOST_ALONE = 0.1  # of the labels that compare two tuned encoders
_CLEAR_LEVEL = 0.025  # a change that does nothing is called better this often, at most

Effect = Literal["better", "unclear", "worse"]
Margins = Mapping[SpaceName, np.ndarray]  # of the same held-out labels
_NO_ROWS = np.empty(0, np.int64)


@dataclass(frozen=True)
class TrainingRisks:
    """What is known about the training without looking at its result."""

    failure: str | None = None
    """Why the adapted encoder is unusable, if it is."""
    risk: str | None = None
    """Why adapting was likely to harm, if it was. The labels then have to prove that it helped."""
    start_sees_more: bool = False
    """The starting encoder works at a larger size."""


class Reason(Enum):
    ASKED = auto()
    UNTRAINED = auto()
    FAILED = auto()
    RISKY = auto()
    SCRAMBLED = auto()
    START_SEES_MORE = auto()
    WENT_WELL = auto()
    BETTER_ALONE = auto()
    START_ADDS_NOTHING = auto()
    NEITHER_BETTER = auto()
    NO_WORSE = auto()


@dataclass(frozen=True)
class Decision:
    kept: Kept
    reason: Reason
    structure: float | None = None
    risks: TrainingRisks | None = None


@dataclass(frozen=True)
class Comparison:
    """Of two classifiers on the same images."""

    before: float
    after: float
    effect: Effect

    @classmethod
    def of(cls, before: np.ndarray, after: np.ndarray, groups: np.ndarray) -> "Comparison":
        """From which images each got right, by a sign test on the groups in which they differ."""
        gains = np.bincount(groups, after.astype(float) - before)
        won, lost = int((gains > 0).sum()), int((gains < 0).sum())
        # The mid-p value, since the exact one is far too cautious with so few differences.
        odds = scipy.stats.binom.cdf([min(won, lost) - 1, min(won, lost)], won + lost, 0.5).mean()
        effect: Effect = "unclear"
        if odds <= _CLEAR_LEVEL and gains.sum() * (won - lost) > 0:
            effect = "better" if won > lost else "worse"
        return cls(float(before.mean()), float(after.mean()), effect)

    @classmethod
    def of_estimates(cls, before: Estimate, after: Estimate) -> "Comparison":
        return cls.of(before.right, after.right, after.held_out.groups)


@dataclass(frozen=True)
class HeldOut:
    """What one space makes of some labels, each fold by the others."""

    rows: np.ndarray  # (l,) positions among the points
    units: np.ndarray
    folds: np.ndarray
    logits: np.ndarray  # (l, classes)
    margins: np.ndarray  # (l,), or (l, k) for answers of several parts; above 0 where right

    @classmethod
    def of(cls, found: Estimate) -> Self:
        labels = found.held_out
        return cls(labels.rows, labels.groups, found.folds, found.logits, found.margins)


@dataclass(frozen=True)
class Choice:
    decision: Decision
    untuned: Decision  # what would be kept without a tuned encoder
    keep: Kept | None  # as the user asked
    without: Callable[[np.ndarray], tuple[Decision, Decision]]
    """Those two decisions, by the labels that are not at these points."""
    logits: np.ndarray | None
    """Of the kept space's held-out labels. Choosing does not flatter them: each fold's are from
    the space that the other folds would have chosen."""
    tuned: Kept | None = None  # the tuned encoder's better space, or the one that `keep` names
    comparison: Comparison | None = None  # of that with `untuned`
    labels: int = 0  # that it was not trained on, and that compared them

    @property
    def kept(self) -> Kept:
        return self.decision.kept


def choose(
    spaces: Spaces, risks: TrainingRisks, keep: Kept | None, held_out: Mapping[SpaceName, HeldOut]
) -> Choice:
    """Among the encoders that no label trained. `held_out` is empty with too few labels."""

    def without(rows: np.ndarray) -> Decision:
        if keep is not None and keep not in WITH_TUNED:
            return Decision(keep, Reason.ASKED)
        if spaces.structure_kept is None:
            return Decision(START, Reason.UNTRAINED)
        return decide(risks, spaces.structure_kept, _margins(held_out, rows))

    decision, logits = without(_NO_ROWS), fair_logits(without, held_out)
    return Choice(decision, decision, keep, lambda rows: (without(rows),) * 2, logits)


def choose_tuned(
    before: Choice, held_out: Mapping[SpaceName, HeldOut], has_signal: Callable[[Kept], bool]
) -> Choice:
    """Whether the tuned encoder takes the place of what was chosen `before`.

    `held_out` has the tuned spaces too, on the labels that may score them, unless those are too
    few. `has_signal` says whether such a space, or the earlier choice, beats guessing.
    """
    keep, untuned = before.keep, before.decision
    asked = keep if keep in WITH_TUNED else None
    choice = replace(before, tuned=asked or TUNED_AND_START)
    unseen = held_out[TUNED].rows if TUNED in held_out else _NO_ROWS
    held_out = {name: _only(each, np.isin(each.rows, unseen)) for name, each in held_out.items()}
    if margins := _margins(held_out, _NO_ROWS):
        tuned = asked or best_tuned(margins, untuned.kept)
        right = _right(margins[untuned.kept]), _right(margins[tuned])
        comparison = Comparison.of(*right, held_out[tuned].units)
        choice = replace(before, tuned=tuned, comparison=comparison, labels=len(unseen))
        if keep is None and not has_signal(tuned):  # it has only learnt its labels by heart
            return choice

    def against(rival: Decision, rows: np.ndarray) -> Decision:
        return decide_on_tuned(rival, keep, _margins(held_out, rows))

    def without(rows: np.ndarray) -> tuple[Decision, Decision]:
        return against(rival := before.without(rows)[1], rows), rival

    if (decision := against(untuned, _NO_ROWS)).kept in WITH_TUNED:
        logits = fair_logits(partial(against, untuned), held_out) if margins else None
        choice = replace(choice, decision=decision, logits=logits)
    return replace(choice, without=without)


def fair_logits(
    without: Callable[[np.ndarray], Decision], held_out: Mapping[SpaceName, HeldOut]
) -> np.ndarray | None:
    """Each fold's, from the space that is chosen `without` its points."""
    if not held_out:
        return None
    kept = held_out[without(_NO_ROWS).kept]
    logits = kept.logits.copy()
    for fold in np.unique(kept.folds):
        if not (held := kept.folds == fold).all():
            logits[held] = held_out[without(kept.rows[held]).kept].logits[held]
    return logits


def decide(risks: TrainingRisks, structure: float, held_out: Margins | None) -> Decision:
    """Dropping either takes evidence, except for a start that sees no more than the adapted one:
    beside that, it costs about a point."""
    keep = partial(Decision, structure=structure, risks=risks)
    if risks.failure:
        return keep(START, Reason.FAILED)
    gain = 0.0 if held_out is None else lead(held_out[ADAPTED], held_out[START])
    if (structure < LEAST_STRUCTURE or risks.risk) and gain <= 2:
        return keep(START, Reason.SCRAMBLED if structure < LEAST_STRUCTURE else Reason.RISKY)
    if held_out is None:
        if risks.start_sees_more:
            return keep("both", Reason.START_SEES_MORE)
        return keep(ADAPTED, Reason.WENT_WELL)
    better = ADAPTED if gain > 0 else START
    enough = len(held_out[better]) >= FEWEST_TO_DROP
    if enough and abs(gain) > 2 and lead(held_out[better], held_out["both"]) > 1:
        return keep(better, Reason.BETTER_ALONE)
    is_rival = risks.start_sees_more or gain <= 0 or lead(held_out["both"], held_out[ADAPTED]) > 1
    if enough and not is_rival:
        return keep(ADAPTED, Reason.START_ADDS_NOTHING)
    return keep("both", Reason.NEITHER_BETTER)


def best_tuned(held_out: Margins, untuned: Kept) -> Kept:
    """Dropping the start takes evidence, since it gains little and can cost several points."""
    alone, beside, before = (held_out[name] for name in (TUNED, TUNED_AND_START, untuned))
    only_alone = _is_no_worse(alone, before) and not _is_no_worse(beside, before)
    return TUNED if only_alone or lead(alone, beside) > 2 else TUNED_AND_START


def decide_on_tuned(untuned: Decision, keep: Kept | None, held_out: Margins | None) -> Decision:
    """`held_out` has only labels that the tuned encoder was not trained on."""
    if keep in WITH_TUNED:
        return Decision(keep, Reason.ASKED)
    if keep is not None or held_out is None:
        return untuned
    tuned = best_tuned(held_out, untuned.kept)
    after, before = held_out[tuned], held_out[untuned.kept]
    is_kept = _is_no_worse(after, before) and _right(after).sum() >= _right(before).sum()
    return Decision(tuned, Reason.NO_WORSE) if is_kept else untuned


def compare_tuned(
    right_in: Callable[[Kept], tuple[int, int]], kept: Kept | None, labels: int
) -> tuple[int, int]:
    """How many of so many labels an earlier tuned encoder and a new one get right, in the space
    that decides between them."""
    old, new = right_in(TUNED_AND_START if kept == TUNED_AND_START else TUNED)
    if new >= old and kept == TUNED_AND_START:  # there, even a ruined encoder can seem well
        alone = right_in(TUNED)
        if alone[0] - alone[1] > _MOST_LOST_ALONE * labels:
            return alone
    return old, new


def _is_no_worse(after: np.ndarray, before: np.ndarray) -> bool:
    return bool((after > 0).sum() >= (before > 0).sum()) and lead(before, after) <= 2


def _right(margins: np.ndarray) -> np.ndarray:
    return (margins if margins.ndim == 1 else margins.min(axis=1)) > 0


def _only(found: HeldOut, chosen: np.ndarray) -> HeldOut:
    return HeldOut(*(each[chosen] for each in vars(found).values()))


def _margins(held_out: Mapping[SpaceName, HeldOut], left_out: np.ndarray) -> Margins | None:
    found = {name: each.margins[~np.isin(each.rows, left_out)] for name, each in held_out.items()}
    return found if any(map(len, found.values())) else None
