"""Answer a run's question again from new examples, or ask it another."""

from dataclasses import replace
from pathlib import Path

from twinlens.errors import InputError
from twinlens.pipeline.closing import closing_lines
from twinlens.pipeline.examples import own_examples, read_examples, warn_if_trained_on, with_test
from twinlens.pipeline.results import fit_head, write_results
from twinlens.runs.fit_run import FitRun
from twinlens.runs.summary import Summary
from twinlens.settings.refit import RefitSettings
from twinlens.system import console, replacing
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
        examples = read_examples(settings, fitted.images)
        if examples.source is None:
            examples = own_examples(fitted, examples.flags)
            if not examples.train:
                raise InputError(
                    f"{settings.run} has no examples yet. Give --labels, --good or --masks."
                )
        elif examples.question == fitted.record.question and (
            earlier := fitted.labels.kept_beside(examples.train, examples.blank)
        ):
            new = as_added(examples.train, earlier)
            console.say(f"Adding these {len(new):,} answers to the run's {len(earlier):,} labels.")
            examples = replace(examples, train=[*earlier, *new])
        examples = with_test(examples, settings, fitted.images)
        warn_if_trained_on(fitted, examples.test)
        return write_results(fitted, fit_head(fitted, examples, settings), settings)


def describe(settings: RefitSettings, summary: Summary) -> str:
    return closing_lines(summary, Path(settings.run), timing=False)
