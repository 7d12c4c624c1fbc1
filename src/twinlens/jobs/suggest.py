"""List images to label: the most useful, a class's likeliest, or a random sample."""

import os
import shlex
from dataclasses import astuple, dataclass
from pathlib import Path

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.suggest import SuggestSettings
from twinlens.core.system import console
from twinlens.core.system.writer import Writer
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.datasets.text import composed
from twinlens.data.tables.writing import require_replaceable, table_text, write_table
from twinlens.errors import InputError, nearest_name_hint
from twinlens.jobs.stages.examples import take_edits
from twinlens.jobs.stages.revising import give_way_to_a_draw
from twinlens.pages.audit_plan import what_it_buys
from twinlens.questions.base import Auditable, Suggestive, able, question_named
from twinlens.questions.shared.guiding import Search
from twinlens.runs.audit_draws import drawn_on
from twinlens.runs.examples import CLASS_NAMES, Example
from twinlens.runs.exports import export
from twinlens.runs.fit_run import FitRun
from twinlens.runs.lookup import image_named
from twinlens.runs.points import load_points
from twinlens.runs.protected import protected_by
from twinlens.runs.said import Offer, keyed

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
        take_edits(fitted, settings)
        listing = _draw if settings.audit else _choose if settings.like is None else _seek
        images = listing(fitted, settings)
        if out is not None:
            write_table(
                out, _COLUMNS, ((image.name, "") for image in images), Writer.beside(out).file
            )
        for role in list(fitted.said.exports):
            export(fitted, role)
        fitted.log.save()
    return [Suggestion(image.name) for image in images]


def describe(settings: SuggestSettings, suggestions: list[Suggestion]) -> str:
    if settings.out is None:
        return table_text(_COLUMNS, map(astuple, suggestions))
    if not suggestions:
        return f"Wrote an empty table to {settings.out}."
    table = os.fspath(settings.out)
    if settings.audit:
        task, flags = "Label them from the top and skip none, as far as you get", ["--audit", table]
    else:
        question = able(FitRun.open(settings.run).record.question, Suggestive, "suggest")
        task, given = question.next_step(table)
        flags = ["--add", given]
    words = ["twinlens", "refit", os.fspath(settings.run), *flags]
    return (
        f"Wrote {len(suggestions):,} images to {settings.out}. {task}, then:\n  {shlex.join(words)}"
    )


def _choose(fitted: FitRun, settings: SuggestSettings) -> list[ImageRef]:
    chosen = able(fitted.said.question, Suggestive, "suggest").suggest(
        fitted, settings.wanted, settings
    )
    if len(chosen) < settings.wanted:
        console.say(
            f"Found {len(chosen):,} images to suggest, not {settings.wanted:,}. The others are "
            "labelled, skipped, test images, or near-copies of a labelled or suggested one."
        )
    fitted.log.note(Offer(chosen))
    return chosen


def _seek(fitted: FitRun, settings: SuggestSettings) -> list[ImageRef]:
    said, question = fitted.said, question_named(fitted.said.question)
    has_names = isinstance(question, Auditable)
    answers = question.answers if isinstance(question, Auditable) else CLASS_NAMES
    labels = said.known if has_names else []
    names: list[str] = question.names(labels) if isinstance(question, Auditable) else []
    name, example = _sought(fitted, str(settings.like), names, settings)
    # As if labelled, so that an image from elsewhere, or one of the test, is among the points.
    listed = keyed(said.known)
    own = listed.setdefault(example.key, Example(example, None)).answer if example else None
    tested = [each for each in said.tested if each.image.key not in listed]
    points = load_points(fitted, list(listed.values()), settings, tested)
    search = Search(points, fitted.record.kept, labels, said.refused, answers)
    if has_names and own is not None and len(found := answers.names_in(own)) == 1:
        name = found[0]
    position = points.position_of.get(example.key) if example else None
    if position is None and (example or not search.members(name)):
        raise InputError(f"No image of --like {settings.like} can be read. Give another.")
    closed = points.positions([*said.skipped.values(), *(each.image for each in said.known)])
    chosen = [points.images[at] for at in search.likeliest(name, position, settings.wanted, closed)]
    if len(chosen) < settings.wanted:
        console.say(f"Only {len(chosen):,} of {settings.wanted:,} images are left to list.")
    if example and own is None:
        console.say(f"{example.name} has no label. Label it too, and go on with --like CLASS.")
    fitted.log.note(Offer(chosen, search.sought(name, position)))
    return chosen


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


def _draw(fitted: FitRun, settings: SuggestSettings) -> list[ImageRef]:
    able((said := fitted.said).question, Auditable, "--audit")
    give_way_to_a_draw(fitted)
    fitted.log.note(drawn_on(said, fitted.manifest.distinct, settings.wanted, settings.seed))
    images = said.awaited[: settings.wanted]
    if len(images) < settings.wanted:
        console.say(f"Only {len(images):,} of {settings.wanted:,} images are left to audit.")
    if images:
        for line in what_it_buys(len(said.audit) + len(images)):
            console.say(line)
    return images
