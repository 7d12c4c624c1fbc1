"""What the questions with patch heads show alike."""

from collections.abc import Sequence
from dataclasses import replace

from twinlens.core.settings.refit import ADAPTED, START, Kept
from twinlens.core.system import storage
from twinlens.model.prediction import prediction_table
from twinlens.questions.exhibits import Colouring, Exhibit
from twinlens.questions.results import Results
from twinlens.questions.scorecard import Detail, Measure, Scorecard
from twinlens.questions.shared.patches.outcome import LessonT, PatchOutcome, TestT, shrinking_text


def patch_results(
    outcome: PatchOutcome[LessonT, TestT], card: Scorecard, exhibits: Sequence[Exhibit]
) -> Results:
    """Also keeps each image's confidence, for `suggest`."""
    head, predictions = outcome.lesson.head, list(outcome.predictions.values())
    confidence = [each.confidence for each in predictions]
    storage.write_arrays(
        outcome.run.folder.confidence, ids=[*outcome.predictions], values=confidence
    )
    colouring = Colouring(head.classes, *outcome.by_point())
    return Results(card, head, prediction_table(predictions), exhibits, colouring)


def detail_of(outcome: PatchOutcome[LessonT, TestT]) -> Detail:
    return Detail(outcome.typical, shrinking_text(outcome.lesson.head.layout, outcome.typical))


def of_encoder(kept: Kept, measure: Measure) -> Measure:
    """Only the encoder that is kept is measured."""
    return replace(measure, by_encoder={START: None, ADAPTED: None, kept: measure.value})
