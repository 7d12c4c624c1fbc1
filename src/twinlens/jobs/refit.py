"""Answer a run's question again from new examples, or ask it another."""

from dataclasses import replace
from pathlib import Path

from twinlens.core.settings.refit import RefitSettings
from twinlens.core.settings.values import PathLike, parse_duration
from twinlens.core.system import console, distributed, replacing
from twinlens.core.system.destinations import is_same
from twinlens.core.system.stopwatch import Stopwatch
from twinlens.data.tables.class_names import as_added
from twinlens.errors import InputError
from twinlens.jobs.stages.auditing import with_asked, with_own_audit
from twinlens.jobs.stages.closing import closing_lines
from twinlens.jobs.stages.concluding import tune_and_conclude
from twinlens.jobs.stages.examples import (
    own_examples,
    read_examples,
    recorded_path,
    warn_if_trained_on,
    with_own_test,
    with_test,
)
from twinlens.jobs.stages.given import as_files
from twinlens.jobs.stages.relabelling import (
    with_additions,
    with_answers,
    with_passed_over,
    with_renames,
)
from twinlens.jobs.stages.results import fit_head, write_results
from twinlens.jobs.stages.tuning import Request, take_part
from twinlens.questions.base import Examples, question_named
from twinlens.runs.answers import Answers
from twinlens.runs.fit_run import FitRun
from twinlens.runs.folder import RunFolder
from twinlens.runs.summary import Summary, read_summary


def run(settings: RefitSettings) -> Summary:
    """Returns what summary.json holds."""
    with as_files(settings, RunFolder(settings.run).existing()) as settings:
        if settings.trains:
            return distributed.run(_refit, settings, devices=settings.devices)
        return _refit(settings)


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
        examples = with_renames(_examples(fitted, settings), fitted, settings)
        is_searching = (settings.add or settings.rename) and not settings.trains
        if is_searching and _is_first_class(fitted, examples):
            return _keep_for_later(fitted, examples, settings)
        examples = with_own_audit(examples, fitted, corrects=examples.has_answers)
        examples = with_test(with_asked(examples, fitted, settings), settings, fitted.images)
        warn_if_trained_on(fitted, examples.test)
        if not settings.trains:
            return write_results(fitted, fit_head(fitted, examples, settings), settings)
        left = parse_duration(settings.time) - watch.seconds if settings.time else 0.0
        return tune_and_conclude(
            fitted, examples, Request(settings, left, settings.steps, settings.size)
        )


def describe(settings: RefitSettings, summary: Summary) -> str:
    return closing_lines(summary, Path(settings.run), timing=False) if summary else ""


def _examples(fitted: FitRun, settings: RefitSettings) -> Examples:
    resolved = fitted.record.resolved
    if _is_again(fitted, settings.masks) and settings.classes is None:
        classes = resolved.get("classes") and recorded_path(fitted, resolved["classes"])
        settings = replace(settings, classes=classes)
    examples = read_examples(settings, fitted.images, fitted)
    if examples.source is None:
        return _own(fitted, own_examples(fitted, examples.flags), settings)
    examples = replace(examples, replaces=True)
    if examples.question != fitted.record.question:
        return examples
    if earlier := fitted.labels.kept_beside(examples.train, examples.blank):
        new = as_added(examples.train, earlier, "--labels")
        console.say(f"Adding these {len(new):,} answers to the run's {len(earlier):,} labels.")
        examples = replace(examples, train=[*earlier, *new], replaces=False)
    # Classes were released with a test only on request.
    goes_on = settings.labels is None and (earlier or _is_again(fitted, examples.source))
    return with_own_test(examples, fitted) if goes_on else examples


def _own(fitted: FitRun, examples: Examples, settings: RefitSettings) -> Examples:
    if question_named(examples.question).takes_labels:
        answers = Answers(fitted, settings)
        examples = with_answers(examples, answers)
        if answers.unsaved:
            console.say(f"Using the labels as {answers.table} has them, which no model had yet.")
    if settings.add is not None:
        return with_additions(examples, fitted, settings)
    if not examples.train and fitted.labels.audit and settings.drop_audit:
        raise InputError(
            f"The audit holds the only labels of {settings.run}. To drop it, also give "
            "--labels, --good or --masks."
        )
    if not (examples.train or fitted.labels.audit or settings.audit):
        raise InputError(f"{settings.run} has no examples yet. Give --labels, --good or --masks.")
    return examples


def _is_first_class(fitted: FitRun, examples: Examples) -> bool:
    """A search with suggest --like begins so."""
    has_none = not fitted.labels.train and not fitted.labels.audit
    return has_none and examples.has_answers and len({item.label for item in examples.train}) < 2


def _keep_for_later(fitted: FitRun, examples: Examples, settings: RefitSettings) -> Summary:
    summary, answers = read_summary(fitted), Answers(fitted, settings)
    fitted.labels = with_passed_over(fitted.labels, examples)
    answers.relabel({item.image: item.label for item in examples.train})
    again = " Give --tags again then." if settings.tags else ""
    console.warn(
        f"The answers are kept in {answers.table}, and suggest --like learns from them. There is "
        f"no model until two images have different labels.{again}"
    )
    return summary


def _is_again(fitted: FitRun, source: PathLike | None) -> bool:
    """Whether the run's examples came from there too."""
    origins = {item.origin for item in fitted.labels.train if item.origin}
    return source is not None and any(
        is_same(recorded_path(fitted, each), source) for each in origins
    )
