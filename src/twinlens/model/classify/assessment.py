"""From embeddings and labels to a classifier, and to what can honestly be said about it."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from twinlens.core.settings.refit import ADAPTED, START, WITH_TUNED, Kept
from twinlens.model.choosing import (
    Choice,
    Comparison,
    Decision,
    HeldOut,
    TrainingRisks,
    choose,
    choose_tuned,
)
from twinlens.model.classify.candidates import Candidates, Problem, single_threaded_blas
from twinlens.model.classify.classifier import BlendedClassifier, Classifier
from twinlens.model.classify.estimate import Accuracy, Estimate
from twinlens.model.classify.findings import (
    ConfusedClasses,
    DoubtfulLabel,
    Signal,
    beats_guessing,
    confused_classes,
    doubtful_labels,
    find_signal,
)
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.classify.unreached import Unreached, find_unreached
from twinlens.model.classify.validation import (
    Validation,
    calibrated,
    cross_validate,
    posterior,
    scored_labels,
)
from twinlens.model.decisions.audit import Fold
from twinlens.model.spaces.by_encoder import SpaceName, Spaces
from twinlens.model.spaces.features import chunks, side_by_side
from twinlens.model.spaces.space import Space
from twinlens.model.splitting import HeldFold, Splitter

Answering = Callable[[Kept, np.ndarray, np.ndarray], np.ndarray]
"""From a space, the points whose labels are withheld, and other points to their probabilities."""


@dataclass(frozen=True)
class Classification:
    """One space's classifier, and its result for every point."""

    classifier: BlendedClassifier
    estimate: Estimate | None
    predicted: np.ndarray  # (n,) positions in the classes; a labelled image keeps its label
    confidence: np.ndarray  # (n,), 1 for a labelled image
    accuracy: Accuracy | None


@dataclass(frozen=True)
class Assessment:
    choice: Choice
    classification: Classification | None = None
    validations: dict[SpaceName, Validation] = field(default_factory=dict)
    tuned_validations: dict[SpaceName, Validation] = field(default_factory=dict)
    """Empty if too few labels may score the tuned encoder."""
    learning: Comparison | None = None
    """The adapted encoder against the control, on the held-out labels."""
    signal: Signal | None = None
    """None if the labels are too few."""
    near_copies: int = 0
    """Labels that were held out together with a near-copy of theirs."""
    all_alike: list[str] = field(default_factory=list)
    """Classes whose labels are all near-copies of each other."""
    doubtful: list[DoubtfulLabel] = field(default_factory=list)
    confused: list[ConfusedClasses] = field(default_factory=list)
    unreached: Unreached = field(default_factory=Unreached)

    @property
    def decision(self) -> Decision:
        return self.choice.decision

    def validation_of(self, name: SpaceName) -> Validation | None:
        return (self.validations | self.tuned_validations).get(name)

    def like_for_like(self, other: Estimate) -> Estimate:
        """On the labels behind the kept classifier's estimate."""
        assert self.classification is not None and self.classification.estimate is not None
        shared = np.isin(other.held_out.rows, self.classification.estimate.held_out.rows)
        return Estimate(other.held_out.only(shared), other.folds[shared], other.logits[shared])


def fit_classifier(
    space: Space, known: LabelIndex, support: np.ndarray | None, estimate: Estimate | None = None
) -> BlendedClassifier:
    """Without `support` the prior alone weighs the candidates. `estimate` sets the confidence."""
    problem = Problem(space, known)
    with single_threaded_blas():
        candidates = Candidates(problem, np.ones(len(known.rows), bool))
    blend = candidates.blend(posterior(candidates.prior(), 0.0 if support is None else support))
    return calibrated(blend, problem, estimate)


def classify(
    space: Space, known: LabelIndex, support: np.ndarray | None, estimate: Estimate | None = None
) -> Classification:
    classifier = fit_classifier(space, known, support, estimate)
    probabilities = probabilities_at(space, classifier, every := np.arange(len(space.points)))
    predicted, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1).astype(float)
    predicted[known.rows], confidence[known.rows] = known.targets, 1.0
    accuracy, others = None, np.delete(every, known.rows)
    if estimate:
        is_new = Splitter(space, known.rows, known.groups).stand_alone(others)
        accuracy = estimate.accuracy(float(classifier.gain), predicted, confidence[others], is_new)
    return Classification(classifier, estimate, predicted, confidence, accuracy)


def assess(
    spaces: Spaces,
    known: LabelIndex | None,
    risks: TrainingRisks,
    keep: Kept | None = None,
    control: SpaceName | None = None,
) -> Assessment:
    """Choose the encoder, unless `keep` names it, and classify every point if there are labels.

    `control` is the space that the adapted one is judged against.
    """
    if known is None:
        return Assessment(choose(spaces, risks, keep, {}))
    joined, all_alike = known.in_units(spaces[START])
    validations = validate_each(spaces, spaces.names, joined)
    choice = choose(spaces, risks, keep, held_out_in(validations))
    found = _classified(Assessment(choice, validations=validations), spaces, known)
    assert found.classification is not None
    if (estimate := found.classification.estimate) and (stated := found.classification.accuracy):
        groups = known.with_finders(spaces[START]).groups, joined.groups
        before, after = (np.bincount(each)[each] for each in groups)
        baseline, at_best = validations[START].baseline, stated.interval[1]
        signal = find_signal(spaces[choice.kept], joined, estimate, baseline, at_best)
        found = replace(
            found, signal=signal, near_copies=int((after > before).sum()), all_alike=all_alike
        )
        if control:
            pair = validations[control].estimate, validations[ADAPTED].estimate
            found = replace(found, learning=Comparison.of_estimates(*pair))
    found = with_findings(found, spaces[choice.kept], known)
    return _with_tuned(found, spaces, known, joined) if spaces.taught else found


def _with_tuned(
    before: Assessment, spaces: Spaces, known: LabelIndex, joined: LabelIndex
) -> Assessment:
    """The encoder that labels trained is judged by the labels that it never saw."""
    assert before.classification is not None
    tuned = validate_each(spaces, WITH_TUNED, joined)
    held_out = held_out_in(before.validations | tuned)
    if estimate := before.classification.estimate:
        held_out[before.choice.kept] = HeldOut.of(estimate)

    def signal_with(name: Kept) -> Signal | None:
        return "found" if tuned and beats_guessing(tuned[name].estimate.scores) else before.signal

    choice = choose_tuned(before.choice, held_out, lambda name: signal_with(name) != "absent")
    found = replace(before, choice=choice, tuned_validations=tuned)
    if choice.tuned is None or choice.kept not in WITH_TUNED:
        return found
    found = _classified(replace(found, signal=signal_with(choice.tuned)), spaces, known)
    # Only an encoder that saw no label can doubt them all, and has drawn no image into a class.
    found = with_findings(found, spaces[choice.kept], known)
    return replace(found, doubtful=before.doubtful, unreached=before.unreached)


def _classified(assessment: Assessment, spaces: Spaces, known: LabelIndex) -> Assessment:
    choice, support, estimate = assessment.choice, None, None
    if (validation := assessment.validation_of(choice.kept)) and choice.logits is not None:
        support, estimate = validation.support(), replace(validation.estimate, logits=choice.logits)
    result = classify(spaces[choice.kept], known, support, estimate)
    return replace(assessment, classification=result)


def held_out_in(validations: Mapping[SpaceName, Validation]) -> dict[SpaceName, HeldOut]:
    return {name: HeldOut.of(each.estimate) for name, each in validations.items()}


def validate_each(
    spaces: Spaces, names: Sequence[SpaceName], known: LabelIndex
) -> dict[SpaceName, Validation]:
    """Empty with too few labels."""
    if not known.can_be_held_out:
        return {}
    tuned = next((name for name in names if name in WITH_TUNED or spaces.seen_by_start), None)
    if tuned and not known.only(scored_labels(spaces[tuned], known)).can_judge:
        return {}
    names = sorted(names, key=lambda name: name != "both")  # the slowest first
    problems = [Problem(spaces[name], known) for name in names]
    with single_threaded_blas(), ThreadPoolExecutor(torch.get_num_threads()) as threads:
        return dict(zip(names, threads.map(cross_validate, problems), strict=True))


def with_findings(assessment: Assessment, space: Space, known: LabelIndex) -> Assessment:
    """Without a signal nothing finer can be said, and only proven labels may doubt each other."""
    result, doubtful = assessment.classification, []
    assert result is not None
    if assessment.signal == "absent":
        return assessment
    if result.estimate and assessment.signal == "found":
        doubtful = doubtful_labels(space, result.estimate, result.classifier, result.predicted)
    return replace(
        assessment,
        doubtful=doubtful,
        confused=confused_classes(space, known, result.predicted),
        unreached=find_unreached(space, known),
    )


def cross_fit(
    spaces: Spaces,
    choice: Choice,
    answers: Answering,
    splitter: Splitter,
    audited: np.ndarray,
    reference: np.ndarray,
) -> list[Fold]:
    """What a head would say of the `audited` points if it had never been told their labels.

    Each fold gets a whole head of its own, whose encoder too is chosen without the fold. It lacks
    the labels of the fold's images, of their groups and of their near-copies.
    """
    trained_on = splitter.rows[spaces.taught.includes(splitter.rows) if spaces.taught else []]
    known_to_tuned = splitter.related_to(trained_on)

    def fold(held: HeldFold) -> Fold:
        rows, count = np.r_[audited[held.members], reference], len(held.members)
        kept, untuned = (each.kept for each in choice.without(held.withheld))
        found = answers(kept, held.withheld, rows)
        # An image that the tuned encoder knows is answered for without that encoder.
        if kept in WITH_TUNED and len(at := np.flatnonzero(np.isin(rows, known_to_tuned))):
            found[at] = answers(untuned, held.withheld, rows[at])
        return Fold(held.members, found[:count], found[count:])

    with single_threaded_blas(), ThreadPoolExecutor(torch.get_num_threads()) as threads:
        return list(threads.map(fold, splitter.folds_of(audited)))


def class_answers(spaces: Spaces, known: LabelIndex, assessment: Assessment) -> Answering:
    def answers(kept: Kept, withheld: np.ndarray, rows: np.ndarray) -> np.ndarray:
        others = known.only(~np.isin(known.rows, withheld))
        present = np.unique(others.targets)
        found = np.zeros((len(rows), len(known.classes)), np.float32)
        if len(present) < 2:
            found[:, present] = 1
            return found
        names = [others.classes[at] for at in others.targets]
        own = LabelIndex.of(others.rows.tolist(), names, [*map(str, others.groups)])
        support, estimate, validation = None, None, assessment.validation_of(kept)
        if validation and (usable := np.isin(validation.estimate.held_out.rows, own.rows)).any():
            support = validation.support(usable)
            # The estimate only sets the scale of the confidence.
            estimate = validation.estimate if own.classes == known.classes else None
        classifier = fit_classifier(spaces[kept], own, support, estimate)
        found[:, present] = probabilities_at(spaces[kept], classifier, rows)
        return found

    return answers


def probabilities_at(space: Space, classifier: Classifier, rows: np.ndarray) -> np.ndarray:
    parts = [
        classifier.probabilities(side_by_side(space.parts, rows[at]), space.anchor_links[rows[at]])
        for at in chunks(len(rows))
    ]
    return np.concatenate(parts) if parts else np.empty((0, len(classifier.classes)), np.float32)
