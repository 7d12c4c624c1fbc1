"""From embeddings and labels to a classifier, and to what can honestly be said about it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from twinlens.classify import comparing, findings
from twinlens.classify.calibration import calibrated_classifier
from twinlens.classify.classifier import Classifier
from twinlens.classify.comparing import Circumstances, Decision
from twinlens.classify.estimate import Estimate, beats_chance, cross_validate, labels_carry_signal
from twinlens.classify.features import Features, chunks, side_by_side
from twinlens.classify.known import Known
from twinlens.classify.solving import solve
from twinlens.classify.space import Space, build_space
from twinlens.settings.refit import Kept

ENCODERS_OF: dict[Kept, tuple[str, ...]] = {
    "start": ("start",),
    "adapted": ("adapted",),
    "both": ("adapted", "start"),
}


class Spaces:
    """The space of each encoder, and of both side by side, built when first asked for."""

    def __init__(self, features: Mapping[str, Features]) -> None:
        """`features` has "start", and "adapted" if there was any training."""
        self.features = features
        self._built: dict[Kept, Space] = {}

    def __getitem__(self, kept: Kept) -> Space:
        if kept not in self._built:
            self._built[kept] = build_space([self.features[name] for name in ENCODERS_OF[kept]])
        return self._built[kept]

    @cached_property
    def structure_kept(self) -> float | None:
        if "adapted" not in self.features:
            return None
        return comparing.structure_kept(self["start"], self["adapted"])


@dataclass(frozen=True)
class Classification:
    """One space's classifier, and its result for every point."""

    classifier: Classifier
    estimate: Estimate | None
    predicted: np.ndarray  # (n,) positions in the classes; a labelled image keeps its label
    confidence: np.ndarray  # (n,), 1 for a labelled image


@dataclass(frozen=True)
class Assessment:
    decision: Decision
    estimates: dict[Kept, Estimate] = field(default_factory=dict)
    classification: Classification | None = None
    signal: bool | None = None
    """Whether the labels have to do with what the images look like; None if they are too few."""
    doubtful: list[findings.DoubtfulLabel] = field(default_factory=list)
    confused: list[findings.ConfusedClasses] = field(default_factory=list)
    unreached: list[findings.UnreachedGroup] = field(default_factory=list)


def classify(space: Space, known: Known, estimate: Estimate | None) -> Classification:
    """`estimate` is `cross_validate`'s, and sets how confident the classifier is."""
    classifier = calibrated_classifier(space, known, solve(space, known), estimate)
    predicted, confidence = np.empty(len(space.points), np.int64), np.empty(len(space.points))
    for positions in chunks(len(predicted)):
        probabilities = classifier.probabilities(side_by_side(space.parts, positions))
        predicted[positions] = probabilities.argmax(axis=1)
        confidence[positions] = probabilities.max(axis=1)
    predicted[known.rows], confidence[known.rows] = known.targets, 1.0
    return Classification(classifier, estimate, predicted, confidence)


def assess(
    spaces: Spaces, known: Known | None, circumstances: Circumstances, keep: Kept | None = None
) -> Assessment:
    """Choose the encoder, unless `keep` names it, and classify every point if there are labels."""
    estimates: dict[Kept, Estimate] = {}

    def estimate(kept: Kept) -> Estimate | None:
        if known and kept not in estimates and (found := cross_validate(spaces[kept], known)):
            estimates[kept] = found
        return estimates.get(kept)

    if spaces.structure_kept is None:
        decision = Decision("start", "there was no training")
    else:
        before, after, gain = estimate("start"), estimate("adapted"), None
        if known and before and after:
            gain = comparing.advantage(known, (spaces["start"], before), (spaces["adapted"], after))
        decision = comparing.decide(circumstances, spaces.structure_kept, gain)
    if keep is not None:
        decision = Decision(keep, "--keep says so")
    if known is None:
        return Assessment(decision)

    space, held_out = spaces[decision.kept], estimate(decision.kept)
    result = classify(space, known, held_out)
    if held_out is None:
        signal = None
    else:
        signal = beats_chance(held_out) or labels_carry_signal(space, known)
    if signal is False:  # then nothing finer can be said
        return Assessment(decision, estimates, result, signal)
    return Assessment(
        decision,
        estimates,
        result,
        signal,
        findings.doubtful_labels(space, held_out, result.predicted) if held_out else [],
        findings.confused_classes(space, known, result.predicted),
        findings.unreached_groups(space, known),
    )
