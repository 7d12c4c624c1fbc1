"""An assessment in plain sentences."""

from twinlens.classify.assessment import Assessment
from twinlens.classify.known import Known

_KEPT = {
    "adapted": "The adapted encoder is kept",
    "start": "The starting encoder is kept",
    "both": "Both encoders are kept side by side",
}


def verdict_text(assessment: Assessment, known: Known | None, suggested: bool) -> str:
    """`suggested` says whether some of the labels were picked by `suggest`."""
    decision, estimates = assessment.decision, assessment.estimates
    sentences = [f"{_KEPT[decision.kept]}, because {decision.reason}."]
    estimate = estimates.get(decision.kept)
    if known is None:
        return f"{sentences[0]} Without labels, the accuracy is unknown."
    if estimate is None or assessment.signal is None:
        spread = "in different groups " if known.is_grouped else ""
        return (
            f"{sentences[0]} There are too few labels to tell how accurate it is; "
            f"label at least three or four images {spread}for each class."
        )
    scores = estimate.scores
    low, high = scores.interval
    held = "whole groups" if known.is_grouped else "each"
    sentences.append(
        f"Estimated accuracy: {scores.accuracy:.0%} (95% interval {low:.0%} to {high:.0%}), from "
        f"{scores.count:,} labels, with {held} held out in turn."
    )
    if not assessment.signal:
        return (
            f"The classifier is no better than chance: images with the same label look no more "
            f"alike than any others. Check that the labels match the images. {' '.join(sentences)}"
        )
    if "adapted" in estimates:
        before, after = (estimates[name].scores.accuracy for name in ("start", "adapted"))
        effect = {"adapted": "helped", "both": "made no clear difference", "start": "did not help"}
        opening = f"Learning from the unlabelled images {effect[decision.kept]}: on"
        sentences.append(
            f"{'On' if decision.reason.startswith('--') else opening} those labels the starting "
            f"encoder gets {before:.0%} and the adapted one {after:.0%}."
        )
    if suggested:
        sentences.append(
            "Some labels were picked by suggest and are no random sample, so the true accuracy "
            "may lie outside the interval."
        )
    return " ".join(sentences)
