"""What the classifier found, and how it does on the test images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from twinlens.core.settings.refit import ADAPTED, START, TUNED
from twinlens.model.choosing import Comparison, Effect
from twinlens.model.classify.assessment import Assessment, fit_classifier, with_findings
from twinlens.model.classify.candidates import baseline_scores
from twinlens.model.classify.classifier import Classifier
from twinlens.model.classify.estimate import Scores
from twinlens.model.classify.findings import beats_guessing
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.classify.validation import expected_calibration_error
from twinlens.model.decisions.audit import Judged
from twinlens.model.decisions.rule import Rule
from twinlens.model.spaces.by_encoder import ENCODERS_OF, SpaceName
from twinlens.questions.shared.audits.auditing import AuditResult
from twinlens.questions.shared.audits.evidence import Evidence, audit_evidence
from twinlens.questions.shared.splitting import groups_of
from twinlens.runs.examples import Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet


@dataclass(frozen=True)
class TestResult:
    classes: tuple[str, ...]  # the classifier's, then those that only the test images have
    scores: Scores  # of the model that was kept
    calibration_error: float
    accuracies: dict[SpaceName, float]  # of the same classifier on each encoder
    baseline: Scores
    learning: Comparison | None  # the adapted encoder against the control
    against_baseline: Effect
    evidence: Evidence
    tuning: Comparison | None  # the tuned encoder against what would be kept without it


@dataclass(frozen=True)
class ClassOutcome:
    run: FitRun
    points: PointSet
    known: LabelIndex | None
    assessment: Assessment
    suggested: bool  # some of the labels were picked by suggest
    audit: AuditResult | None  # None without labels
    test: TestResult | None = None

    @property
    def rule(self) -> Rule:
        return self.audit.ruling.rule if self.audit else Rule()

    @cached_property
    def evidence(self) -> Evidence | None:
        """The audit, or else the test, or else the held-out labels."""
        result = self.assessment.classification
        if self.audit and (found := audit_evidence(self.audit, self.points)):
            return found
        if self.test:
            return self.test.evidence
        if not result or not result.estimate or self.assessment.signal is None:
            return None
        held, gain = result.estimate.held_out, float(result.classifier.gain)
        probabilities = special.softmax(gain * result.estimate.logits.astype(float), axis=1)
        judged = Judged.of(
            Rule(), probabilities, np.eye(len(held.classes), dtype=bool)[held.targets]
        )
        images = [self.points.images[row] for row in held.rows]
        return Evidence("labels", held.classes, True, judged, images)


def with_test(outcome: ClassOutcome, items: Sequence[Example[str]], ids: list[int]) -> ClassOutcome:
    """The test changes no choice, but it settles whether the classifier beats guessing."""
    test, assessment = _score_test(outcome, items, ids), outcome.assessment
    in_doubt = assessment.signal in ("absent", "unproven")
    if outcome.known and in_doubt and beats_guessing(test.scores):
        space = outcome.points.spaces[assessment.decision.kept]
        assessment = with_findings(replace(assessment, signal="found"), space, outcome.known)
    return replace(outcome, assessment=assessment, test=test)


def _score_test(outcome: ClassOutcome, items: Sequence[Example[str]], ids: list[int]) -> TestResult:
    run, known, assessment = outcome.run, outcome.known, outcome.assessment
    assert known is not None and assessment.classification is not None
    embeddings = {name: run.embeddings(name).read(ids) for name in run.encoders}
    unknown = sorted({item.answer for item in items} - set(known.classes))
    classes = (*known.classes, *unknown)
    truth = np.array([classes.index(item.answer) for item in items])

    spaces, kept = outcome.points.spaces, assessment.decision.kept

    def probabilities(name: SpaceName, head: Classifier | None = None) -> np.ndarray:
        validation = assessment.validation_of(name)
        support = validation.support() if validation else None
        head = head or fit_classifier(spaces[name], known, support)
        return head.probabilities(np.hstack([embeddings[each] for each in ENCODERS_OF[name]]))

    found = probabilities(kept, assessment.classification.classifier)
    padded = np.pad(found, [(0, 0), (0, len(unknown))])
    judged = Judged.of(outcome.rule, padded, np.eye(len(classes), dtype=bool)[truth])
    scores = Scores.of(truth, judged.said.argmax(axis=1), len(classes))
    right: dict[SpaceName, np.ndarray] = {kept: found.argmax(axis=1) == truth}
    compared: list[SpaceName] = [name for name in spaces.names if name != "both"]
    untuned, tuned = assessment.choice.untuned.kept, assessment.choice.tuned
    compared += [untuned, tuned, TUNED] if tuned else []
    for other in set(compared) - {kept}:
        right[other] = probabilities(other).argmax(axis=1) == truth
    accuracies = {name: float(each.mean()) for name, each in right.items()}
    error = expected_calibration_error(judged.confidence, judged.right)
    groups = groups_of(items)
    learning = Comparison.of(right[run.control], right[ADAPTED], groups) if run.control else None

    taught = spaces.features[START], known.rows, known.targets, len(known.classes)
    guesses = baseline_scores(*taught, embeddings[START]).argmax(axis=1)
    baseline = Scores.of(truth, guesses, len(classes))
    effect = Comparison.of(guesses == truth, judged.right, groups).effect
    evidence = Evidence("test", classes, True, judged, [item.image for item in items])
    tuning = Comparison.of(right[untuned], right[tuned], groups) if tuned else None
    return TestResult(
        classes, scores, error, accuracies, baseline, learning, effect, evidence, tuning
    )
