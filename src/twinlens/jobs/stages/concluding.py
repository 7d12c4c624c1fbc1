"""Tuning, and the results after it."""

from dataclasses import replace

from twinlens.core.settings.refit import WITH_TUNED
from twinlens.core.system import console
from twinlens.jobs.stages.results import fit_head, write_results
from twinlens.jobs.stages.tuning import Request, tune
from twinlens.questions.base import Examples
from twinlens.runs.fit_run import FitRun
from twinlens.runs.summary import Summary


def tune_and_conclude(run: FitRun, examples: Examples, request: Request) -> Summary:
    """In the first process, which holds the lock."""
    with run.timing("tuning"):
        points = tune(run, examples, request)
    # An earlier --keep would hide the result.
    keep = request.settings.keep if points else examples.keep
    if keep in WITH_TUNED and run.tuned is None:
        console.warn(f"There is no tuned encoder, so --keep {keep} is left out.")
        keep = None
    examples = replace(examples, flags=examples.flags | {"keep": keep})
    head = fit_head(run, examples, request.settings, points)
    summary = write_results(run, head, request.settings)
    run.remove_working_files()
    run.folder.remove_editions(but=run.tuned.stored_as if run.tuned else None)
    return summary
