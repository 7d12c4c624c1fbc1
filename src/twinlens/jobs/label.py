"""Label the most useful images in the browser."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path

from twinlens.core.settings.label import LabelSettings
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import RefitSettings
from twinlens.core.system import console
from twinlens.errors import InputError, import_extra
from twinlens.jobs.stages.auditing import with_asked, with_own_audit
from twinlens.jobs.stages.closing import closing_lines
from twinlens.jobs.stages.examples import own_examples
from twinlens.jobs.stages.relabelling import with_answers
from twinlens.jobs.stages.results import fit_head, write_results
from twinlens.model.classify.candidates import single_threaded_blas
from twinlens.pages.labelling.audit_state import AuditState
from twinlens.pages.labelling.base import PageState
from twinlens.pages.labelling.state import LabellingState
from twinlens.questions.base import question_named
from twinlens.runs.answers import Answers
from twinlens.runs.fit_run import FitRun
from twinlens.runs.summary import Summary


@dataclass(frozen=True)
class Labelling:
    table: Path
    """The run's labels and the answers, as `refit` and `pandas.read_csv` take them."""
    labels: int
    classes: int
    summary: Summary | None
    """What summary.json holds, if the model was made again."""


def run(settings: LabelSettings) -> Labelling:
    """Serves the page until interrupted."""
    with open_page(settings) as (state, address), suppress(KeyboardInterrupt):
        console.show(f"Open {address}")
        console.say(
            f"Every answer is saved at once to {state.table}. "
            "Ctrl-C stops the page and saves the model."
        )
        _wait_for_interrupt()
    labels = state.labels()
    classes = state.question.names(labels)
    return Labelling(state.table, len(labels), len(classes), state.summary)


def describe(settings: LabelSettings, result: Labelling) -> str:
    line = f"{result.table} holds {result.labels:,} labels."
    if result.summary is not None:
        return f"{line}\n{closing_lines(result.summary, Path(settings.run), timing=False)}"
    cause = (
        "A classifier needs two classes"
        if result.classes < 2 and not settings.audit
        else "None is new"
    )
    return f"{line} {cause}, so the model stays as it was."


@contextmanager
def open_page(settings: LabelSettings) -> Iterator[tuple[PageState, str]]:
    """The page's state and its address. Leaving without an error saves the model."""
    for package in ("flask", "waitress"):
        import_extra(package, "label", "The labelling page")
    from twinlens.pages.labelling.server import listen, serving

    # The page's threads each set this limit, and could otherwise leave it behind.
    with (
        FitRun.changing(settings.run) as fitted,
        listen(settings.port) as listener,
        single_threaded_blas(),
    ):
        state = _audit(fitted, settings) if settings.audit else _labelling(fitted, settings)
        with serving(state, listener) as address:
            yield state, address
        state.follow_table()
        if state.can_save:
            console.say("Saving the model.")
            state.save_model()


def _labelling(fitted: FitRun, settings: LabelSettings) -> LabellingState:
    if not question_named(fitted.record.question).takes_labels:
        raise InputError(
            f"The page gives classes and tags, and {settings.run} finds {fitted.record.question}. "
            "twinlens suggest names the images to look at next."
        )

    def save(answers: Answers) -> Summary:
        own = replace(own_examples(fitted, {}), test=fitted.labels.test_beside(answers.labels()))
        own = replace(own, flags=own.flags | {"labels": str(answers.table)})
        examples = with_own_audit(with_answers(own, answers), fitted, corrects=True)
        return write_results(fitted, fit_head(fitted, examples, settings), settings)

    return LabellingState(fitted, settings, save)


def _audit(fitted: FitRun, settings: LabelSettings) -> AuditState:
    question_named(fitted.record.question).names([])  # refuses what has no audit
    reading = {each.name: getattr(settings, each.name) for each in fields(ReadingSettings)}
    asked = RefitSettings(settings.run, audit=fitted.folder.audit, **reading)

    def save() -> Summary:
        examples = with_asked(with_own_audit(own_examples(fitted, {}), fitted), fitted, asked)
        return write_results(fitted, fit_head(fitted, examples, settings), settings)

    return AuditState(fitted, asked, save)


def _wait_for_interrupt() -> None:
    while True:
        time.sleep(1)  # unlike waiting on a lock, Ctrl-C ends this on Windows too
