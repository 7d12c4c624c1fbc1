"""The examples that a command brings: read, known by their contents, and made into points."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from twinlens.core.settings.questions import example_flags
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import WITH_TUNED, Kept, RefitSettings, source_flag
from twinlens.core.settings.values import as_json, as_path, flag_name
from twinlens.core.system import console
from twinlens.core.system.console import counted, listed_briefly
from twinlens.core.system.writer import digest_of
from twinlens.data.datasets.discovery import is_run_folder
from twinlens.data.datasets.sources import ImageRef, ImageSet, identified, is_intact
from twinlens.data.tables.labels import NoLabels, read_labels
from twinlens.data.tables.matching import Matcher
from twinlens.errors import InputError
from twinlens.model.image_folders import unchecked_mark
from twinlens.model.spaces.by_encoder import ENCODERS_OF
from twinlens.questions.base import Asking, Examples, ExampleSource, question_named
from twinlens.runs.examples import Example, NamedAnswers
from twinlens.runs.exports import is_edited, keep_earlier_examples, table_of
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet, load_points
from twinlens.runs.record import Asked
from twinlens.runs.run import Run
from twinlens.runs.said import EDIT, Change, Exported, Put, Role, differing, keyed

IF_CHECKED = "Rows that a person has checked count in a table without a confidence column."


def points_for(run: FitRun, examples: Examples[Any], reading: ReadingSettings) -> PointSet:
    points = load_points(run, examples.taught, reading, run.said.tested)
    require_enough(examples, (e for e in examples.taught if e.image.key in points.position_of))
    return points


def require_kept(run: FitRun, keep: Kept | None) -> None:
    if keep is None or set(ENCODERS_OF[keep]) <= run.encoders.keys():
        return
    if keep in WITH_TUNED:
        raise InputError(f"--keep {keep} needs an encoder that labels trained. Add --time 5m.")
    raise InputError(f"--keep {keep} needs an adapted encoder, and this run trained none.")


def asked_by(settings: Asking, earlier: Asked | None = None) -> Asked:
    """The `earlier` flags stay, but for those that go with one that is given anew."""
    given, earlier = as_json(settings.example_flags), earlier or Asked()
    question = settings.question or earlier.question
    is_same = question == earlier.question
    anew = {*given, *(f.name for f in example_flags(settings) if f.metadata["needs"] in given)}
    flags = {name: value for name, value in earlier.flags.items() if is_same and name not in anew}
    given |= {"as_written": True} if settings.as_written and (given or flags) else {}
    keep = settings.keep or (None if settings.sources else earlier.keep)
    pixel_size = settings.pixel_size or earlier.pixel_size
    return Asked(question, flags | given, keep, settings.tile, None, pixel_size)


def read_examples(
    name: str, source: ExampleSource[Any], run: Run | None = None
) -> list[Example[Any]]:
    """Each image once, however many copies the source lists."""
    if source.flag == flag_name(source_flag(name)) and is_run_folder(os.fspath(source.path)):
        rows = _of_another_run(name, source)
        images = [each.image for each in rows]
    else:
        rows = question_named(name).read(source)
        images = identified([each.image for each in rows])
    # The folders of --sort-into may be given whole, or a class's alone.
    marks = (unchecked_mark(e) for p in source.paths if p.is_dir() for e in (p, p.parent))
    if mark := next(filter(Path.exists, marks), None):
        console.say(f"A model sorted {source.path}. Once all is checked, delete {mark}.")
        guesses = set(json.loads(mark.read_text(encoding="ascii")))
        places = ("/".join(Path(each.image.path).parts[-2:]) for each in rows)
        rows = [replace(e, is_guess=at in guesses) for e, at in zip(rows, places, strict=True)]
    if source.flag in ("--test", "--audit") and (count := sum(e.is_guess for e in answered(rows))):
        raise InputError(
            f"{source.flag} {source.path} has {count:,} labels that seem to be a model's own, and "
            f"so cannot judge one. Label the images without seeing predictions. {IF_CHECKED}"
        )
    if run is not None:
        images = known_to(run, images)
    return once_each([replace(e, image=i) for e, i in zip(rows, images, strict=True)], source.flag)


def known_to(run: Run, images: Sequence[ImageRef]) -> list[ImageRef]:
    """The run's own references, where it has these contents."""
    pairs = ((image, run.manifest.known(image)) for image in images)
    # The run's file may have been renamed, or have gone since it was copied.
    if lost := [
        (i, own) for i, own in pairs if own and own.place != i.place and not is_intact(own)
    ]:
        ids, entries = run.manifest.add([own for _, own in lost]), run.manifest.entries
        run.change_entries(
            {
                at: entries[at]._replace(image=replace(image, name=own.name, contents=own.contents))
                for at, (image, own) in zip(ids, lost, strict=True)
                if entries[at].image == own and is_intact(image)
            }
        )
    manifest, found = run.manifest, [*map(run.known, images)]
    own = ((i, manifest.by_name.get(i.name)) for i in found)
    if changed := [i.name for i, at in own if at is not None and manifest.entries[at].image != i]:
        console.warn(
            f"{listed_briefly(changed, 3)} has changed since the run saw it, and is another image "
            "now. twinlens add gives it a new prediction."
        )
    return found


def once_each(rows: Sequence[Example[Any]], flag: str) -> list[Example[Any]]:
    """Copies that are answered differently leave it unknown which is right."""
    first: dict[str, Example[Any]] = {}
    disputed: dict[str, str] = {}
    for each in rows:
        same = first.setdefault(key := each.image.key, each)
        if same.answer is None:
            first[key] = each
        elif each.answer not in (None, same.answer):
            if same.image.place == each.image.place:
                raise InputError(f"{each.image.name} is given two answers. Remove one of them.")
            disputed[key] = f"{same.image.name} and {each.image.name}"
    if disputed and len(first) == 1:
        raise InputError(f"The images of {flag} are all the same picture. Give images that differ.")
    if copies := len(rows) - len(first):
        console.say(f"{flag}: {copies:,} images are copies of others, and count once.")
    if disputed:
        console.warn(
            f"{flag} gives copies of one image different answers, so these are left out: "
            f"{listed_briefly(list(disputed.values()), 3)}."
        )
    return [replace(e, answer=None) if key in disputed else e for key, e in first.items()]


def answered(rows: Iterable[Example[Any]]) -> list[Example[Any]]:
    return [each for each in rows if each.answer is not None]


def read_test(
    name: str,
    settings: Asking,
    images: ImageSet,
    known: Sequence[Example[Any]],
    run: Run | None = None,
    accepted: Sequence[Example[Any]] = (),
) -> list[Example[Any]]:
    """Also those that are `known`, which are not scored while they are."""
    assert settings.test is not None
    if settings.test_images is not None and not question_named(name).takes_test_images:
        raise InputError(
            "--test-images is for masks and points. Here --test itself names the images."
        )
    source = ExampleSource([as_path(settings.test)], "--test", images, settings, known, accepted)
    listed, labelled = answered(read_examples(name, source, run)), keyed(known)
    test = [each.image for each in listed if each.image.key not in labelled]
    if not test:
        raise InputError(
            f"Every --test image is also in {flag_name(source_flag(name))}, or is a copy of one "
            "that is. Test on other images."
        )
    if both := len(listed) - len(test):
        console.say(
            f"{both:,} test images are examples too, or copies of them, and are not scored."
        )
    tested = {each for image in test for each in (image.key, image.place)}
    inside = sum(image.key in tested for image in images.images)
    require_others(inside, len(images.images))
    if inside:
        console.say(f"{inside:,} test images lie inside IMAGES, and are left out of learning.")
    return listed


def require_others(tested: int, images: int) -> None:
    if tested > images - 2:
        raise InputError("--test holds all of IMAGES, which leaves none to learn from. Give fewer.")


def require_enough(examples: Examples[Any], readable: Iterable[Example[Any]]) -> None:
    """A run may have no examples at all."""
    flags = examples.asked.flags
    source = flags.get(source_flag(examples.asked.question)) or flags.get("audit")
    if source or examples.taught:
        named = source[0] if isinstance(source, list) else source or "the run's examples"
        examples.question.require_enough(list(readable), str(named))


def _of_another_run(name: str, source: ExampleSource[Any]) -> Sequence[Example[Any]]:
    take_edits(other := Run.open(source.path), source.settings, writes=False)
    said, told = other.said, f"{source.flag} {source.path}"
    if not said.known:
        raise InputError(f"{told} is a run without examples. Give a table.")
    if said.question != name:
        switches = [
            f.name for f in example_flags(source.settings) if f.metadata["asks"] == said.question
        ]
        raise InputError(
            f"{told} is a run that finds {said.question}. Ask that with {flag_name(switches[0])}."
        )
    matcher = Matcher(source.images, source.images.root, source.settings)
    console.say(f"{told}: the run's {counted(len(said.known), 'label')}.")
    placed = ((each, matcher.adopt(each.image, each.image.place)) for each in said.known)
    return [replace(e, image=replace(e.image, name=image.name)) for e, image in placed]


def take_edits(run: Run, reading: ReadingSettings, writes: bool = True) -> bool:
    """What was changed by hand in the run's tables becomes steps of its log. True if any was."""
    edits: list[Change] = []
    drops = False
    for role in [role for role in run.said.exports if is_edited(run, role)]:
        table, digest = table_of(run, role), digest_of(table_of(run, role))
        try:
            rows = _edited_rows(run, role, reading)
        except InputError as error:
            raise InputError(
                f"{table} was edited, and cannot be read. {error} Or delete it, to undo the edit."
            ) from error
        if writes:
            run.folder.writer.keep(table)
        drops |= any(each.answer is None for each in rows)
        edits += [Put("teach" if role == "teach" else "audit", rows)] if rows else []
        edits.append(Exported(role, table.name, digest))
    if edits:
        run.log.note(*edits, origin=EDIT)
    if drops and writes:  # a spreadsheet may have been opened before those answers were given
        keep_earlier_examples(run, run.log.as_saved)
    return bool(edits)


def _edited_rows(run: Run, role: Role, reading: ReadingSettings) -> list[Example[Any]]:
    """Those that differ."""
    said, table = run.said, table_of(run, role)
    assert isinstance(said.answers, NamedAnswers)
    before = said.teach if role == "teach" else said.audit
    outside = [e.image for e in before.values() if e.image.key not in run.manifest.own_id]
    images = replace(run.images, images=[*run.manifest.own, *outside])  # whose files may be gone
    try:
        read_labels(table, images, reading, flag="The table", tags=not said.answers.exclusive)
    except NoLabels:
        return []
    flag = "--add" if role == "teach" else "--audit"
    settings = RefitSettings(run.folder.path, as_written=reading.as_written)
    source = ExampleSource([table], flag, images, settings, said.known)
    now = keyed(answered(question_named(said.question).read(source)))
    changed = differing(now, before)
    found = known_to(run, identified([each.image for each in changed]))
    changed = [replace(e, image=i, is_guess=False) for e, i in zip(changed, found, strict=True)]
    sample = {image.key for image in said.sample}
    usable = [each for each in changed if role == "teach" or each.image.key in sample]
    removed = [Example(each.image, None) for key, each in before.items() if key not in now]
    return removed + usable
