"""The lines that end `fit`, `refit`, `add` and `label`."""

import shutil
import sys
import textwrap
from pathlib import Path

from twinlens.core.system.console import counted, format_duration
from twinlens.pages.phrases import HEADINGS
from twinlens.runs.summary import Recap, Summary, job_seconds


def closing_lines(summary: Summary, run: Path, timing: bool = True) -> str:
    """The verdict in plain words, and where the results are. The report has the technical part."""
    recap, (good, wrong, next_) = Recap.model_validate(summary), HEADINGS
    verdict = recap.verdict
    lines = ["", verdict.headline or verdict.text]  # a stored summary may have only the text
    for heading, said in (good, verdict.quality), (wrong, verdict.wrong):
        lines += ["", heading, *map(_wrapped, said)] if said else []
    lines += ["", next_] if recap.next else []
    for number, advice in enumerate(recap.next, 1):
        lines.append(_wrapped(advice.text, f"  {number}. "))
        lines += [f"       {advice.command(run)}"] if advice.verb else []
    lines += ["", *verdict.shares, ""] if verdict.shares else [""]
    if recap.skipped:
        lines.append(f"Skipped {counted(recap.skipped, 'file')}; {run / 'skipped.csv'} says why.")
    lines += [_timing_line(recap), *recap.notices] if timing else []
    if recap.labels is not None:
        lines.append(f"Predictions  {run / 'predictions.csv'}")
    lines += [f"Model        {run / 'model'}", f"Report       {run / 'report.html'}"]
    return "\n".join(lines)


def _wrapped(text: str, mark: str = "  ") -> str:
    """Only for a terminal: in a log, a sentence stays on one line."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    return textwrap.TextWrapper(width, mark, " " * len(mark), break_on_hyphens=False).fill(text)


def _timing_line(recap: Recap) -> str:
    stages = ", ".join(
        f"{stage} {format_duration(seconds)}"
        for stage, seconds in job_seconds(recap.stage_seconds).items()
        if seconds >= 0.5
    )
    steps = recap.steps + (recap.tuning.steps if recap.tuning else 0)
    work = f"{recap.images:,} images" + (f" and {counted(steps, 'step')}" if steps else "")
    return f"{work} in {format_duration(recap.seconds)}{stages and ': '}{stages}."
