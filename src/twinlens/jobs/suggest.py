"""List the images whose labels would help most."""

import os
import shlex
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from twinlens.datasets.sources import ImageRef
from twinlens.questions.base import question_named
from twinlens.runs.fit_run import FitRun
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
        images = _choose(fitted, settings)
        if out is not None:
            write_table(out, _COLUMNS, ((image.name, "") for image in images))
        if images:
            fitted.save_labels(replace(fitted.labels.with_suggested(images), last_suggested=images))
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
    words = ["twinlens", "refit", os.fspath(settings.run), *flags]
    return (
        f"Wrote {len(suggestions):,} images to {settings.out}. {task}, then:\n  {shlex.join(words)}"
    )


def _choose(fitted: FitRun, settings: SuggestSettings) -> list[ImageRef]:
    chosen = question_named(fitted.record.question).suggest(fitted, settings.count, settings)
    if len(chosen) < settings.count:
        console.say(
            f"Found {len(chosen):,} images to suggest, not {settings.count:,}. The others are "
            "labelled, skipped, test images, or near-copies of a labelled or suggested one."
        )
    return chosen
