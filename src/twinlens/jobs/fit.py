"""The main job: images and a few examples in, a model out."""

import dataclasses
from pathlib import Path

from twinlens.core.settings.fit import FitSettings
from twinlens.core.settings.methods import adaptation_settings, with_stop_gradient
from twinlens.core.settings.refit import EXAMPLE_FLAGS
from twinlens.core.settings.training import OPERATIONAL_FLAGS
from twinlens.core.settings.values import as_paths
from twinlens.core.system import console, distributed
from twinlens.core.system.hardware import choose_hardware
from twinlens.core.system.stopwatch import Stopwatch
from twinlens.jobs.stages.auditing import with_own_audit
from twinlens.jobs.stages.closing import closing_lines
from twinlens.jobs.stages.concluding import tune_and_conclude
from twinlens.jobs.stages.examples import edited_examples, warn_if_trained_on
from twinlens.jobs.stages.given import as_files
from twinlens.jobs.stages.inputs import Inputs, read_inputs
from twinlens.jobs.stages.learning import adapt, cache_tokens, embed_adapted, embed_start
from twinlens.jobs.stages.planning import announce, load_start, make_plan
from twinlens.jobs.stages.preparing import prepare
from twinlens.jobs.stages.results import fit_head, write_results
from twinlens.jobs.stages.tuning import Request, take_part
from twinlens.questions.base import Examples
from twinlens.runs.claiming import Claim
from twinlens.runs.fit_run import FitRun
from twinlens.runs.folder import RunFolder
from twinlens.runs.record import RunRecord
from twinlens.runs.summary import Summary, read_summary

# The images are compared by their contents instead, so that they and the run may move.
_MAY_CHANGE = (
    *OPERATIONAL_FLAGS,
    *("images", "out", "strict", "cache_gb", "max_pixels", "max_table_mb", "max_depth"),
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
        start = load_start(settings, claim.folder, earlier, hardware)
        plan = (earlier and earlier.plan) or make_plan(settings, inputs, start, watch)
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
            return _finish(run, settings, inputs.examples)


def _repeat(claim: Claim, earlier: RunRecord, settings: FitSettings, inputs: Inputs) -> Summary:
    """The command again, on a run that is trained."""
    with claim.held(earlier) as record:
        run = FitRun(claim.folder, record, None if record.reached("finished") else Stopwatch())
        run.require_same_images(inputs.found)
        console.say(f"{claim.folder.path} is already trained. Add --overwrite to start again.")
        if not record.reached("finished"):
            return _finish(run, settings, inputs.examples)
        examples = distributed.broadcast(
            edited_examples(run, inputs.examples) if distributed.is_first() else None
        )
        return _finish(run, settings, examples) if examples else read_summary(run)


def _finish(run: FitRun, settings: FitSettings, examples: Examples) -> Summary:
    distributed.barrier()
    request = _tuning_request(run, settings)
    if not distributed.is_first():
        if request:
            take_part()
        return {}
    warn_if_trained_on(run, examples.test)
    if request:
        return tune_and_conclude(run, with_own_audit(examples, run), request)
    with run.timing("results"):
        run.remove_working_files()
    return write_results(run, fit_head(run, examples, settings), settings)


def _tuning_request(run: FitRun, settings: FitSettings) -> Request | None:
    """The labels get whatever time is left, and not the rate and the batch of the adapting."""
    plan, steps = run.plan, settings.tuning_steps
    if run.watch is None or not (steps or plan.tuning_seconds):
        return None
    left = settings.seconds + plan.extra_seconds - run.watch.seconds
    own = dataclasses.replace(settings, lr=None, batch_size=None)
    return Request(own, left, steps, settings.tuning_size or settings.size, is_optional=True)


def _claim(settings: FitSettings) -> Claim:
    defining = {k: v for k, v in dataclasses.asdict(settings).items() if k not in _MAY_CHANGE}
    defining["time"] = f"{settings.seconds:g}s" if settings.steps is None else None
    given = [settings.images, *(getattr(settings, flag) for flag in EXAMPLE_FLAGS)]
    inputs = [path for each in given if each is not None for path in as_paths(each)]
    return Claim(settings.out, "fit", defining, settings.overwrite, inputs)
