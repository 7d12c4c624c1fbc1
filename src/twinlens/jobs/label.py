"""Label or mark the most useful images in the browser."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from twinlens.core.settings.label import LabelSettings
from twinlens.core.settings.questions import DEFAULT_QUESTION, DEFECTS
from twinlens.core.system import console
from twinlens.errors import InputError, import_extra
from twinlens.jobs.stages.closing import closing_lines
from twinlens.jobs.stages.examples import take_edits
from twinlens.jobs.stages.results import conclude
from twinlens.jobs.stages.revising import give_way_to_a_draw
from twinlens.model.classify.candidates import single_threaded_blas
from twinlens.pages.labelling.audit_state import AuditState
from twinlens.pages.labelling.base import PageState, RunState
from twinlens.pages.labelling.state import LabellingState
from twinlens.pages.marking.defects import DefectState
from twinlens.pages.marking.desk import Desk
from twinlens.pages.marking.named import NamedState
from twinlens.pages.marking.objects import ObjectState
from twinlens.pages.marking.regions import RegionState
from twinlens.pages.marking.state import asked_now
from twinlens.questions.base import Auditable, Labellable, able, question_named
from twinlens.runs.exports import table_of
from twinlens.runs.fit_run import FitRun
from twinlens.runs.summary import Summary

_MARKED: dict[str, type[NamedState]] = {"regions": RegionState, "objects": ObjectState}


@dataclass(frozen=True)
class Labelling:
    table: Path
    """The run's labels and the answers, as `refit` and `pandas.read_csv` take them. For regions
    and objects, the run's log."""
    labels: int
    classes: int
    summary: Summary | None
    """What summary.json holds, if the model was made again."""
    question: str
    lack: str | None
    """Why the examples are too few for a model."""
    drafts: int
    """Images with clicks that were not confirmed."""


def run(settings: LabelSettings) -> Labelling:
    """Serves the page until interrupted."""
    with _open_desk(settings) as (desk, address), suppress(KeyboardInterrupt):
        console.show(f"Open {address}")
        place = desk.state.run.folder.path if desk.can_choose else _table(desk.state)
        console.say(
            f"Every answer is saved at once to {place}. Ctrl-C stops the page and saves the model."
        )
        _wait_for_interrupt()
    state, said, lack = desk.state, desk.state.run.said, None
    labels = state.labels if isinstance(state, PageState) else said.train
    names = state.names if isinstance(state, NamedState) else said.names(labels)
    try:
        question_named(said.question).require_enough(said.known, "The page")
    except InputError as error:
        lack = str(error)
    found = said.question, lack, len(said.drafts)
    return Labelling(_table(state), len(labels), len(names), state.summary, *found)


def describe(settings: LabelSettings, result: Labelling) -> str:
    noun = "marked images" if result.question in _MARKED else "labels"
    line = f"{result.table} holds {result.labels:,} {noun}."
    if result.drafts:
        line += (
            f" The clicks on {console.counted(result.drafts, 'image')} are kept, and teach nothing "
            "until you confirm them."
        )
    if result.summary is not None:
        return f"{line}\n{closing_lines(result.summary, Path(settings.run), timing=False)}"
    if not result.lack or settings.audit:
        return f"{line} None is new, so the model stays as it was."
    if result.question == DEFAULT_QUESTION:
        return f"{line} A classifier needs two classes, so the model stays as it was."
    return f"{line} The model stays as it was. {result.lack}"


@contextmanager
def open_page(settings: LabelSettings) -> Iterator[tuple[RunState, str]]:
    """The first page's state, and its address. Leaving without an error saves the model."""
    with _open_desk(settings) as (desk, address):
        yield desk.state, address


@contextmanager
def _open_desk(settings: LabelSettings) -> Iterator[tuple[Desk, str]]:
    for package in ("flask", "waitress"):
        import_extra(package, "label", "The labelling page")
    from twinlens.pages.labelling.server import listen, serving

    # The page's threads each set this limit, and could otherwise leave it behind.
    with (
        FitRun.changing(settings.run) as fitted,
        listen(settings.port) as listener,
        single_threaded_blas(),
    ):
        desk = Desk(partial(page_state, fitted, settings))
        with serving(desk, listener) as address:
            yield desk, address
        desk.state.follow_table()
        if desk.state.can_save:
            console.say("Saving the model.")
            desk.state.save_model()
            desk.state.wait()


def page_state(fitted: FitRun, settings: LabelSettings) -> RunState:
    def save() -> Summary:
        asked = asked_now(fitted)
        audit = {"audit": str(table_of(fitted, "audit"))} if settings.audit else {}
        return conclude(fitted, replace(asked, flags=asked.flags | audit), settings)

    name, edits = fitted.said.question, partial(take_edits, fitted, settings)
    if settings.audit:
        question, give_way = able(name, Auditable, "--audit"), partial(give_way_to_a_draw, fitted)
        return AuditState(fitted, settings, question, edits, save, give_way)
    if name in _MARKED:
        return _MARKED[name](fitted, settings, save)
    if name == DEFECTS:
        return DefectState(fitted, settings, able(name, Auditable, "The page"), edits, save)
    return LabellingState(fitted, settings, able(name, Labellable, "The page"), edits, save)


def _table(state: RunState) -> Path:
    return state.table if isinstance(state, PageState) else state.run.folder.log


def _wait_for_interrupt() -> None:
    while True:
        time.sleep(1)  # unlike waiting on a lock, Ctrl-C ends this on Windows too
