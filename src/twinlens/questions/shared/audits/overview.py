"""The parts of the report's first screen that rest on an audit. All come from the summary."""

from typing import Any, NamedTuple

from twinlens.model.classify.comparing import Effect
from twinlens.pages.report.overview import Figure, Step
from twinlens.questions.shared.audits.evidence import IMAGES_OF
from twinlens.questions.shared.audits.words import (
    audit_command,
    audit_text,
    exactly,
    more_to_audit,
    probably,
    promise_sentences,
    telling_audit,
)
from twinlens.runs.summary import Summary

_NAMED_MISTAKES = 2
_EXAMPLE_ERROR = 0.05
_AGAINST_BASELINE: dict[Effect, str] = {
    "better": "clearly worse",
    "unclear": "no clear difference",
    "worse": "clearly better",
}


class Measure(NamedTuple):
    scores: dict[str, Any]
    title: str
    basis: str
    digits: int = 0

    def spelled(self, key: str = "accuracy") -> str:
        return f"{self.scores[key]:.{self.digits}%}"

    @property
    def backing(self) -> str:
        basis = self.basis.format(self.scores["images"])
        return f"({probably(self.scores['interval'])}), going by {basis}"

    @property
    def baseline_sentence(self) -> str:
        return (
            "The baseline, a ready-made network with a simple classifier, gets "
            f"{self.spelled('baseline_accuracy')} from the same labels: "
            f"{_AGAINST_BASELINE[self.scores['against_baseline']]}."
        )


def measures_of(summary: Summary) -> list[Measure]:
    """The one that counts most comes first. The estimate stands in for the others."""
    found = []
    if audit := telling_audit(summary):
        found.append(Measure(audit, "Audited accuracy", "a random audit of {:,} images"))
    if test := summary.get("test"):
        found.append(Measure(test, "Test accuracy", "{:,} test images", 1))
    if not found and (estimate := summary["estimate"]):
        found.append(Measure(estimate, "Estimated accuracy", "{:,} labels, each held out in turn"))
    return found


def figures_of(summary: Summary) -> list[Figure]:
    measures = measures_of(summary)
    figures = [Figure(e.title, e.spelled(), probably(e.scores["interval"])) for e in measures]
    for first in measures[:1]:
        figures.insert(1, Figure("Baseline", first.spelled("baseline_accuracy"), "the usual way"))
    labels = Figure("Labels", f"{summary['labels']:,}", f"for {summary['images']:,} images")
    return [*figures, *review_figures(summary), labels]


def review_figures(summary: Summary) -> list[Figure]:
    if not (review := summary.get("decisions", {}).get("max_error")):
        return []
    note = f"for at most {exactly(review['asked'])} wrong" if review["promised"] else "no promise"
    return [Figure("To review", f"{review['review']:,}", note)]


def audit_sentences(summary: Summary) -> list[str]:
    """The promises, or what is wrong with the audit."""
    audit = telling_audit(summary)
    said = "" if audit else audit_text(summary)
    if audit and audit["passed_over"]:
        said = f"That leaves out {audit['passed_over']:,} that the audit passed over."
    return [*filter(None, [said]), *promise_sentences(summary)]


def mistake_sentences(summary: Summary, section: str = "mistakes") -> list[Step]:
    if not (found := summary.get("mistakes")):
        return [Step("Unknown. There are too few labels to hold any out and try them.")]
    among = f"{found['images']:,} {IMAGES_OF[found['on']]}"
    if not found["wrong"]:
        return [Step(f"None of {among}. Rarer mistakes would not show among so many.")]
    sentences = [Step(f"It gets {found['wrong']:,} of {among} wrong.", section=section)]
    repeated = [each for each in found["commonest"][:_NAMED_MISTAKES] if each["count"] > 1]
    sentences += [Step(_mistake(each)) for each in repeated]
    if not repeated and found["wrong"] > 1:
        sentences.append(Step("No two of those mistakes are alike."))
    return sentences


def audit_steps(summary: Summary, run: str) -> list[Step]:
    """`run` is quoted for a shell."""
    audit, decisions = telling_audit(summary), summary.get("decisions", {})
    if not audit:
        text = "Label a random sample, for the true accuracy, shares and promises."
        is_whole = summary.get("audit", {}).get("images") == summary["images"]
        return [] if is_whole else [Step(text, audit_command(run, summary))]
    steps = []
    if more_to_audit(summary):
        steps.append(Step("Audit more images, to get the promises.", audit_command(run, summary)))
    if (review := decisions.get("max_error")) and review["promised"] and review["review"]:
        steps.append(Step("Check the images whose review is true in predictions.csv."))
    if not decisions and audit["interval"][0] < 1 - _EXAMPLE_ERROR:
        command = f"twinlens refit {run} --max-error {_EXAMPLE_ERROR}"
        steps.append(Step("Have the doubtful images marked for review.", command))
    return steps


def _mistake(each: dict[str, Any]) -> str:
    counts = f"{each['count']:,} of {each['of']:,}"
    if each["said"] is None:
        return f"It misses {each['given']} in {counts} images that have it."
    if each["given"] is None:
        return f"It sees {each['said']} in {counts} images that lack it."
    return f"It takes {each['given']} for {each['said']} in {counts} cases."
