"""Which class is it? Taught by --labels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from twinlens.adaptation.plan import FitPlan
from twinlens.adaptation.resolution import lost_detail_text
from twinlens.classify.assessment import assess
from twinlens.datasets.sources import ImageRef, ImageSet
from twinlens.embedding.prediction import PREDICTION_COLUMNS
from twinlens.encoders.encoder import Encoder
from twinlens.errors import InputError
from twinlens.questions.base import Asking, Examples, Question, Results
from twinlens.questions.classes.detail import judge_detail
from twinlens.questions.classes.outcome import Outcome, index_labels, labels_of, with_test
from twinlens.questions.classes.report import report_part
from twinlens.questions.classes.suggesting import Suggester
from twinlens.questions.classes.summary import closing_lines, own_summary
from twinlens.runs.answers import Answers
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet
from twinlens.runs.summary import Summary, Verdict
from twinlens.settings.fit import FitSettings
from twinlens.settings.reading import ReadingSettings
from twinlens.settings.refit import START
from twinlens.spaces.by_encoder import ENCODERS_OF
from twinlens.tables.labels import LabelledImage, read_labels_aloud


class Classes(Question[Outcome]):
    def read_examples(
        self, source: Path, images: ImageSet, settings: Asking, flag: str
    ) -> list[LabelledImage]:
        return read_labels_aloud(source, images, settings, flag, blanks=True)

    def plan(
        self,
        settings: FitSettings,
        encoder: Encoder,
        typical: tuple[int, int],
        choose: Callable[[FitSettings], FitPlan],
    ) -> FitPlan:
        if not settings.tile:
            plan = choose(settings)
            lost = lost_detail_text(typical, max(plan.size, plan.start_size))
            return replace(plan, reasons=[*plan.reasons, *filter(None, [lost])])
        if settings.steps or settings.keep not in (None, START):
            raise InputError(
                "Training sees whole images, so it cannot adapt to --tile. Leave out --steps and "
                "--keep, or --tile."
            )
        step = encoder.size_step
        full = max(round(settings.tile / step), 1) * step
        size = settings.size or (full if encoder.takes(full) else encoder.spec.size)
        plan = choose(replace(settings, size=size, start_size=size, steps=0, time=None))
        reason = (
            f"An image's embedding is the mean over its tiles of {settings.tile} px, which the "
            f"starting encoder sees at {plan.size} px. Nothing is trained, and every tile is read, "
            "however long that takes."
        )
        return replace(plan, tile=settings.tile, reasons=[reason])

    def require_enough(self, examples: Sequence[LabelledImage], source: object) -> None:
        classes = sorted({item.label for item in examples})
        if len(classes) < 2:
            found = f"only the class {classes[0]}" if classes else "no class"
            raise InputError(
                f"The readable images in {source} have {found}, and a classifier needs at least "
                "two classes. Label some images of another class."
            )

    def fit_head(
        self,
        run: FitRun,
        points: PointSet,
        examples: Examples,
        reading: ReadingSettings,
    ) -> Outcome:
        known = index_labels(points, examples.train) if examples.train else None
        assessment = assess(points.spaces, known, run.record.risks, examples.keep, run.control)
        estimate = assessment.classification.estimate if assessment.classification else None
        detail = judge_detail(
            run, labels_of(points, estimate.held_out) if estimate else [], reading
        )
        picked = {image.key for image in run.labels.suggested}
        suggested = any(item.image.key in picked for item in examples.train)
        return Outcome(run, points, known, assessment, detail, suggested)

    def score(self, fitted: Outcome, test: Sequence[LabelledImage], ids: list[int]) -> Outcome:
        return with_test(fitted, test, ids)

    def results(self, fitted: Outcome) -> Results:
        result, own = fitted.assessment.classification, own_summary(fitted)
        verdict: Verdict = {
            "kept": fitted.assessment.decision.kept,
            "text": fitted.verdict,
            "learning": fitted.learning.effect if fitted.learning else None,
        }
        if result is None:
            return Results(verdict, own)
        predictions = PREDICTION_COLUMNS, _prediction_rows(fitted)
        return Results(verdict, own, result.classifier, predictions, partial(report_part, fitted))

    def tell(self, summary: Summary) -> list[str]:
        return closing_lines(summary)

    def suggest(self, run: FitRun, count: int, reading: ReadingSettings) -> list[ImageRef]:
        answers = Answers(run, reading)
        labels = answers.labels()
        suggester = Suggester(run, labels, reading)
        known, skipped = (
            index_labels(suggester.points, labels),
            suggester.positions(answers.skipped()),
        )
        result = suggester.classify(known, suggester.validate(known))
        chosen = suggester.choose(count, known.rows.tolist(), skipped, result)
        return [suggester.points.images[position] for position in chosen]


def _prediction_rows(outcome: Outcome) -> Iterator[tuple[str, str, float]]:
    run, result = outcome.run, outcome.assessment.classification
    assert result is not None
    rows, images = outcome.points.rows, run.manifest.own
    predicted, confidence = np.empty(len(images), np.int64), np.empty(len(images))
    predicted[rows] = result.predicted[: len(rows)]
    confidence[rows] = result.confidence[: len(rows)]
    tested = np.setdiff1d(np.arange(len(images)), rows)
    names = ENCODERS_OF[outcome.assessment.decision.kept]
    embeddings = np.hstack([run.embeddings(name).read(tested) for name in names])
    probabilities = result.classifier.probabilities(embeddings)
    predicted[tested], confidence[tested] = probabilities.argmax(axis=1), probabilities.max(axis=1)
    for image, target, sure in zip(images, predicted.tolist(), confidence.tolist(), strict=True):
        yield image.name, result.classifier.classes[target], round(sure, 6)


QUESTION = Classes()
