"""Label the most useful images in the browser."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from twinlens.core.settings.label import LabelSettings
from twinlens.core.system import console
from twinlens.errors import import_extra
from twinlens.jobs.stages.closing import closing_lines
from twinlens.jobs.stages.examples import take_edits
from twinlens.jobs.stages.results import conclude
from twinlens.jobs.stages.revising import give_way_to_a_draw
from twinlens.model.classify.candidates import single_threaded_blas
from twinlens.pages.labelling.audit_state import AuditState
from twinlens.pages.labelling.base import PageState
from twinlens.pages.labelling.state import LabellingState
from twinlens.questions.base import Auditable, Labellable, able
from twinlens.runs.exports import table_of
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
    labels = state.labels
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
        state = page_state(fitted, settings)
        with serving(state, listener) as address:
            yield state, address
        state.follow_table()
        if state.can_save:
            console.say("Saving the model.")
            state.save_model()


def page_state(fitted: FitRun, settings: LabelSettings) -> PageState:
    def save() -> Summary:
        asked = replace(fitted.record.asked, question=fitted.said.question)
        audit = {"audit": str(table_of(fitted, "audit"))} if settings.audit else {}
        return conclude(fitted, replace(asked, flags=asked.flags | audit), settings)

    name, edits = fitted.said.question, partial(take_edits, fitted, settings)
    if not settings.audit:
        return LabellingState(fitted, settings, able(name, Labellable, "The page"), edits, save)
    question = able(name, Auditable, "--audit")
    return AuditState(fitted, settings, question, edits, save, partial(give_way_to_a_draw, fitted))


def _wait_for_interrupt() -> None:
    while True:
        time.sleep(1)  # unlike waiting on a lock, Ctrl-C ends this on Windows too
