"""Label the most useful images in the browser."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path

from twinlens.classify.candidates import single_threaded_blas
from twinlens.errors import InputError, import_extra
from twinlens.labelling.audit_state import AuditState, State
from twinlens.labelling.state import LabellingState
from twinlens.pipeline.auditing import with_asked, with_own_audit
from twinlens.pipeline.closing import closing_lines
from twinlens.pipeline.examples import own_examples, own_flags
from twinlens.pipeline.results import fit_head, write_results
from twinlens.questions.base import Examples, question_named
from twinlens.runs.fit_run import FitRun
from twinlens.runs.summary import Summary
from twinlens.settings.label import LabelSettings
from twinlens.settings.reading import ReadingSettings
from twinlens.settings.refit import RefitSettings
from twinlens.system import console
from twinlens.tables.labels import LabelledImage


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
    classes = {item.label for item in labels}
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
def open_page(settings: LabelSettings) -> Iterator[tuple[State, str]]:
    """The page's state and its address. Leaving without an error saves the model."""
    for package in ("flask", "waitress"):
        import_extra(package, "label", "The labelling page")
    from twinlens.labelling.server import listen, serving

    # The page's threads each set this limit, and could otherwise leave it behind.
    with (
        FitRun.changing(settings.run) as fitted,
        listen(settings.port) as listener,
        single_threaded_blas(),
    ):
        state = _audit(fitted, settings) if settings.audit else _labelling(fitted, settings)
        with serving(state, listener) as address:
            yield state, address
        if state.can_save:
            console.say("Saving the model.")
            state.save_model()


def _labelling(fitted: FitRun, settings: LabelSettings) -> LabellingState:
    if (question := fitted.record.question) != "classes":
        raise InputError(
            f"The page labels classes, and {settings.run} finds {question}. "
            "twinlens suggest names the images to look at next."
        )

    def save(labels: Sequence[LabelledImage]) -> Summary:
        table = str(state.table)
        train = [replace(item, origin=table) for item in labels]
        test = fitted.labels.test_beside(labels)
        examples = Examples(question, train, test, own_flags(fitted) | {"labels": table})
        examples = with_own_audit(examples, fitted, from_page=True)
        return write_results(fitted, fit_head(fitted, examples, settings), settings)

    state = LabellingState(fitted, settings, save)
    return state


def _audit(fitted: FitRun, settings: LabelSettings) -> AuditState:
    question_named(fitted.record.question).names([])  # refuses what has no audit
    if fitted.record.question == "tags":
        raise InputError(
            "The page gives an image one label. For tags, use twinlens suggest --audit."
        )
    reading = {each.name: getattr(settings, each.name) for each in fields(ReadingSettings)}
    asked = RefitSettings(settings.run, audit=fitted.folder.audit, **reading)

    def save() -> Summary:
        examples = with_asked(with_own_audit(own_examples(fitted, {}), fitted), fitted, asked)
        return write_results(fitted, fit_head(fitted, examples, settings), settings)

    return AuditState(fitted, asked, save)


def _wait_for_interrupt() -> None:
    while True:
        time.sleep(1)  # unlike waiting on a lock, Ctrl-C ends this on Windows too
