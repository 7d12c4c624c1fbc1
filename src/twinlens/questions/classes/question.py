"""Which class is it? Taught by --labels."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from twinlens.classify.assessment import assess, validate_each
from twinlens.classify.comparing import Margins
from twinlens.classify.near_copies import join_near_copies
from twinlens.classify.tuned import with_tuned
from twinlens.datasets.sources import ImageSet
from twinlens.decisions.audit import Judged
from twinlens.errors import InputError
from twinlens.questions.audited.summary import decisions_of
from twinlens.questions.audited.table import PredictionTable
from twinlens.questions.base import Asking, Examples, Results
from twinlens.questions.classes.auditing import audit_classifier
from twinlens.questions.classes.detail import judge_detail
from twinlens.questions.classes.guide import ClassGuide
from twinlens.questions.classes.outcome import Outcome, labels_of, with_test
from twinlens.questions.classes.report import report_part
from twinlens.questions.classes.summary import closing_lines, own_summary
from twinlens.questions.whole_image import WholeImageQuestion
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet
from twinlens.runs.summary import Summary, Verdict
from twinlens.settings.reading import ReadingSettings
from twinlens.settings.refit import START, Kept
from twinlens.spaces.by_encoder import ENCODERS_OF, UNADAPTED
from twinlens.system import console
from twinlens.system.console import listed_briefly
from twinlens.tables.audits import read_audit_table
from twinlens.tables.class_names import as_added, lookalikes
from twinlens.tables.labels import LabelledImage, read_labels_aloud


class Classes(WholeImageQuestion[Outcome]):
    def read_examples(
        self, source: Path, images: ImageSet, settings: Asking, flag: str
    ) -> list[LabelledImage]:
        return read_labels_aloud(source, images, settings, flag, blanks=True)

    def read_additions(
        self, source: Path, run: FitRun, settings: Asking, known: Sequence[LabelledImage]
    ) -> list[LabelledImage]:
        rows = super().read_additions(source, run, settings, known)
        given = as_added([item for item in rows if item.label], known, "--add")
        if known and (new := sorted(set(self.names(given)) - set(self.names(known)))):
            console.say(f"New to the run: {listed_briefly(new)}.")
        return given + [item for item in rows if not item.label]

    def read_audit(
        self, source: Path, run: FitRun, settings: Asking, known: Sequence[LabelledImage]
    ) -> list[LabelledImage]:
        rows = read_audit_table(source, run.images, settings, self.names(known))
        for warning in lookalikes(self.names(rows)):
            console.warn(warning)
        if known and (new := sorted(set(self.names(rows)) - set(self.names(known)))):
            console.warn(
                f"No label has the audit's {listed_briefly(new)}, which now counts as a class. If "
                "it is misspelt, correct it and give the table again."
            )
        return rows

    def names(self, examples: Sequence[LabelledImage]) -> list[str]:
        return sorted({item.label for item in examples} - {""})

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
        known = points.index(examples.taught) if examples.taught else None
        assessment = assess(points.spaces, known, run.record.risks, examples.keep, run.control)
        estimate = assessment.classification.estimate if assessment.classification else None
        detail = judge_detail(
            run, labels_of(points, estimate.held_out) if estimate else [], reading
        )
        if run.tuned and known:
            assessment = with_tuned(assessment, points.spaces, known, examples.keep)
        picked = {image.key for image in run.labels.suggested}
        suggested = any(item.image.key in picked for item in examples.train)
        audited = None
        if known is not None:
            assessment, audited = audit_classifier(assessment, known, examples, points, run.labels)
        return Outcome(run, points, known, assessment, detail, suggested, audited)

    def score(self, fitted: Outcome, test: Sequence[LabelledImage], ids: list[int]) -> Outcome:
        return with_test(fitted, test, ids)

    def results(self, fitted: Outcome) -> Results:
        result, audited = fitted.assessment.classification, fitted.audited
        table = _table(fitted) if result else None
        own = own_summary(fitted, table.to_review if table else 0)
        verdict: Verdict = {
            "kept": fitted.assessment.decision.kept,
            "text": fitted.verdict(own),
            "learning": fitted.learning.effect if fitted.learning else None,
        }
        if result is None or audited is None or table is None:
            return Results(verdict, own)
        result.classifier.decisions = decisions_of(audited.hearing, own)
        predictions = table.header, table.rows()
        return Results(verdict, own, result.classifier, predictions, partial(report_part, fitted))

    def tell(self, summary: Summary) -> list[str]:
        return closing_lines(summary)

    def guide(self, points: PointSet, kept: Kept) -> ClassGuide:
        return ClassGuide(points, kept)

    def best_untuned(self, run: FitRun, points: PointSet, labels: Sequence[LabelledImage]) -> Kept:
        spaces, known = points.spaces, points.index(labels)
        names = [name for name in spaces.names if name != UNADAPTED and run.adapted]
        found = validate_each(spaces, names, join_near_copies(spaces[START], known)[0])
        margins: Margins = {name: each.estimate.margins for name, each in found.items()}
        return assess(spaces, None, run.record.risks).decide(margins or None).kept


def _table(outcome: Outcome) -> PredictionTable:
    run, result, known = outcome.run, outcome.assessment.classification, outcome.known
    assert result is not None and known is not None
    images, ids = run.manifest.own, np.array(run.manifest.own_ids)
    rows = np.searchsorted(ids, outcome.points.rows)  # of the table
    predicted, confidence = np.empty(len(images), np.int64), np.empty(len(images))
    predicted[rows] = result.predicted[: len(rows)]
    confidence[rows] = result.confidence[: len(rows)]
    tested = np.setdiff1d(np.arange(len(images)), rows)
    names = ENCODERS_OF[outcome.assessment.decision.kept]
    embeddings = np.hstack([run.embeddings(name).read(ids[tested]) for name in names])
    found = Judged.unknown(outcome.rule, result.classifier.probabilities(embeddings))
    predicted[tested], confidence[tested] = found.said.argmax(axis=1), found.confidence
    review = None
    if (below := outcome.rule.review_below) is not None:
        review = confidence < below
        review[rows[known.rows[known.rows < len(rows)]]] = False
    return PredictionTable(images, [known.classes[at] for at in predicted], confidence, review)


QUESTION = Classes()
