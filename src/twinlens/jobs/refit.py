"""Answer a run's question again from new examples, or ask it another."""

from pathlib import Path

from twinlens.core.settings.refit import RefitSettings, any_source
from twinlens.core.settings.values import parse_duration
from twinlens.core.system import console, distributed, replacing
from twinlens.core.system.stopwatch import Stopwatch
from twinlens.errors import InputError
from twinlens.jobs.stages.closing import closing_lines
from twinlens.jobs.stages.given import as_files
from twinlens.jobs.stages.results import conclude
from twinlens.jobs.stages.revising import revise
from twinlens.jobs.stages.tuning import Request, take_part
from twinlens.questions.base import Examples
from twinlens.runs.exports import export, table_of
from twinlens.runs.fit_run import FitRun
from twinlens.runs.folder import RunFolder
from twinlens.runs.summary import Summary, read_summary


def run(settings: RefitSettings) -> Summary:
    """Returns what summary.json holds."""
    with as_files(settings, RunFolder(settings.run).existing()) as settings:
        if settings.trains:
            return distributed.run(_refit, settings, devices=settings.devices)
        return _refit(settings)


def describe(settings: RefitSettings, summary: Summary) -> str:
    return closing_lines(summary, Path(settings.run), timing=False) if summary else ""


def _refit(settings: RefitSettings) -> Summary:
    watch = Stopwatch()
    if settings.trains and not distributed.is_first():
        take_part()
        return {}
    with FitRun.changing(settings.run) as fitted:
        replacing.require_not_held(fitted.folder.results)
        if (shown := fitted.start.preprocessing).as_asked(settings) != shown:
            console.warn(
                "--bands and --value-range apply only to images that the run has not embedded "
                "yet. To change them for its own images and its model, run fit again."
            )
        asked, request = revise(fitted, settings), None
        if not fitted.said.known:
            lost = (
                "The audit holds the only labels of"
                if settings.drop_audit
                else "There are no examples yet in"
            )
            raise InputError(f"{lost} {settings.run}. Give {any_source()}.")
        is_searching = (settings.add or settings.rename) and not settings.trains
        if (
            is_searching
            and not fitted.folder.predictions.exists()
            and not Examples.of(fitted.said, asked).are_enough
        ):
            return _keep_for_later(fitted)
        if settings.trains:
            left = parse_duration(settings.time) - watch.seconds if settings.time else 0.0
            request = Request(settings, left, settings.steps, settings.size)
        return conclude(fitted, asked, settings, request)


def _keep_for_later(fitted: FitRun) -> Summary:
    """A search with suggest --like begins so."""
    export(fitted, "teach")
    console.warn(
        f"The answers are kept in {table_of(fitted, 'teach')}, and suggest --like learns from "
        "them. There is no model until two images have different labels."
    )
    return read_summary(fitted)
