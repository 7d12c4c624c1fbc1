"""Which encoder the tags keep."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from twinlens.classify.assessment import assess
from twinlens.classify.candidates import single_threaded_blas
from twinlens.classify.comparing import (
    FEWEST_TO_JUDGE,
    Comparison,
    Decision,
    Margins,
    TrainingRisks,
    best_tuned,
    decide_on_tuned,
)
from twinlens.questions.tags.learning import FEWEST_FOR_ESTIMATE, USUAL_GAIN, Tagged, learn_tags
from twinlens.settings.refit import TUNED, TUNED_AND_START, WITH_TUNED, Kept
from twinlens.spaces.by_encoder import UNADAPTED, SpaceName, Spaces


@dataclass(frozen=True)
class Choice:
    kept: Kept
    untuned: Kept  # what would be kept without a tuned encoder
    tuned: Kept | None = None  # its better space, or the one that was asked for
    comparison: Comparison | None = None  # of the two, on labels that it was not trained on
    labels: int = 0  # how many those are


def choose_untuned(
    spaces: Spaces, known: Tagged, risks: TrainingRisks, keep: Kept | None = None
) -> Decision:
    decide, names = assess(spaces, None, risks, keep).decide, set(spaces.names) - {UNADAPTED}
    if keep in names or len(names) == 1 or len(known.rows) < FEWEST_FOR_ESTIMATE:
        return decide(None)
    # For each labelled image, how well each space's tagger gives its tags without it.
    return decide({n: special.log_expit(_leads(spaces, n, known)).mean(axis=1) for n in names})


def choose_space(spaces: Spaces, known: Tagged, risks: TrainingRisks, keep: Kept | None) -> Choice:
    untuned = choose_untuned(spaces, known, risks, keep)
    if spaces.taught is None:
        return Choice(untuned.kept, untuned.kept)
    asked, scoring = keep if keep in WITH_TUNED else None, known.scoring(spaces[TUNED])
    if scoring.sum() < FEWEST_TO_JUDGE:
        return Choice(asked or untuned.kept, untuned.kept, asked or TUNED_AND_START)
    leads = {name: _leads(spaces, name, known) for name in WITH_TUNED}
    leads[untuned.kept] = _leads(spaces, untuned.kept, known)[scoring]
    margins: Margins = {name: each.ravel() / USUAL_GAIN for name, each in leads.items()}
    tuned, kept = asked or best_tuned(margins), decide_on_tuned(untuned, keep, margins).kept
    before, after = (leads[name].min(axis=1) > 0 for name in (untuned.kept, tuned))
    comparison = Comparison.of(before, after, known.groups[scoring])
    if keep is None and comparison.after < comparison.before:
        kept = untuned.kept
    return Choice(kept, untuned.kept, tuned, comparison, len(after))


def _leads(spaces: Spaces, name: SpaceName, known: Tagged) -> np.ndarray:
    """Held-out logits (l, tags), which are above 0 where they are right."""
    with single_threaded_blas():
        logits = learn_tags(spaces[name], known)[1]
    return np.where(known.marks[known.scoring(spaces[name])], logits, -logits)
