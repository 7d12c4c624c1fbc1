"""List the images whose labels would help most, or a random sample to audit."""

import os
import shlex
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from twinlens.datasets.sources import ImageRef
from twinlens.questions.audited.planning import what_it_buys
from twinlens.questions.base import question_named
from twinlens.runs.audit_draws import awaited, with_draw
from twinlens.runs.fit_run import FitRun
from twinlens.runs.label_store import LabelStore
from twinlens.runs.protected import protected_by
from twinlens.settings.suggest import SuggestSettings
from twinlens.system import console
from twinlens.tables.listing import require_replaceable, table_text
from twinlens.tables.writing import write_table

_COLUMNS = ("path", "label")


@dataclass(frozen=True)
class Suggestion:
    path: str
    label: str = ""


def run(settings: SuggestSettings) -> list[Suggestion]:
    """Returns the images, the most useful first. `pandas.DataFrame` makes the table of them."""
    out = None if settings.out is None else Path(settings.out).expanduser()
    if out is not None:
        require_replaceable(out, _COLUMNS, protected_by(settings.run), filled=1)
    with FitRun.changing(settings.run) as fitted:
        images, store = (_draw if settings.audit else _choose)(fitted, settings)
        if out is not None:
            write_table(out, _COLUMNS, ((image.name, "") for image in images))
        if images:
            fitted.save_labels(store)
    return [Suggestion(image.name) for image in images]


def describe(settings: SuggestSettings, suggestions: list[Suggestion]) -> str:
    if settings.out is None:
        return table_text(_COLUMNS, map(astuple, suggestions))
    if not suggestions:
        return f"Wrote an empty table to {settings.out}."
    fitted = FitRun.open(settings.run)
    task, flags = question_named(fitted.record.question).after_suggesting(
        fitted, os.fspath(settings.out)
    )
    if settings.audit:
        task, flags = (
            "Label them from the top and skip none, as far as you get",
            ["--audit", os.fspath(settings.out)],
        )
    words = ["twinlens", "refit", os.fspath(settings.run), *flags]
    return (
        f"Wrote {len(suggestions):,} images to {settings.out}. {task}, then:\n  {shlex.join(words)}"
    )


def _choose(fitted: FitRun, settings: SuggestSettings) -> tuple[list[ImageRef], LabelStore]:
    chosen = question_named(fitted.record.question).suggest(fitted, settings.wanted, settings)
    if len(chosen) < settings.wanted:
        console.say(
            f"Found {len(chosen):,} images to suggest, not {settings.wanted:,}. The others are "
            "labelled, skipped, test images, or near-copies of a labelled or suggested one."
        )
    return chosen, replace(fitted.labels.with_suggested(chosen), last_suggested=chosen)


def _draw(fitted: FitRun, settings: SuggestSettings) -> tuple[list[ImageRef], LabelStore]:
    question = question_named(fitted.record.question)
    question.names(fitted.labels.train)  # refuses what has no audit
    store = with_draw(fitted.labels, fitted.manifest.own, settings.wanted, settings.seed)
    images = awaited(store)[: settings.wanted]
    if len(images) < settings.wanted:
        console.say(f"Only {len(images):,} images are left to audit, not {settings.wanted:,}.")
    if images:
        for line in what_it_buys(
            len(store.for_drawing.audited) + len(images), question.learns_from_audit
        ):
            console.say(line)
    return images, store
