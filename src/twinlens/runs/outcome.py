"""Everything that a fit or a refit found, from which its files are written."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from twinlens import console
from twinlens.classify.assessment import ENCODERS_OF, Assessment
from twinlens.classify.calibration import calibrated_classifier, expected_calibration_error
from twinlens.classify.classifier import Classifier
from twinlens.classify.estimate import Scores
from twinlens.classify.known import Known
from twinlens.classify.solving import solve
from twinlens.data.labels import LabelledImage
from twinlens.errors import InputError
from twinlens.runs.embedded import EmbeddedRun
from twinlens.runs.population import Population
from twinlens.settings.reading import ReadingSettings
from twinlens.settings.refit import Kept


@dataclass(frozen=True)
class TestResult:
    classes: tuple[str, ...]  # the classifier's, then those that only the test images have
    scores: Scores  # of the model that was kept
    calibration_error: float
    accuracies: dict[Kept, float]  # of the same classifier on each encoder


@dataclass(frozen=True)
class Outcome:
    run: EmbeddedRun
    population: Population
    known: Known | None
    assessment: Assessment
    verdict: str
    test: TestResult | None = None


def score_test(
    outcome: Outcome, items: Sequence[LabelledImage], reading: ReadingSettings
) -> TestResult:
    run, known, assessment = outcome.run, outcome.known, outcome.assessment
    assert known is not None and assessment.classification is not None
    readable, embeddings, skipped = run.embed_with_each([item.image for item in items], reading)
    for each in skipped:
        console.warn(f"The test image {each.name} is not scored: {each.reason}.")
    items = [items[at] for at in readable]
    if not items:
        raise InputError("None of the --test images can be read. Check them, or leave --test out.")
    unknown = sorted({item.label for item in items} - set(known.classes))
    if unknown:
        console.warn(
            f"No label has the test classes {', '.join(unknown)}; their images count as wrong."
        )
    classes = (*known.classes, *unknown)
    truth = np.array([classes.index(item.label) for item in items])

    def probabilities(kept: Kept, classifier: Classifier | None = None) -> np.ndarray:
        if classifier is None:
            space = outcome.population.spaces[kept]
            classifier = calibrated_classifier(space, known, solve(space, known), None)
        return classifier.probabilities(np.hstack([embeddings[name] for name in ENCODERS_OF[kept]]))

    kept = assessment.decision.kept
    found = probabilities(kept, assessment.classification.classifier)
    scores = Scores.of(truth, found.argmax(axis=1), len(classes))
    accuracies = {kept: scores.accuracy}
    for other in ENCODERS_OF:
        if other in run.encoder_names and other != kept:
            accuracies[other] = float((probabilities(other).argmax(axis=1) == truth).mean())
    error = expected_calibration_error(found.max(axis=1), found.argmax(axis=1) == truth)
    return TestResult(classes, scores, error, accuracies)
