"""Label the most useful images in the browser."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from twinlens.classify.candidates import single_threaded_blas
from twinlens.errors import InputError, import_extra
from twinlens.labelling.state import LabellingState
from twinlens.pipeline.closing import closing_lines
from twinlens.pipeline.examples import own_flags
from twinlens.pipeline.results import fit_head, write_results
from twinlens.questions.base import Examples, question_named
from twinlens.runs.fit_run import FitRun
from twinlens.runs.summary import Summary
from twinlens.settings.label import LabelSettings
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
            f"Every answer is saved at once to {state.answers.table}. "
            "Ctrl-C stops the page and saves the model."
        )
        _wait_for_interrupt()
    labels = state.answers.labels()
    classes = {item.label for item in labels}
    return Labelling(state.answers.table, len(labels), len(classes), state.summary)


def describe(settings: LabelSettings, result: Labelling) -> str:
    line = f"{result.table} holds {result.labels:,} labels."
    if result.summary is not None:
        return f"{line}\n{closing_lines(result.summary, Path(settings.run), timing=False)}"
    cause = "A classifier needs two classes" if result.classes < 2 else "None is new"
    return f"{line} {cause}, so the model stays as it was."


@contextmanager
def open_page(settings: LabelSettings) -> Iterator[tuple[LabellingState, str]]:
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
        if question_named(fitted.record.question).flag != "labels":
            raise InputError(
                f"The page labels classes, and {settings.run} finds {fitted.record.question}. "
                "twinlens suggest names the images to look at next."
            )

        def save(labels: Sequence[LabelledImage]) -> Summary:
            table, record = str(state.answers.table), fitted.record
            train = [replace(item, origin=table) for item in labels]
            test = fitted.labels.test_beside(labels)
            examples = Examples(record.question, train, test, own_flags(fitted) | {"labels": table})
            return write_results(fitted, fit_head(fitted, examples, settings), settings)

        state = LabellingState(fitted, settings, save)
        with serving(state, listener) as address:
            yield state, address
        if state.can_save:
            console.say("Saving the model.")
            state.save_model()


def _wait_for_interrupt() -> None:
    while True:
        time.sleep(1)  # unlike waiting on a lock, Ctrl-C ends this on Windows too
