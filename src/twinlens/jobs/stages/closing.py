"""The lines that end `fit`, `refit` and `label`."""

import shlex
from pathlib import Path

from twinlens.core.system.console import format_duration
from twinlens.questions.base import question_named
from twinlens.questions.shared.audits.words import audit_command, decision_lines, more_to_audit
from twinlens.runs.summary import Summary


def closing_lines(summary: Summary, run: Path, timing: bool = True) -> str:
    """The verdict, what deserves a look, where the results are, and what to do next."""
    question = question_named(summary.get("question", "classes"))
    lines = ["", summary["verdict"]["text"], *question.tell(summary), *decision_lines(summary)]
    if summary["skipped"]:
        lines.append(f"{summary['skipped']:,} files were skipped; {run / 'skipped.csv'} says why.")
    lines += ["", _timing_line(summary), *summary["notices"], ""] if timing else [""]
    quoted, labelled = shlex.quote(str(run)), "labels" in summary
    if labelled:
        lines.append(f"Predictions  {run / 'predictions.csv'}")
    lines += [f"Model        {run / 'model'}", f"Report       {run / 'report.html'}", "", "Next:"]
    if labelled:
        maps = "" if question.takes_labels else " --maps maps"
        lines.append(f"  twinlens predict {quoted} NEW_IMAGES --out new.csv{maps}")
    if more_to_audit(summary):
        lines.append(f"  {audit_command(quoted, summary)}    # for the promises")
    lines += [f"  {command}" for command in question.improvements(summary, quoted)]
    return "\n".join(lines)


def _timing_line(summary: Summary) -> str:
    stages = ", ".join(
        f"{stage} {format_duration(seconds)}"
        for stage, seconds in summary["stage_seconds"].items()
        if seconds >= 0.5 and stage != "test"
    )
    steps = summary["steps"] + summary.get("tuning", {}).get("steps", 0)
    line = (
        f"{summary['images']:,} images and {steps:,} steps in "
        f"{format_duration(summary['seconds'])}{stages and ': '}{stages}."
    )
    waiting = f" Training waited for data {summary['data_wait_share']:.0%} of its time."
    return line + waiting if summary["steps"] else line
