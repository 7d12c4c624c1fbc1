"""Which encoder to keep: the adapted one, the one it started from, or both side by side."""

from dataclasses import dataclass

import numpy as np

from twinlens.classify.estimate import Estimate, likeness_within_classes
from twinlens.classify.features import sample_positions
from twinlens.classify.known import Known
from twinlens.classify.neighbours import nearest, without_self
from twinlens.classify.space import Space
from twinlens.settings.refit import Kept

_SAMPLE = 2000
_NEAR_SHARE = 0.1
LEAST_STRUCTURE = 0.7


@dataclass(frozen=True)
class Circumstances:
    """What is known about the training without looking at its result."""

    failure: str | None = None
    """Why the adapted encoder is unusable, if it is."""
    risk: str | None = None
    """Why adapting was likely to harm, if it was. The labels then have to prove that it helped."""
    start_sees_more: bool = False
    """The starting encoder works at a larger size."""


@dataclass(frozen=True)
class Decision:
    kept: Kept
    reason: str
    """Completes "... because"."""


def structure_kept(start: Space, adapted: Space) -> float:
    """The share of the adapted space's neighbours that were already fairly near at the start.

    Learning sharpens the neighbourhoods that the start has. A ruined encoder invents others.
    """
    rows = sample_positions(len(start.points), _SAMPLE)
    before, after = start.points[rows], adapted.points[rows]
    near = min(max(round(_NEAR_SHARE * len(rows)), 8), len(rows) - 1)
    neighbours = without_self(nearest(after, after, min(5, max(near // 4, 1)) + 1)[1])
    farthest = nearest(before, before, near + 1)[0][:, -1:]
    return float((np.einsum("nr,nkr->nk", before, before[neighbours]) >= farthest - 1e-5).mean())


def advantage(
    known: Known, start: tuple[Space, Estimate], adapted: tuple[Space, Estimate]
) -> tuple[float, float]:
    """How far the labels favour the adapted space, and the standard error of that.

    It averages the gain in held-out accuracy with the steadier gain in likeness within classes.
    """
    in_accuracy = adapted[1].right.astype(float) - start[1].right
    in_likeness = likeness_within_classes(adapted[0], known) - likeness_within_classes(
        start[0], known
    )
    gains = [in_accuracy, in_likeness[~np.isnan(in_likeness)]]
    gains = [gain for gain in gains if len(gain)]
    errors = [gain.std() / np.sqrt(len(gain)) for gain in gains]
    return float(np.mean([gain.mean() for gain in gains])), max(float(np.mean(errors)), 1e-3)


def decide(
    circumstances: Circumstances, structure: float, gain: tuple[float, float] | None
) -> Decision:
    """`gain` is the labels' `advantage`, if there are enough of them to have one."""
    if circumstances.failure:
        return Decision("start", circumstances.failure)
    evidence = 0.0 if gain is None else gain[0] / gain[1]  # in standard errors
    risk = circumstances.risk
    if structure < LEAST_STRUCTURE:
        risk = (
            f"training scrambled which images are alike (only {structure:.0%} of neighbours held)"
        )
    if evidence > (2 if risk else 1):
        return Decision("adapted", "it sorts the labels better than the starting encoder does")
    if evidence < -1:
        return Decision("start", "it sorts the labels better than the adapted encoder does")
    if risk:
        return Decision("start", f"{risk}, and no labels show a clear gain")
    if gain is not None:
        return Decision("both", "the labels show no clear difference between them")
    if circumstances.start_sees_more:
        return Decision("both", "training went well, and the starting encoder sees more pixels")
    return Decision("adapted", f"training went well ({structure:.0%} of neighbours held)")
