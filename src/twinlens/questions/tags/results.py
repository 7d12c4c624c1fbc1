"""What a run of tags shows."""

from functools import partial

from twinlens.questions.results import Results
from twinlens.questions.shared.audits.summary import decisions_of
from twinlens.questions.shared.whole_image import WholeImageQuestion
from twinlens.questions.tags.outcome import TagOutcome
from twinlens.questions.tags.report import report_part
from twinlens.questions.tags.summary import answers, own_summary, verdict_text
from twinlens.runs.summary import Summary, Verdict


class TagsResults(WholeImageQuestion[TagOutcome]):
    def results(self, fitted: TagOutcome) -> Results:
        table, said = answers(fitted)
        own = own_summary(fitted, said, table.to_review)
        verdict: Verdict = {
            "kept": fitted.kept,
            "text": verdict_text(fitted, own),
            "learning": None,
        }
        fitted.head.decisions = decisions_of(fitted.hearing, own)
        predictions = table.header, table.rows()
        return Results(verdict, own, fitted.head, predictions, partial(report_part, fitted))

    def tell(self, summary: Summary) -> list[str]:
        return list(filter(None, [summary["detail"]["text"]]))

    def improvements(self, summary: Summary, run: str) -> list[str]:
        return [
            f"twinlens label {run}    # tag the most useful images in the browser",
            f"twinlens suggest {run} --out next.csv    # or in a table",
        ]
