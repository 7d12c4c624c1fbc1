"""List images to label: the most useful, a class's likeliest, or a random sample."""

import os
import shlex
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.suggest import SuggestSettings
from twinlens.core.system import console
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.datasets.text import composed
from twinlens.data.tables.labels import LabelledImage
from twinlens.data.tables.listing import require_replaceable, table_text
from twinlens.data.tables.tags import names_in
from twinlens.data.tables.writing import write_table
from twinlens.errors import InputError, nearest_name_hint
from twinlens.pages.audit_plan import what_it_buys
from twinlens.questions.base import question_named
from twinlens.questions.shared.seeking import Search
from twinlens.runs.answers import Answers
from twinlens.runs.audit_draws import awaited, with_draw
from twinlens.runs.fit_run import FitRun
from twinlens.runs.label_store import LabelStore
from twinlens.runs.lookup import image_named
from twinlens.runs.points import load_points
from twinlens.runs.protected import protected_by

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
        listing = _draw if settings.audit else _choose if settings.like is None else _seek
        images, store = listing(fitted, settings)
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
    return chosen, _with_list(fitted.labels, chosen, None)


def _seek(fitted: FitRun, settings: SuggestSettings) -> tuple[list[ImageRef], LabelStore]:
    question, store = question_named(fitted.record.question), fitted.labels
    labels, refused, skipped = store.with_audited(store.train), list(store.refused), []
    if question.takes_labels:
        answers = Answers(fitted, settings)
        labels, skipped = answers.with_audited(), answers.skipped()
        refused = answers.renaming.items(refused)
    names = [] if question.flag == "masks" else question.names(labels)
    name, example = _sought(fitted, str(settings.like), names, settings)
    # As if labelled, so that an image from elsewhere, or one of the test, is among the points.
    listed = {item.image.key: item for item in labels}
    own = listed.setdefault(example.key, LabelledImage(example, "")).label if example else ""
    needed = list(listed.values())
    points = load_points(fitted, needed, settings, store.test_beside(needed))
    search = Search(points, fitted.record.kept, labels, refused, question.absence_is_an_answer)
    if example and len(found := names_in(own, search.tags)) == 1 and found[0] in names:
        name = found[0]
    position = points.position_of.get(example.key) if example else None
    if position is None and (example or not search.members(name)):
        raise InputError(f"No image of --like {settings.like} can be read. Give another.")
    closed = points.positions(skipped)
    chosen = [points.images[at] for at in search.likeliest(name, position, settings.wanted, closed)]
    if len(chosen) < settings.wanted:
        console.say(f"Only {len(chosen):,} images are left to list, not {settings.wanted:,}.")
    if example and not own:
        console.say(f"{example.name} has no label. Label it too, and go on with --like CLASS.")
    return chosen, _with_list(fitted.labels, chosen, search.sought(name, position))


def _sought(
    fitted: FitRun, given: str, names: list[str], reading: ReadingSettings
) -> tuple[str, ImageRef | None]:
    """A class comes before an image of the same name."""
    if composed(given) in names:
        return composed(given), None
    try:
        return "", image_named(fitted, given, reading)
    except InputError as error:
        if not names:
            raise
        known = f"which are {console.listed_briefly(names)}.{nearest_name_hint(given, names)}"
        raise InputError(f"--like {given} is none of the run's classes, {known} {error}") from error


def _with_list(store: LabelStore, images: list[ImageRef], sought: str | None) -> LabelStore:
    return replace(store.with_suggested(images), last_suggested=images, last_sought=sought)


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
