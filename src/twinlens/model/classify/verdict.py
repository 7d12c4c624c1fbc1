"""An assessment in plain sentences."""

from typing import NamedTuple

from twinlens.core.settings.refit import ADAPTED, START, WITH_TUNED
from twinlens.core.system.console import listed_briefly
from twinlens.model.classify.assessment import Assessment
from twinlens.model.classify.comparing import Comparison, Effect, Reason
from twinlens.model.classify.label_index import LabelIndex

EFFECT_WORDS: dict[Effect, str] = {
    "better": "helped",
    "unclear": "made no clear difference",
    "worse": "did harm",
}
KEPT_WORDS = {
    "adapted": "The adapted encoder is kept",
    "start": "The starting encoder is kept",
    "both": "Both encoders are kept side by side",
    "tuned": "The tuned encoder is kept",
    "tuned+start": "The tuned encoder is kept beside the starting one",
}
_BECAUSE = {
    Reason.ASKED: "--keep says so",
    Reason.UNTRAINED: "there was no training",
    Reason.FAILED: "{risks.failure}",
    Reason.RISKY: "{risks.risk}, and no labels show a clear gain",
    Reason.SCRAMBLED: "training scrambled which images are alike (only {structure:.0%} of "
    "neighbours held), and no labels show a clear gain",
    Reason.START_SEES_MORE: "training went well, and the starting encoder sees more pixels",
    Reason.WENT_WELL: "training went well ({structure:.0%} of neighbours held)",
    Reason.BETTER_ALONE: "it sorts the labels better alone than beside the other",
    Reason.START_ADDS_NOTHING: "it sorts the labels better than the starting one, which adds "
    "nothing clear beside it",
    Reason.NEITHER_BETTER: "neither sorts the labels clearly better alone",
    Reason.NO_WORSE: "it does no worse than the others on labels that it was not trained on",
}
_MANY_NEAR_COPIES = 0.1  # of the labels
_NAMED_CLASSES = 3


class Sizes(NamedTuple):
    start: int  # px
    adapted: int


def verdict_text(
    assessment: Assessment,
    known: LabelIndex | None,
    sizes: Sizes,
    suggested: bool = False,
    tested: Comparison | None = None,
) -> str:
    """`suggested` says whether some of the labels were picked by `suggest`. `tested` is what the
    test images show of the learning, which counts for more than the few labels."""
    kept, result = _kept(assessment), assessment.classification
    if known is None or result is None:
        return f"{kept} Without labels, the accuracy is unknown."
    if result.estimate is None or assessment.signal is None:
        spread = "in different groups " if known.is_grouped else ""
        too_few = (
            f"{kept} There are too few labels to tell how accurate it is, or how the baseline "
            f"would do; label at least three or four images {spread}for each class."
        )
        if assessment.decision.kept in WITH_TUNED:
            too_few = f"{kept} How accurate it is, is unknown."
        return f"{too_few} {_learning(assessment, sizes, tested)}" if tested else too_few
    scores, (low, high) = result.estimate.scores, result.interval
    baseline = assessment.like_for_like(assessment.validations[START].baseline).scores
    folds = len(set(result.estimate.folds.tolist()))
    groups = ", with whole groups held out" if known.is_grouped else ""
    basis = f"{folds}-fold cross-validation of {scores.count:,} labels"
    if assessment.decision.kept in WITH_TUNED:
        basis = f"cross-validation of the {scores.count:,} labels that it was not trained on"
    sentences = [
        _signal_warning(assessment, sizes),
        kept,
        f"Estimated accuracy: {scores.accuracy:.0%} (95% interval {low:.0%} to {high:.0%}), by "
        f"{basis}{groups}.",
        _untested(result.estimate.held_out, known),
        _near_copies(assessment, known),
        _baseline_text(sizes, baseline.accuracy, against_baseline(assessment)),
        _learning(assessment, sizes, tested),
    ]
    if suggested:
        sentences.append(
            "Some labels were picked by suggest and are no random sample, so the true accuracy "
            "may lie outside the interval."
        )
    return " ".join(filter(None, sentences))


def audited_text(
    assessment: Assessment,
    sizes: Sizes,
    audit: str,
    baseline: tuple[float, Effect],
    tested: Comparison | None,
) -> str:
    """The sentence on the `audit` stands in place of the estimate."""
    sentences = [
        _signal_warning(assessment, sizes),
        _kept(assessment),
        audit,
        _baseline_text(sizes, *baseline),
        _learning(assessment, sizes, tested),
    ]
    return " ".join(filter(None, sentences))


def against_baseline(assessment: Assessment) -> Effect:
    """On the held-out labels."""
    assert assessment.classification is not None and assessment.classification.estimate is not None
    baseline = assessment.like_for_like(assessment.validations[START].baseline)
    return Comparison.of_estimates(baseline, assessment.classification.estimate).effect


def _kept(assessment: Assessment) -> str:
    decision = assessment.decision
    because = _BECAUSE[decision.reason].format_map(vars(decision))
    return f"{KEPT_WORDS[decision.kept]}, because {because}."


def _signal_warning(assessment: Assessment, sizes: Sizes) -> str:
    causes = (
        "labels may be wrong, or the encoder may not see the difference between the classes at "
        f"{max(sizes.start, sizes.adapted)} px."
    )
    if assessment.signal == "absent":
        return f"The classifier is no better than chance on these labels. The {causes}"
    if assessment.signal == "unproven":
        return (
            "These labels do not yet show that the classifier beats chance, so label more "
            f"images. If that stays so, the {causes}"
        )
    return ""


def _untested(held_out: LabelIndex, known: LabelIndex) -> str:
    tested = set(held_out.targets.tolist())
    if not (left_out := [name for at, name in enumerate(known.classes) if at not in tested]):
        return ""
    unit = "group" if known.is_grouped else "label"
    return (
        f"That says nothing of {listed_briefly(left_out, _NAMED_CLASSES)}: a class with one {unit} "
        "cannot be held out, so label more."
    )


def _near_copies(assessment: Assessment, known: LabelIndex) -> str:
    said = []
    if assessment.near_copies >= _MANY_NEAR_COPIES * len(known.rows):
        said.append(
            f"{assessment.near_copies:,} of the labelled images are near-copies of each other, "
            "and were held out together."
        )
    if alike := assessment.all_alike:
        said.append(
            f"The labelled images of {listed_briefly(alike, _NAMED_CLASSES)} are all near-copies "
            "of each other, which flatters the estimate; label some that look different."
        )
    return " ".join(said)


def _baseline_text(sizes: Sizes, accuracy: float, effect: Effect) -> str:
    return (
        f"The baseline, logistic regression on the frozen encoder at {sizes.start} px, gets "
        f"{accuracy:.0%}{', which is clearly better' if effect == 'worse' else ''}."
    )


def _learning(assessment: Assessment, sizes: Sizes, tested: Comparison | None) -> str:
    if found := tested or assessment.learning:
        return (
            f"Learning from the unlabelled images {EFFECT_WORDS[found.effect]}: on the "
            f"{'test images' if tested else 'labels'}, at {sizes.adapted} px, the starting encoder "
            f"gets {found.before:.0%} and the adapted one {found.after:.0%}."
        )
    if ADAPTED not in assessment.validations:
        return ""
    before, after = (assessment.validations[n].estimate.scores.accuracy for n in (START, ADAPTED))
    return (
        f"The starting encoder gets {before:.0%} at {sizes.start} px and the adapted one "
        f"{after:.0%} at {sizes.adapted} px; the sizes differ, so this does not measure the "
        "learning alone."
    )
