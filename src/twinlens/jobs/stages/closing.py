"""The lines that end `fit`, `refit`, `add` and `label`."""

from pathlib import Path

from twinlens.core.system.console import counted, format_duration
from twinlens.runs.summary import Recap, Summary, job_seconds


def closing_lines(summary: Summary, run: Path, timing: bool = True) -> str:
    """The verdict, where the results are, and what to do next."""
    recap = Recap.model_validate(summary)
    lines = ["", recap.verdict.text]
    if recap.skipped:
        lines.append(f"{recap.skipped:,} files were skipped; {run / 'skipped.csv'} says why.")
    lines += ["", _timing_line(recap), *recap.notices, ""] if timing else [""]
    if recap.labels is not None:
        lines.append(f"Predictions  {run / 'predictions.csv'}")
    lines += [f"Model        {run / 'model'}", f"Report       {run / 'report.html'}"]
    lines += ["", "Next:"] if recap.next else []
    for advice in recap.next:
        command = advice.command(run)
        lines += [f"  {advice.text}", *([f"    {command}"] if command else [])]
    return "\n".join(lines)


def _timing_line(recap: Recap) -> str:
    stages = ", ".join(
        f"{stage} {format_duration(seconds)}"
        for stage, seconds in job_seconds(recap.stage_seconds).items()
        if seconds >= 0.5
    )
    steps = recap.steps + (recap.tuning.steps if recap.tuning else 0)
    work = f"{recap.images:,} images" + (f" and {counted(steps, 'step')}" if steps else "")
    line = f"{work} in {format_duration(recap.seconds)}{stages and ': '}{stages}."
    waiting = f" Training waited for data {recap.data_wait_share:.0%} of its time."
    return line + waiting if recap.steps else line
