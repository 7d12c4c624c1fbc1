"""Whether the encoder that labels trained is kept, going by the labels that it never saw."""

from dataclasses import replace
from functools import partial

from twinlens.core.settings.refit import START, TUNED, TUNED_AND_START, WITH_TUNED, Kept
from twinlens.model.classify.assessment import (
    Assessment,
    TunedTrial,
    classify,
    validate_each,
    with_findings,
)
from twinlens.model.classify.comparing import (
    Comparison,
    Margins,
    best_tuned,
    choose,
    decide_on_tuned,
)
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.classify.near_copies import join_near_copies
from twinlens.model.classify.signal import beats_guessing
from twinlens.model.spaces.by_encoder import Spaces


def with_tuned(
    before: Assessment, spaces: Spaces, known: LabelIndex, keep: Kept | None
) -> Assessment:
    """`before` is what `assess` makes of the other encoders."""
    assert before.classification is not None
    untuned, signal = before.decision, before.signal
    validations = validate_each(spaces, WITH_TUNED, join_near_copies(spaces[START], known)[0])
    asked = keep if keep in WITH_TUNED else None
    decision, estimate = decide_on_tuned(untuned, keep, None), None
    trial = TunedTrial(untuned, keep, asked or TUNED_AND_START, validations, None, 0)
    if validations and before.classification.estimate:
        estimates = {name: each.estimate for name, each in validations.items()}
        estimates[untuned.kept] = before.classification.estimate.on_labels_of(estimates[TUNED])
        margins: Margins = {name: each.margins for name, each in estimates.items()}
        after = estimates[tuned := asked or best_tuned(margins, untuned.kept)]
        comparison = Comparison.of_estimates(estimates[untuned.kept], after)
        trial = replace(trial, tuned=tuned, comparison=comparison, labels=after.scores.count)
        signal = "found" if beats_guessing(after.scores) else signal
        if signal == "absent" and keep is None:  # it has only learnt its labels by heart
            return replace(before, tuning=replace(trial, keep=untuned.kept))
        decision, estimate = choose(partial(decide_on_tuned, untuned, keep), estimates)
    if decision.kept not in WITH_TUNED:
        return replace(before, tuning=trial)
    space, validation = spaces[decision.kept], validations.get(decision.kept)
    result = classify(space, known, validation.lessons if validation else None, estimate)
    kept = replace(before, decision=decision, classification=result, signal=signal, tuning=trial)
    # Only an encoder that saw no label can doubt them all.
    return replace(with_findings(kept, space, known), doubtful=before.doubtful)
