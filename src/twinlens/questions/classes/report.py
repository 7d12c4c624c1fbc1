"""The classes' part of the report."""

import shlex

from twinlens.pages.report.fit import Answered
from twinlens.pages.report.page import Sections
from twinlens.questions.classes.outcome import Outcome
from twinlens.questions.classes.overview import overview_of
from twinlens.questions.classes.pictures import class_galleries, draw_confusion
from twinlens.questions.shared.audits.report import decisions_section, mistakes_section
from twinlens.runs.summary import Summary


def report_part(outcome: Outcome, summary: Summary) -> Answered:
    points, known, test = outcome.points, outcome.known, outcome.test
    assessment = outcome.assessment
    result, space = assessment.classification, points.spaces[assessment.decision.kept]
    assert known is not None and result is not None
    titles = {} if assessment.signal == "absent" else {"findings": "Worth a look"}
    titles |= {"classes": "Classes"} | ({"test": "Test"} if test else {})
    values = {
        "classes": class_galleries(space, known, result, len(points.rows)),
        "findings": assessment,
        "confusion": test and draw_confusion(test.scores.confusion, test.classes),
    }
    mistakes, shown = mistakes_section(outcome.evidence, len(points.images))
    sections = mistakes.followed_by(decisions_section(outcome.evidence, result.classifier, summary))
    return Answered(
        overview_of(summary, shlex.quote(str(outcome.run.folder.path))),
        sections.followed_by(Sections(titles, values, [__package__])),
        known.classes,
        result.predicted,
        result.confidence,
        known.rows,
        shown,
    )
