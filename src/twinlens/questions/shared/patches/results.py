"""What the questions with patch heads show alike."""

import shlex
from abc import abstractmethod
from functools import partial

from twinlens.core.system import storage
from twinlens.model.prediction import prediction_table
from twinlens.pages.report.fit import Answered
from twinlens.questions.results import Results
from twinlens.questions.shared.patches.outcome import (
    Lesson,
    Outcome,
    Test,
    shrinking_text,
)
from twinlens.questions.shared.patches.question import PatchQuestion
from twinlens.runs.summary import Summary, Verdict


class PatchResults(PatchQuestion[Lesson, Test]):
    @abstractmethod
    def findings(self, outcome: Outcome[Lesson, Test]) -> tuple[str, Summary]:
        """The verdict's text, and its own keys of the summary."""

    @abstractmethod
    def report(self, outcome: Outcome[Lesson, Test], summary: Summary) -> Answered: ...

    def results(self, fitted: Outcome[Lesson, Test]) -> Results:
        run, head, (text, own) = fitted.run, fitted.lesson.head, self.findings(fitted)
        verdict: Verdict = {"kept": fitted.kept, "text": text, "learning": fitted.learning}
        lost = shrinking_text(head.layout, fitted.typical)
        command = lost and f"twinlens refit {shlex.quote(str(run.folder.path))} --tile 448"
        own |= {"labels": len(fitted.examples)}
        own["detail"] = {"image_size": list(fitted.typical), "text": lost, "command": command}
        ids, predictions = list(fitted.predictions), list(fitted.predictions.values())
        storage.write_arrays(
            run.folder.confidence, ids=ids, values=[p.confidence for p in predictions]
        )

        return Results(
            verdict, own, head, prediction_table(predictions), partial(self.report, fitted)
        )

    def tell(self, summary: Summary) -> list[str]:
        detail = summary["detail"]
        return [detail["text"], f"  {detail['command']}"] if detail["text"] else []
