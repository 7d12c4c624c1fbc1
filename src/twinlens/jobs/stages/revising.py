"""What `refit` is told, as steps of the run's log. They are saved with its results."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import RefitSettings, source_flag
from twinlens.core.settings.values import as_path, as_paths, flag_name
from twinlens.core.system import console
from twinlens.core.system.console import counted, listed_briefly
from twinlens.core.system.destinations import is_same
from twinlens.core.system.writer import digest_of
from twinlens.data.datasets.discovery import is_run_folder
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.tables.class_names import new_names
from twinlens.data.tables.labels import NoLabels, read_labels
from twinlens.data.tables.namesakes import require_own_predictions
from twinlens.data.tables.slips import slips
from twinlens.data.tables.tags import tags_in
from twinlens.errors import InputError, nearest_name_hint
from twinlens.jobs.stages.examples import answered, asked_by, read_examples, read_test, take_edits
from twinlens.jobs.stages.guesses import beside_the_test, checked_again, corrections
from twinlens.questions.base import Auditable, ExampleSource, Labellable, able, question_named
from twinlens.runs.examples import Example
from twinlens.runs.exports import is_edited, keep_earlier_audit, keep_earlier_examples, table_of
from twinlens.runs.fit_run import FitRun
from twinlens.runs.record import Asked
from twinlens.runs.said import (
    EDIT,
    LIKE_IMAGE,
    PAGE,
    Change,
    Exported,
    Keyed,
    Put,
    Refuse,
    Rename,
    Replace,
    Restart,
    Said,
    Wish,
    Wishes,
    differing,
    keyed,
)

_OVERRULES = "The audit, which --audit or --add would change, overrules the label of"


def revise(run: FitRun, settings: RefitSettings) -> Asked:
    """--rename comes after the command's tables, and so applies to them too."""
    if settings.tags is None and _are_tags_again(run, settings):
        settings = replace(settings, tags=True)
    asks_another = settings.question != run.said.question
    if settings.add is not None and settings.question and asks_another and run.said.teach:
        raise InputError(
            f"{settings.run} finds {run.said.question}, and --add keeps the question. To ask for "
            f"{settings.question}, give them all with {flag_name(source_flag(settings.question))}."
        )
    if settings.add is not None and settings.masks is not None and run.said.question != "objects":
        raise InputError(
            "--masks replaces the run's examples, and --add adds to them. Give one of the two."
        )
    asked = asked_by(settings, replace(run.record.asked, question=run.said.question))
    if settings.sources:
        take_edits_or_set_aside(run, settings)
    else:
        take_edits(run, settings)
    rows = _read(run, settings, asked.question)
    if asked.question != run.said.question:
        if run.said.wishes != Wishes():
            console.say("--max-error and --recall belonged to the earlier question, and are off.")
        run.log.note(question=asked.question)
    if settings.drop_audit:
        run.log.note(Replace("audit"))
    if settings.test is None:
        rows = beside_the_test(run.said, rows)
    new, checked = _new_names(run, settings, rows), checked_again(run.said, rows)
    if settings.sources:
        _replace(run, answered(rows), new, str(as_paths(getattr(settings, settings.sources[0]))[0]))
    elif settings.add is not None:
        _add(run, corrections(run, rows, settings), str(settings.add))
        asked = replace(asked, flags={source_flag(asked.question): str(settings.add)} | asked.flags)
    if checked:
        run.log.note(*checked)
    known = [*run.said.with_names(run.said.known, new), *run.said.known]
    if settings.audit is not None:
        _audit(run, settings, known)
        known = [*known, *run.said.known]
        asked = replace(asked, flags=asked.flags | {"audit": str(settings.audit)})
    if settings.test is not None:
        test = read_test(asked.question, settings, run.images, known, run, run.said.tested)
        run.log.note(Replace("test", test), origin=str(settings.test))
    if new:
        run.log.note(Rename(new))
    _wish(run, settings)
    return asked


def restart(run: FitRun, reading: ReadingSettings) -> None:
    """For --overwrite. The page's answers outlive it, and wait for any images that it lacks."""
    take_edits_or_set_aside(run, reading)
    on_page = (each.image for each in run.said.train if each.origin in (PAGE, EDIT))
    run.log.note(Restart([image for image in on_page if image.key not in run.manifest.own_id]))
    keep_earlier_examples(run, run.log.as_learnt)
    run.log.save()


def take_edits_or_set_aside(run: FitRun, reading: ReadingSettings) -> None:
    """For a command that brings other examples, which a table that cannot be read must not stop."""
    try:
        take_edits(run, reading)
    except InputError as error:
        console.warn(str(error))
        for role in [role for role in run.said.exports if is_edited(run, role)]:
            run.folder.writer.keep(table := table_of(run, role))
            run.log.note(Exported(role, table.name, digest_of(table)))


def settle_wishes(run: FitRun) -> None:
    """A promise needs its class."""
    said = run.said
    if not isinstance(question := question_named(said.question), Auditable):
        return
    names, recall = question.names(said.known), said.wishes.recall
    if lost := [name for name in recall if name not in names]:
        console.say(f"--recall is off for {listed_briefly(lost)}, which the labels now lack.")
        kept = {name: rate for name, rate in recall.items() if name in names}
        run.log.note(Wish(replace(said.wishes, recall=kept)))


def give_way_to_a_draw(run: FitRun) -> None:
    """An audit that is no random sample, or older than a class, cannot go on."""
    seems_chosen = run.record.audit_seems_chosen and run.said.audit and not run.said.drawn
    if not (seems_chosen or run.said.newer_than_audit):
        return
    if able(run.said.question, Auditable, "An audit").learns_from_audit:
        console.say("The earlier audit proves nothing, and becomes ordinary labels.")
        run.log.note(Put("teach", list(run.said.audit.values())), origin="the audit")
    run.log.note(Replace("audit"))
    keep_earlier_audit(run, run.log.as_saved)


def _are_tags_again(run: FitRun, settings: RefitSettings) -> bool:
    """Whether --labels for a run of tags has any of those, or several in a row."""
    if settings.labels is None or run.said.question != "tags":
        return False
    if is_run_folder(os.fspath(path := as_path(settings.labels))):
        return FitRun.open(path).said.question == "tags"
    rows = read_labels(path, run.images, settings, tags=True, refuse=False).items
    own, given = set(run.said.names(run.said.known)), (tags_in(each.label) for each in rows)
    if is_so := any(len(tags) > 1 or own.intersection(tags) for tags in given):
        console.say("The run finds tags, and goes on doing so. For classes, add --no-tags.")
    return is_so


def _read(run: FitRun, settings: RefitSettings, question: str) -> list[Example[Any]]:
    name, said = next(iter(settings.sources), "add"), run.said
    if (given := getattr(settings, name)) is None:
        return []
    known = said.known if question == said.question else []
    source = ExampleSource(as_paths(given), flag_name(name), run.images, settings, known)
    if name in ("add", "labels"):
        _require_own_images(run, source)
    try:
        rows = read_examples(question, source, run)
    except NoLabels as refusal:  # a round of suggest --like may hold no member
        rows = [Example(run.known(row.image), None) for row in refusal.blank]
        if name != "add" or not (said.sought and rows and keyed(rows).keys() <= _keys(said.listed)):
            raise
    news = {e.image.key for e in differing(keyed(answered(rows)), said.teach)}
    if news and news <= _keys(said.awaited) and settings.audit is None:
        console.warn(
            f"{source.path} answers suggest --audit, but is read as plain labels. For the audit's "
            "figures, give it to --audit."
        )
    return rows


def _new_names(
    run: FitRun, settings: RefitSettings, rows: Sequence[Example[Any]]
) -> dict[str, str]:
    if settings.rename is None:
        return {}
    question, said = able(run.said.question, Labellable, "--rename"), run.said
    names = question.names([*(() if settings.sources else said.train), *said.audited, *rows])
    is_tags = not question.answers.exclusive
    if run.was_interrupted and (last := run.log.last_renaming()):
        with suppress(InputError):
            if new_names(settings.rename, last, is_tags) == last:
                console.say("The interrupted command has made that change of names already.")
                return {}
    new = new_names(settings.rename, names, is_tags)
    staying = [name for name in names if name not in new]
    if not settings.as_written and (found := slips([*new.values()], staying, names, is_tags)):
        raise InputError(f"In --rename: {found[0]} If it is meant as it stands, add --as-written.")
    merged = Counter(new.get(name, name) for name in names)
    for name in dict.fromkeys(new.values()):
        olds = listed_briefly([old for old in new if new[old] == name])
        console.say(
            f"Merging {olds} into {name}." if merged[name] > 1 else f"{olds} is now {name}."
        )
    return new


def _require_own_images(run: FitRun, source: ExampleSource[Any]) -> None:
    """One of the run's own tables, or one that it has taken before, is not asked again."""
    table, taken = source.path, {each.origin for each in run.said.train} - {""}
    is_own = any(
        is_same(table.parent, each) for each in (run.folder.path, run.folder.earlier_tables)
    )
    if table.is_file() and not is_own and not any(is_same(each, table) for each in taken):
        require_own_predictions(table, run.folder.predictions, run.images, source.settings)


def _replace(run: FitRun, rows: list[Example[Any]], new: Mapping[str, str], origin: str) -> None:
    said = run.said
    if isinstance(question := question_named(said.question), Labellable):
        now = set(question.names(said.with_names(rows, new)))
        _check_audit(run, question, now, new)
        tested = {new.get(name, name) for name in question.names(said.tested)}
        if tested and not tested & now:
            console.say("The run's test has none of the new names, and is no longer scored.")
            run.log.note(Replace("test"))
    _tell_corrections(_OVERRULES, said, keyed(rows), said.audit)
    if said.guesses or differing(keyed(rows), said.teach) or len(rows) != len(said.teach):
        run.log.note(Replace("teach", rows), origin=origin)


def _add(run: FitRun, rows: list[Example[Any]], origin: str) -> None:
    said, given = run.said, answered(rows)
    groups = {key: each.group for key, each in said.teach.items()}
    given = [replace(e, group=e.group or groups.get(e.image.key)) for e in given]
    news = differing(keyed(given), keyed(each for each in said.train if not each.is_guess))
    corrected = sum(each.image.key in said.teach for each in news)
    counts = {
        "corrected": corrected,
        "unchanged": len(given) - len(news),
        "new": len(news) - corrected,
    }
    told = (
        ", ".join(f"{count:,} {fate}" for fate, count in counts.items() if count) or "nothing new"
    )
    console.say(f"Laid over the run's {counted(len(said.teach), 'example')}: {told}.")
    _tell_corrections("The audit takes the new label of", said, said.audit, keyed(news))
    # A file has one answer, also if it holds another picture now.
    places = {each.image.place for each in news}
    outdated = [Example(e.image, None) for e in said.train if e.image.place in places]
    # A table that brings a new tag also says which of its unchanged rows lack that.
    if said.question == "tags" and set(said.names(news)) - set(said.names(said.known)):
        news = given
    changes: list[Change] = [Put("teach", outdated + news)] if news else []
    listed = _keys(said.listed if said.sought else ())
    passed = [each.image for each in rows if each.answer is None and each.image.key in listed]
    if said.sought and passed:
        found = said.names(each for each in given if each.image.key in listed)
        named = found if said.sought.startswith(LIKE_IMAGE) and len(found) == 1 else []
        changes += [Refuse(passed, name) for name in (*named, said.sought)]
    run.log.note(*changes, origin=origin)


def _audit(run: FitRun, settings: RefitSettings, known: Sequence[Example[Any]]) -> None:
    """Answers to the run's draw are added to its audit, and any other table replaces that."""
    assert settings.audit is not None
    said, table = run.said, as_path(settings.audit)
    able(said.question, Auditable, "--audit")
    source = ExampleSource([table], "--audit", run.images, settings, known)
    rows = read_examples(said.question, source, run)
    for each in (each for each in rows if each.image.key not in run.manifest.own_id):
        raise InputError(
            f"--audit {table} has {each.image.name}, which is none of the run's images. An audit "
            "is a sample of those, as twinlens suggest --audit draws it. Give others to --test."
        )
    given, origin = keyed(answered(rows)), os.fspath(table.resolve())
    _tell_corrections(_OVERRULES, said, said.teach, given)
    if given.keys() <= _keys(said.sample if said.drawn else said.awaited):
        # An empty row takes back an answer that an earlier version of the same table gave.
        own = {key for key, each in said.audit.items() if is_same(each.origin, table)}
        rows = [each for each in rows if each.image.key in given or each.image.key in own]
        run.log.note(Put("audit", rows), origin=origin)
    else:
        last = max((at for at, each in enumerate(rows) if each.answer is not None), default=-1)
        run.log.note(Replace("audit", rows[: last + 1]), origin=origin)
    count = len(said.audit)
    in_all = f", which makes {count:,} with the earlier ones" if count > len(given) else ""
    console.say(f"--audit {table}: {counted(len(given), 'answer')}{in_all}.")


def _wish(run: FitRun, settings: RefitSettings) -> None:
    said, recall = run.said, settings.wanted_recalls()
    if not recall and settings.max_error is None:
        return
    question = able(said.question, Auditable, "--recall" if recall else "--max-error")
    names = question.names(said.known)
    for name in (name for name in recall if name not in names):
        raise InputError(
            f"--recall names {name}, and the run has only {listed_briefly(names)}."
            f"{nearest_name_hint(name, names)} Give one of those."
        )
    rates = {name: rate for name, rate in {**said.wishes.recall, **recall}.items() if rate}
    run.log.note(Wish(Wishes(settings.wanted_error(said.wishes.max_error), rates)))


def _check_audit(run: FitRun, question: Auditable, now: set[str], new: Mapping[str, str]) -> None:
    """Against the names that the labels have `now`, which are `new` for some of the run's."""
    audited, taught = (
        {new.get(name, name) for name in each}
        for each in (question.names(run.said.audited), run.said.taught_names)
    )
    gone = sorted((audited & taught if audited & now else audited) - now)
    if run.said.audit and gone:
        console.say(f"The audit is set aside, since the new labels lack {listed_briefly(gone)}.")
        run.log.note(Replace("audit"))


def _tell_corrections(words: str, said: Said, earlier: Keyed, later: Keyed) -> None:
    pairs = ((each, later[key]) for key, each in earlier.items() if key in later)
    text = said.answers.text
    if changed := [
        f"{old.image.name} ({text(old.answer)}, now {text(new.answer)})"
        for old, new in pairs
        if old.answer != new.answer
    ]:
        console.say(f"{words} {listed_briefly(changed, 3)}.")


def _keys(images: Iterable[ImageRef]) -> set[str]:
    return {image.key for image in images}
