"""The tags' part of the report."""

import shlex

import numpy as np

from twinlens.core.system.console import listed_briefly
from twinlens.model.decisions.audit import Judged
from twinlens.pages.report.fit import Answered
from twinlens.pages.report.overview import Overview, Step
from twinlens.pages.report.page import Sections
from twinlens.questions.shared.audits import overview as audited
from twinlens.questions.shared.audits.report import decisions_section, mistakes_section
from twinlens.questions.shared.tuned import tuning_text
from twinlens.questions.tags.outcome import TagOutcome
from twinlens.questions.tags.summary import scarce_tags
from twinlens.runs.summary import Summary

_EXAMPLES, _MOST_GALLERIES = 6, 60


def report_part(outcome: TagOutcome, summary: Summary) -> Answered:
    head, points, known = outcome.head, outcome.points, outcome.known
    evidence = outcome.best.evidence if outcome.best else None
    found = Judged.unknown(head.decisions.rule, outcome.probabilities)
    others, galleries = np.setdiff1d(np.arange(len(points.rows)), known.rows), {}
    for kind, tag in enumerate(known.tags[:_MOST_GALLERIES]):
        given = others[found.said[others, kind]]
        given = given[np.argsort(-found.leads[given, kind])].tolist()
        galleries[tag] = given[:_EXAMPLES], given[_EXAMPLES:][::-1][:_EXAMPLES]
    mistakes, shown = mistakes_section(evidence, len(points.images))
    sections = mistakes.followed_by(decisions_section(evidence, head, summary))
    return Answered(
        _overview(summary, shlex.quote(str(outcome.run.folder.path))),
        sections.followed_by(Sections({"tags": "Tags"}, {"galleries": galleries}, [__package__])),
        known.tags,
        np.array(head.leading(outcome.probabilities)),
        found.confidence,
        known.rows,
        shown,
    )


def _overview(summary: Summary, run: str) -> Overview:
    quality = ["Unknown, for it and for the baseline: that takes more labels."]
    for measure in audited.measures_of(summary)[:1]:
        quality = [
            f"All of an image's tags are right in {measure.spelled()} of cases {measure.backing}.",
            *["That does not yet show that it beats guessing."] * (not summary["beats_guessing"]),
            measure.baseline_sentence,
        ]
    quality += filter(None, [tuning_text(summary)])
    mistakes = audited.mistake_sentences(summary)
    if few := scarce_tags(summary):
        mistakes.append(Step(f"It has seen few images with or without {listed_briefly(few, 3)}."))
    predict = f"twinlens predict {run} NEW_IMAGES --out new.csv"
    steps = [
        *audited.audit_steps(summary, run),
        Step(
            "Tag the most useful images, to improve it.", f"twinlens suggest {run} --out next.csv"
        ),
        Step("Read predictions.csv, or tag new images.", predict),
    ]
    return Overview(
        f"{summary['images']:,} images, with up to {len(summary['classes']):,} tags each.",
        False,
        audited.figures_of(summary),
        quality + audited.audit_sentences(summary),
        mistakes,
        steps,
    )
