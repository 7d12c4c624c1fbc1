"""Which encoder to keep: the adapted one, the tuned one, the start, or two side by side."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from typing import Any, Literal

import numpy as np
import scipy

from twinlens.core.settings.refit import ADAPTED, START, TUNED, TUNED_AND_START, WITH_TUNED, Kept
from twinlens.model.classify.estimate import Estimate, lead

LEAST_STRUCTURE = 0.7
FEWEST_TO_DROP = 16  # labels; fewer favour one encoder by luck too often
FEWEST_TO_JUDGE = 8  # labels that the tuned encoder was not trained on
_CLEAR_LEVEL = 0.025  # a change that does nothing is called better this often, at most

Effect = Literal["better", "unclear", "worse"]
Margins = Mapping[str, np.ndarray]  # of the same held-out labels, by space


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
    is_kept = _is_no_worse(held_out[tuned], held_out[untuned.kept])
    return Decision(tuned, Reason.NO_WORSE) if is_kept else untuned


def _is_no_worse(after: np.ndarray, before: np.ndarray) -> bool:
    return bool((after > 0).sum() >= (before > 0).sum()) and lead(before, after) <= 2


def choose(
    decide_by: Callable[[Margins], Decision], estimates: Mapping[Any, Estimate]
) -> tuple[Decision, Estimate]:
    """The decision, and an estimate that it does not flatter: each fold is scored in the space
    that the other folds would have chosen."""
    found = {name: each.margins for name, each in estimates.items()}
    decision = decide_by(found)
    estimate = estimates[decision.kept]
    logits = estimate.logits.copy()
    for fold in np.unique(estimate.folds):
        held = estimate.folds == fold
        kept = decide_by({name: each[~held] for name, each in found.items()}).kept
        logits[held] = estimates[kept].logits[held]
    return decision, replace(estimate, logits=logits)
