"""What a run of defects shows."""

from twinlens.model.patches.gallery import Gallery
from twinlens.pages.report.fit import Answered
from twinlens.questions.defects import report
from twinlens.questions.defects.outcome import DefectLesson, DefectOutcome, DefectTest
from twinlens.questions.defects.summary import own_summary, test_lines, verdict_text
from twinlens.questions.shared.audits.summary import decisions_of
from twinlens.questions.shared.patches.results import PatchResults
from twinlens.runs.summary import Summary


class DefectsResults(PatchResults[DefectLesson, DefectTest]):
    def galleries(self, lesson: DefectLesson) -> dict[str, Gallery]:
        return report.galleries(lesson.threshold.value)

    def findings(self, outcome: DefectOutcome) -> tuple[str, Summary]:
        own = own_summary(outcome)
        outcome.lesson.head.decisions = decisions_of(outcome.lesson.heard, own)
        return verdict_text(outcome, own), own

    def report(self, outcome: DefectOutcome, summary: Summary) -> Answered:
        return report.report_part(outcome, summary)

    def tell(self, summary: Summary) -> list[str]:
        return test_lines(summary) + super().tell(summary)

    def improvements(self, summary: Summary, run: str) -> list[str]:
        return [f"twinlens suggest {run} --out check.csv    # the images worth checking next"]
