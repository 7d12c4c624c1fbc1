"""What a run of regions shows."""

from twinlens.model.patches.gallery import Gallery
from twinlens.pages.report.fit import Answered
from twinlens.questions.regions import report
from twinlens.questions.regions.outcome import RegionLesson, RegionOutcome, RegionTest
from twinlens.questions.regions.summary import own_summary, test_lines, verdict_text
from twinlens.questions.shared.patches.results import PatchResults
from twinlens.runs.summary import Summary


class RegionsResults(PatchResults[RegionLesson, RegionTest]):
    def galleries(self, lesson: RegionLesson) -> dict[str, Gallery]:
        return report.galleries(lesson.head.palette())

    def findings(self, outcome: RegionOutcome) -> tuple[str, Summary]:
        own = own_summary(outcome)
        return verdict_text(outcome, own), own

    def report(self, outcome: RegionOutcome, summary: Summary) -> Answered:
        return report.report_part(outcome, summary)

    def tell(self, summary: Summary) -> list[str]:
        return test_lines(summary) + super().tell(summary)

    def improvements(self, summary: Summary, run: str) -> list[str]:
        return [f"twinlens suggest {run} --count 3 --out next.csv    # the images to mark next"]
