"""Which encoder the tags keep."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from twinlens.core.settings.refit import TUNED, TUNED_AND_START, WITH_TUNED, Kept
from twinlens.model.classify.assessment import assess
from twinlens.model.classify.candidates import single_threaded_blas
from twinlens.model.classify.comparing import (
    FEWEST_TO_JUDGE,
    Comparison,
    Decision,
    Margins,
    TrainingRisks,
    best_tuned,
    decide_on_tuned,
)
from twinlens.model.spaces.by_encoder import UNADAPTED, SpaceName, Spaces
from twinlens.questions.tags.learning import (
    FEWEST_FOR_ESTIMATE,
    USUAL_GAIN,
    Tagged,
    beats_guessing,
    learn_tags,
)


@dataclass(frozen=True)
class Choice:
    kept: Kept
    untuned: Kept  # what would be kept without a tuned encoder
    tuned: Kept | None = None  # its better space, or the one that was asked for
    comparison: Comparison | None = None  # of the two, on labels that it was not trained on
    labels: int = 0  # how many those are
    logits: np.ndarray | None = None
    """Of those labels, if it is kept: each fold's from the space that the other folds chose."""


def choose_untuned(
    spaces: Spaces, known: Tagged, risks: TrainingRisks, keep: Kept | None = None
) -> Decision:
    decide, names = assess(spaces, None, risks, keep).decide, set(spaces.names) - {UNADAPTED}
    if keep in names or len(names) == 1 or len(known.rows) < FEWEST_FOR_ESTIMATE:
        return decide(None)
    # For each labelled image, how well each space's tagger gives its tags without it.
    leads = {name: _leads(known.marks, _logits(spaces, name, known)) for name in names}
    return decide({name: special.log_expit(each).mean(axis=1) for name, each in leads.items()})


def choose_space(spaces: Spaces, known: Tagged, risks: TrainingRisks, keep: Kept | None) -> Choice:
    untuned = choose_untuned(spaces, known, risks, keep)
    if spaces.taught is None:
        return Choice(untuned.kept, untuned.kept)
    asked, scoring = keep if keep in WITH_TUNED else None, known.scoring(spaces[TUNED])
    if scoring.sum() < FEWEST_TO_JUDGE:
        return Choice(asked or untuned.kept, untuned.kept, asked or TUNED_AND_START)
    scored, on_all = known.only(scoring), _logits(spaces, untuned.kept, known)
    logits = {name: _logits(spaces, name, known) for name in WITH_TUNED}
    logits[untuned.kept] = on_all[scoring]
    leads = {name: _leads(scored.marks, each) for name, each in logits.items()}
    right = {name: each.min(axis=1) > 0 for name, each in leads.items()}

    def margins(some: np.ndarray) -> Margins:
        return {name: each[some].ravel() / USUAL_GAIN for name, each in leads.items()}

    def chosen_by(some: np.ndarray) -> Kept:
        kept = decide_on_tuned(untuned, keep, margins(some)).kept
        is_worse = right[kept][some].sum() < right[untuned.kept][some].sum()
        return untuned.kept if is_worse and keep is None else kept

    every = np.ones(len(scored.rows), bool)
    tuned, kept = asked or best_tuned(margins(every), untuned.kept), chosen_by(every)
    comparison = Comparison.of(right[untuned.kept], right[tuned], scored.groups)
    rejected = Choice(untuned.kept, untuned.kept, tuned, comparison, len(every))
    has_signal = beats_guessing(known.marks, on_all) or beats_guessing(scored.marks, logits[tuned])
    if kept not in WITH_TUNED or not (has_signal or asked):
        return rejected
    fair = logits[kept].copy()
    for fold in scored.each_fold():
        fair[fold] = logits[chosen_by(~fold)][fold]
    return replace(rejected, kept=kept, logits=fair)


def _logits(spaces: Spaces, name: SpaceName, known: Tagged) -> np.ndarray:
    """Held out, (l, tags), of the labels that may score the space."""
    with single_threaded_blas():
        return learn_tags(spaces[name], known)[1]


def _leads(marks: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Above 0 where they are right."""
    return np.where(marks, logits, -logits)
