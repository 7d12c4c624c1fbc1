"""Answer a run's question again from new examples, or ask it another."""

from dataclasses import replace
from pathlib import Path

from twinlens.errors import InputError
from twinlens.pipeline.auditing import with_asked, with_own_audit
from twinlens.pipeline.closing import closing_lines
from twinlens.pipeline.examples import (
    own_examples,
    read_examples,
    warn_if_trained_on,
    with_own_test,
    with_test,
)
from twinlens.pipeline.results import fit_head, write_results
from twinlens.questions.base import Examples
from twinlens.runs.fit_run import FitRun
from twinlens.runs.summary import Summary
from twinlens.settings.refit import RefitSettings
from twinlens.settings.values import PathLike
from twinlens.system import console, replacing
from twinlens.system.destinations import is_same
from twinlens.tables.class_names import as_added


def run(settings: RefitSettings) -> Summary:
    """Returns what summary.json holds."""
    with FitRun.changing(settings.run) as fitted:
        replacing.require_not_held(fitted.folder.results)
        if (shown := fitted.start.preprocessing).as_asked(settings) != shown:
            console.warn(
                "--bands and --value-range apply only to images that the run has not embedded "
                "yet. To change them for its own images and its model, run fit again."
            )
        examples = with_own_audit(_examples(fitted, settings), fitted)
        examples = with_test(with_asked(examples, fitted, settings), settings, fitted.images)
        warn_if_trained_on(fitted, examples.test)
        return write_results(fitted, fit_head(fitted, examples, settings), settings)


def _examples(fitted: FitRun, settings: RefitSettings) -> Examples:
    resolved = fitted.record.resolved
    if _is_again(fitted, settings.masks) and settings.classes is None:
        settings = replace(
            settings, classes=resolved.get("classes") and _from_start(fitted, resolved["classes"])
        )
    examples = read_examples(settings, fitted.images, fitted)
    if examples.source is None:
        if not fitted.labels.train and fitted.labels.audit and settings.drop_audit:
            raise InputError(
                f"The audit holds the only labels of {settings.run}. To drop it, also give "
                "--labels, --good or --masks."
            )
        if not (fitted.labels.train or fitted.labels.audit or settings.audit):
            raise InputError(
                f"{settings.run} has no examples yet. Give --labels, --good or --masks."
            )
        return own_examples(fitted, examples.flags)
    if examples.question != fitted.record.question:
        return examples
    if earlier := fitted.labels.kept_beside(examples.train, examples.blank):
        new = as_added(examples.train, earlier)
        console.say(f"Adding these {len(new):,} answers to the run's {len(earlier):,} labels.")
        examples = replace(examples, train=[*earlier, *new])
    # Classes were released with a test only on request.
    goes_on = settings.labels is None and (earlier or _is_again(fitted, examples.source))
    return with_own_test(examples, fitted) if goes_on else examples


def _is_again(fitted: FitRun, source: PathLike | None) -> bool:
    """Whether the run's examples came from there too."""
    origins = {item.origin for item in fitted.labels.train if item.origin}
    return source is not None and any(
        is_same(_from_start(fitted, each), source) for each in origins
    )


def _from_start(fitted: FitRun, given: str) -> Path:
    """A recorded path was given here, or where the run was started."""
    path = Path(given).expanduser()
    return path if path.exists() else fitted.record.started_in / path


def describe(settings: RefitSettings, summary: Summary) -> str:
    return closing_lines(summary, Path(settings.run), timing=False)
