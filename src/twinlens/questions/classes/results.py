"""What a run of classes shows."""

from functools import partial

import numpy as np

from twinlens.model.decisions.audit import Judged
from twinlens.model.spaces.by_encoder import ENCODERS_OF
from twinlens.questions.classes.outcome import Outcome
from twinlens.questions.classes.report import report_part
from twinlens.questions.classes.summary import closing_lines, own_summary
from twinlens.questions.results import Results
from twinlens.questions.shared.audits.summary import decisions_of
from twinlens.questions.shared.audits.table import PredictionTable
from twinlens.questions.shared.whole_image import WholeImageQuestion
from twinlens.runs.summary import Summary, Verdict


class ClassesResults(WholeImageQuestion[Outcome]):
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
