"""The main job: images and a few examples in, a model out."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from twinlens.core.settings.fit import FitSettings
from twinlens.core.settings.methods import adaptation_settings, with_stop_gradient
from twinlens.core.settings.refit import example_flag_names
from twinlens.core.settings.training import OPERATIONAL_FLAGS
from twinlens.core.settings.values import as_paths
from twinlens.core.system import console, distributed
from twinlens.core.system.hardware import choose_hardware
from twinlens.core.system.stopwatch import Stopwatch
from twinlens.jobs.stages.closing import closing_lines
from twinlens.jobs.stages.given import as_files
from twinlens.jobs.stages.learning import adapt, cache_tokens, embed_adapted, embed_start, prepare
from twinlens.jobs.stages.planning import Inputs, announce, make_plan, read_inputs
from twinlens.jobs.stages.results import conclude
from twinlens.jobs.stages.revising import take_edits_or_set_aside
from twinlens.jobs.stages.starting import load_start
from twinlens.jobs.stages.tuning import Request, take_part
from twinlens.pages.report.page import is_private
from twinlens.runs.claiming import Claim
from twinlens.runs.examples import Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.folder import RunFolder
from twinlens.runs.record import RunRecord
from twinlens.runs.said import EDIT, PAGE, FitTable, FitTest, Keyed, differing, keyed
from twinlens.runs.summary import Summary, read_summary
from twinlens.training.adapt.plan import BRIEF_TUNING

# The images are compared by their contents instead, so that they and the run may move.
_MAY_CHANGE = (
    *OPERATIONAL_FLAGS,
    *("images", "out", "strict", "cache_gb", "max_pixels", "max_table_mb", "max_depth"),
    "as_written",
)


def run(settings: FitSettings) -> Summary:
    """Returns what summary.json holds."""
    with_stop_gradient(adaptation_settings(settings.method, 2, 2), settings.stop_gradient)
    with as_files(settings, RunFolder(settings.out)) as settings:
        return distributed.run(_fit, settings, devices=settings.devices)


def describe(settings: FitSettings, summary: Summary) -> str:
    return closing_lines(summary, Path(settings.out)) if summary else ""


def _fit(settings: FitSettings) -> Summary:
    watch, claim = Stopwatch(), _claim(settings)
    earlier = claim.earlier()
    inputs = read_inputs(settings, earlier)
    if earlier and earlier.reached("embedded"):
        return _repeat(claim, earlier, settings, inputs)
    with choose_hardware(settings.precision).in_use() as hardware:
        start, name, why = load_start(settings, inputs.examples.question, earlier, hardware)
        settings = replace(settings, encoder=name)
        plan = (earlier and earlier.plan) or make_plan(settings, inputs, start, watch, why)
        start = start.pooled(plan)
        announce(plan, inputs, start, settings.method)
        with claim.held(earlier) as record:  # nothing has been written, or deleted, until now
            run = FitRun(claim.folder, record, watch)
            with run.timing("preparing"):
                pixels = prepare(run, settings, inputs, start, plan)
            embed_start(run, start, pixels, settings)
            if plan.steps:
                tokens = cache_tokens(run, start, pixels)
                with run.timing("training"):
                    adapted = adapt(run, settings, start, tokens)
                embed_adapted(run, start, adapted, tokens)
            run.update("embedded")
            return _finish(run, settings, inputs)


def _repeat(claim: Claim, earlier: RunRecord, settings: FitSettings, inputs: Inputs) -> Summary:
    """The command again, on a run that is trained."""
    with claim.held(earlier) as record:
        run = FitRun(claim.folder, record, None if record.reached("finished") else Stopwatch())
        run.require_same_images(inputs.found)
        console.say(f"{claim.folder.path} is already trained. Add --overwrite to start again.")
        if not record.reached("finished"):
            return _finish(run, settings, inputs)
        if not distributed.is_first():
            return {}
        _note_tables(run, inputs, settings)
        results = run.folder.model, run.folder.summary, run.folder.report
        is_whole = all(
            map(Path.exists, (*results, *[run.folder.predictions] * bool(run.said.known)))
        )
        is_as_asked = settings.private_report in (None, is_private(run))
        if is_whole and is_as_asked and run.said.teaches_as(run.log.as_saved):
            return read_summary(run)
        is_same = run.said.question == record.question
        asked = replace(record.asked, tile=None) if is_same else inputs.examples.asked
        return conclude(run, replace(asked, question=run.said.question), settings)


def _finish(run: FitRun, settings: FitSettings, inputs: Inputs) -> Summary:
    distributed.barrier()
    request = _tuning_request(run, settings)
    if not distributed.is_first():
        if request:
            take_part()
        return {}
    _note_tables(run, inputs, settings)
    if not request:
        with run.timing("results"):
            run.remove_working_files()
    asked = inputs.examples.asked
    return conclude(run, replace(asked, question=run.said.question), settings, request)


def _note_tables(run: FitRun, inputs: Inputs, settings: FitSettings) -> None:
    """As far as they have changed. What the run has been told since `fit` last read them stays."""
    take_edits_or_set_aside(run, settings)
    said, asked, is_new = run.said, inputs.examples.asked, not run.record.reached("finished")

    def as_read_before(rows: Sequence[Example[Any]], earlier: Keyed) -> list[Example[Any]]:
        """A row that is as it was still speaks of the picture that its file held then."""
        by_name = {} if is_new else {each.image.name: each for each in earlier.values()}
        pairs = ((each, by_name.get(each.image.name)) for each in rows)
        return [
            old if old and each.says_as(old) else replace(each, image=run.known(each.image))
            for each, old in pairs
        ]

    train = as_read_before(inputs.examples.train, said.of_fit)
    test = as_read_before(inputs.test, said.test_of_fit)
    has_changed = differing(keyed(train), said.of_fit) or len(train) != len(said.of_fit)
    if is_new or (has_changed and said.of_fit):  # which a migrated run may lack
        has_answers = any(each.origin in (PAGE, EDIT) for each in said.train)
        question = said.question if has_answers and not settings.sources else asked.question
        origin = next((str(asked.flags[name]) for name in settings.sources), "")
        run.log.note(FitTable(train), origin=origin, question=question)
        if later := len(differing(run.said.teach, run.said.of_fit)):
            console.say(f"{later:,} labels that the run has been given since then are kept.")
    elif said.question != asked.question:
        console.say(f"The run has been asked for {said.question} since then, which stays.")
        return
    if not is_new and (tile := run.record.asked.tile) != (asked.tile or None):
        console.say(f"The run has been given --tile {tile or 0} since then. refit changes that.")
    if test:
        run.log.note(FitTest(test), origin=str(settings.test))


def _tuning_request(run: FitRun, settings: FitSettings) -> Request | None:
    """The labels get whatever time is left, and not the rate and the batch of the adapting."""
    plan, steps = run.plan, settings.tuning_steps
    if run.watch is None or not (steps or plan.tuning_seconds):
        return None
    left = settings.seconds + plan.extra_seconds - run.watch.seconds
    own = dataclasses.replace(settings, lr=None, batch_size=None)
    request = Request(own, left, steps, settings.tuning_size or settings.size, is_optional=True)
    return replace(request, most_seen=BRIEF_TUNING) if plan.is_brief else request


def _claim(settings: FitSettings) -> Claim:
    defining = {k: v for k, v in dataclasses.asdict(settings).items() if k not in _MAY_CHANGE}
    defining["time"] = f"{settings.seconds:g}s" if settings.steps is None else None
    given = [settings.images, *(getattr(settings, flag) for flag in example_flag_names())]
    inputs = [
        path
        for each in given
        if isinstance(each, str | os.PathLike | list | tuple)
        for path in as_paths(each)
    ]
    return Claim(settings.out, "fit", defining, settings.overwrite, inputs)
