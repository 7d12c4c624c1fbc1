"""From embeddings and labels to a classifier, and to what can honestly be said about it."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from twinlens.core.settings.refit import ADAPTED, START, WITH_TUNED, Kept
from twinlens.model.classify import comparing, findings
from twinlens.model.classify.calibration import calibrated_classifier
from twinlens.model.classify.candidates import Candidates, Problem, single_threaded_blas
from twinlens.model.classify.classifier import BlendedClassifier
from twinlens.model.classify.comparing import Comparison, Decision, Reason, TrainingRisks
from twinlens.model.classify.estimate import Estimate
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.classify.near_copies import join_near_copies
from twinlens.model.classify.signal import Signal, find_signal
from twinlens.model.classify.validation import (
    Lessons,
    Validation,
    cross_validate,
    posterior,
    scored_labels,
)
from twinlens.model.spaces.by_encoder import SpaceName, Spaces
from twinlens.model.spaces.features import chunks, side_by_side
from twinlens.model.spaces.space import Space


@dataclass(frozen=True)
class Classification:
    """One space's classifier, and its result for every point."""

    classifier: BlendedClassifier
    estimate: Estimate | None
    predicted: np.ndarray  # (n,) positions in the classes; a labelled image keeps its label
    confidence: np.ndarray  # (n,), 1 for a labelled image

    @property
    def interval(self) -> tuple[float, float]:
        assert self.estimate is not None
        shares = np.bincount(self.predicted, minlength=len(self.classifier.classes))
        return self.estimate.interval(shares)


@dataclass(frozen=True)
class TunedTrial:
    """The tuned encoder against what would be kept without it."""

    untuned: Decision
    keep: Kept | None
    tuned: Kept  # its better space, or the one that `keep` names
    validations: dict[SpaceName, Validation]  # empty if too few labels may score it
    comparison: Comparison | None
    labels: int  # that scored it


@dataclass(frozen=True)
class Assessment:
    decision: Decision
    decide: Callable[[comparing.Margins | None], Decision]
    """How the decision among the untuned encoders follows from held-out labels."""
    classification: Classification | None = None
    validations: dict[SpaceName, Validation] = field(default_factory=dict)
    learning: Comparison | None = None
    """The adapted encoder against the control, on the held-out labels."""
    signal: Signal | None = None
    """None if the labels are too few."""
    near_copies: int = 0
    """Labels that were held out together with a near-copy of theirs."""
    all_alike: list[str] = field(default_factory=list)
    """Classes whose labels are all near-copies of each other."""
    doubtful: list[findings.DoubtfulLabel] = field(default_factory=list)
    confused: list[findings.ConfusedClasses] = field(default_factory=list)
    unreached: list[findings.UnreachedGroup] = field(default_factory=list)
    tuning: TunedTrial | None = None

    def validation_of(self, name: SpaceName) -> Validation | None:
        return (self.validations | (self.tuning.validations if self.tuning else {})).get(name)

    def like_for_like(self, other: Estimate) -> Estimate:
        """On the labels behind the kept classifier's estimate."""
        assert self.classification is not None and self.classification.estimate is not None
        return other.on_labels_of(self.classification.estimate)


def fit_classifier(
    space: Space, known: LabelIndex, lessons: Lessons | None, estimate: Estimate | None = None
) -> BlendedClassifier:
    """Without `lessons` the prior alone weighs the candidates. `estimate` sets the confidence."""
    problem = Problem(space, known)
    with single_threaded_blas():
        candidates = Candidates(problem, np.ones(len(known.rows), bool))
    blend = candidates.blend(posterior(candidates.prior(), lessons.evidence if lessons else 0.0))
    return calibrated_classifier(
        problem, blend, lessons.largest_shares if lessons else {}, estimate
    )


def classify(
    space: Space, known: LabelIndex, lessons: Lessons | None, estimate: Estimate | None = None
) -> Classification:
    classifier = fit_classifier(space, known, lessons, estimate)
    predicted, confidence = np.empty(len(space.points), np.int64), np.empty(len(space.points))
    for rows in chunks(len(predicted)):
        embeddings = side_by_side(space.parts, rows)
        probabilities = classifier.probabilities(embeddings, space.anchor_links[rows])
        predicted[rows], confidence[rows] = probabilities.argmax(axis=1), probabilities.max(axis=1)
    predicted[known.rows], confidence[known.rows] = known.targets, 1.0
    return Classification(classifier, estimate, predicted, confidence)


def assess(
    spaces: Spaces,
    known: LabelIndex | None,
    risks: TrainingRisks,
    keep: Kept | None = None,
    control: SpaceName | None = None,
) -> Assessment:
    """Choose the encoder, unless `keep` names it, and classify every point if there are labels.

    `control` is the space that the adapted one is judged against. A tuned encoder is left to
    `tuned.with_tuned`.
    """

    def decide(margins: comparing.Margins | None) -> Decision:
        if keep is not None and keep not in WITH_TUNED:
            return Decision(keep, Reason.ASKED)
        if spaces.structure_kept is None:
            return Decision(START, Reason.UNTRAINED)
        return comparing.decide(risks, spaces.structure_kept, margins)

    if known is None:
        return Assessment(decide(None), decide)
    joined, all_alike = join_near_copies(spaces[START], known)
    validations = validate_each(spaces, spaces.names, joined)
    if not validations:
        decision = decide(None)
        space = spaces[decision.kept]
        found = Assessment(decision, decide, classify(space, known, None))
        return with_findings(found, space, known)

    estimates = {name: each.estimate for name, each in validations.items()}
    decision, estimate = comparing.choose(decide, estimates)
    space = spaces[decision.kept]
    result = classify(space, known, validations[decision.kept].lessons, estimate)
    signal = find_signal(space, joined, estimate, validations[START].baseline)
    before, after = (np.bincount(each.groups)[each.groups] for each in (known, joined))
    assessment = Assessment(
        decision,
        decide,
        result,
        validations,
        Comparison.of_estimates(estimates[control], estimates[ADAPTED]) if control else None,
        signal,
        int((after > before).sum()),
        all_alike,
    )
    return with_findings(assessment, space, known)


def validate_each(
    spaces: Spaces, names: Sequence[SpaceName], known: LabelIndex
) -> dict[SpaceName, Validation]:
    """Empty with too few labels."""
    if not known.can_be_held_out:
        return {}
    tuned = next((name for name in names if name in WITH_TUNED), None)
    if tuned and not can_judge(known.only(scored_labels(spaces[tuned], known))):
        return {}
    names = sorted(names, key=lambda name: name != "both")  # the slowest first
    problems = [Problem(spaces[name], known) for name in names]
    with single_threaded_blas(), ThreadPoolExecutor(torch.get_num_threads()) as threads:
        return dict(zip(names, threads.map(cross_validate, problems), strict=True))


def can_judge(unseen: LabelIndex) -> bool:
    """Whether these labels, on which an encoder was not trained, are enough to score it."""
    of_most_classes = 2 * len(np.unique(unseen.targets)) > len(unseen.classes)
    return of_most_classes and len(unseen.rows) >= comparing.FEWEST_TO_JUDGE


def with_findings(assessment: Assessment, space: Space, known: LabelIndex) -> Assessment:
    """Without a signal nothing finer can be said, and only proven labels may doubt each other."""
    result, doubtful = assessment.classification, []
    assert result is not None
    if assessment.signal == "absent":
        return assessment
    if result.estimate and assessment.signal == "found":
        doubtful = findings.doubtful_labels(
            space, result.estimate, result.classifier, result.predicted
        )
    return replace(
        assessment,
        doubtful=doubtful,
        confused=findings.confused_classes(space, known, result.predicted),
        unreached=findings.unreached_groups(space, known),
    )
