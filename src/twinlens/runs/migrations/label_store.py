"""label-store.json, as the steps that would have led to it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system.writer import digest_of
from twinlens.data.datasets.discovery import relative_name
from twinlens.data.datasets.sources import ImageRef, ImageSet, as_found
from twinlens.data.tables.labels import read_labels
from twinlens.errors import InputError
from twinlens.runs.examples import Example, NamedAnswers
from twinlens.runs.folder import RunFolder
from twinlens.runs.log import Log, answers_of
from twinlens.runs.manifest import Manifest
from twinlens.runs.said import (
    AUDIT_PAGE,
    EDIT,
    PAGE,
    Change,
    Draw,
    Exported,
    FitTable,
    Keys,
    Learn,
    Offer,
    Put,
    Refuse,
    Rename,
    Replace,
    Restart,
    Skip,
    Wish,
    Wishes,
    differing,
    keyed,
)

_Held = tuple[ImageRef, Any, bool]  # an image's answer on the page, and whether it is skipped


def log_of(
    folder: RunFolder, record: dict[str, Any], store: dict[str, Any], manifest: Manifest
) -> Log:
    log, is_finished = Log(folder.log), record.get("stage") == "finished"
    if not store:
        return log
    by_name = {entry.image.name: entry.image for entry in reversed(manifest.entries)}
    by_place = {image.place: image for image in manifest.own}

    def image(stored: int | list[Any]) -> ImageRef:
        """While --overwrite replaced the manifest, and in format 1, it is a whole reference."""
        found = (
            manifest.entries[stored].image
            if isinstance(stored, int)
            else ImageRef.from_json([*stored, ""])
        )
        if found.place in by_place and found.agrees_with(by_place[found.place]):
            return by_place[found.place]
        if isinstance(stored, int):
            return manifest.known(found) or found
        if record.get("fingerprint") in ("", store["fingerprint"]):  # the same images, maybe moved
            return by_name.get(found.name) or as_found(found)
        return as_found(replace(found, name=relative_name(found.place, manifest.root)))

    def examples(part: str, question: str) -> list[Example[Any]]:
        answers = answers_of(question)

        def example(
            stored: Any, label: str, group: Any = None, origin: Any = None, marks: Any = None
        ) -> Example[Any]:
            answer = (
                answers.parse(label)
                if isinstance(answers, NamedAnswers)
                else answers.loaded(store["marks"][marks])
            )
            return Example(image(stored), answer, group, origin or "")

        return [example(*row) for row in store.get(part, ())]

    # An unfinished run has the store of the one that it replaces.
    question = record.get("question", "classes") if is_finished else _question_in(store, "train")
    first = _asked_by(record["settings"]) if is_finished else _question_in(store, "of_fit")
    log.note(FitTable(examples("of_fit", first)), question=first)
    log.note(Rename(store.get("renamed", {})), Replace("teach"), question=question)
    said = {image(each[0]).key: each[1] for each in store.get("answers", ())}
    for origin, rows in groupby(
        examples("train", question), lambda e: EDIT if said.get(e.image.key) else e.origin
    ):
        log.note(Put("teach", list(rows)), origin=origin)
    log.note(Replace("test", examples("test", question)))
    audit, drawn = examples("audit", question), [*map(image, store.get("drawn", ()))]
    keys, used = {each.key for each in drawn}, record.get("resolved", {})
    log.note(Replace("audit", [each for each in audit if each.image.key not in keys]))
    log.note(Draw(list({i.key: i for i in (*(e.image for e in audit), *drawn)}.values())))
    for origin, rows in groupby(audit, lambda each: each.origin):
        log.note(Put("audit", list(rows)), origin=origin)
    log.note(
        Offer([*map(image, store.get("suggested", ()))]),
        Offer([*map(image, store.get("last_suggested", ()))], store.get("last_sought")),
        *(Refuse([image(row[0])], row[1]) for row in store.get("refused", ())),
        Wish(Wishes(used.get("max_error"), used.get("recall") or {})),
    )
    log.note(Learn())
    if store.get("audit_seems_chosen") and drawn:  # the draw was to take its place
        taught = [each for each in audit if each.answer is not None and question != "defects"]
        log.note(Put("teach", taught), Replace("audit"), Draw(drawn))
    if not is_finished:
        log.note(Restart())
    _note_audit_table(log, folder, manifest)
    if question in ("classes", "tags"):
        _note_page(log, store, image)
        log.note(Keys(store.get("keys", ())))
        if any(digests := store.get("digests", ())):
            found = digest_of(folder.path / (name := Path(store["table"]).name))
            log.note(Exported("teach", name, found if found in digests else digests[-1]))
    return log


def _asked_by(settings: dict[str, Any]) -> str:
    asked = {"good": "defects", "masks": "regions", "tags": "tags"}
    return next((question for flag, question in asked.items() if settings.get(flag)), "classes")


def _question_in(store: dict[str, Any], part: str) -> str:
    if any(row[4:] not in ([], [None]) for row in store.get(part, ())):
        return "regions"
    return "tags" if store.get("answers_are_tags") else "classes"


def _note_page(log: Log, store: dict[str, Any], image: Callable[[Any], ImageRef]) -> None:
    """The store has the answers as they stand, and what each undo goes back to."""
    answers, saved = log.said.answers, dict(log.said.teach)
    assert isinstance(answers, NamedAnswers)

    def held(stored: Any, label: str | None, skipped: bool = False, *_: object) -> _Held:
        return image(stored), answers.parse(label or ""), skipped

    def changes(some: list[_Held]) -> list[Change]:
        groups = {key: each.group for key, each in saved.items()}
        rows = [Example(image, answer, groups.get(image.key)) for image, answer, _ in some]
        return [Put("teach", rows), Skip([image for image, _, skipped in some if skipped])]

    state: dict[str, _Held] = {}
    for row in store.get("answers", ()):
        own, over = saved.get(key := image(row[0]).key), answers.parse((row[3:] or [""])[0] or "")
        if own is None or own.answer in (over, held(*row)[1]):  # any other label is newer
            state[key] = held(*row)
    undo: dict[float, list[_Held]] = {}
    for at, row in enumerate(before := store.get("undo", ())):
        undo.setdefault((row[4:] or [0])[0] or at - len(before) - 1, []).append(held(*row))
    renames, steps = store.get("renames", ()), []
    for step in sorted({*undo, *(at for at, _ in renames if at >= 0)}, reverse=True):
        after = [
            state.get(i.key) or (i, saved[i.key].answer if i.key in saved else None, False)
            for i, *_ in undo.get(step, ())
        ]
        steps.append([*(Rename(new) for at, new in renames if at == step), *changes(after)])
        state |= {each[0].key: each for each in undo.get(step, ())}
    oldest = [Rename(new) for at, new in renames if at < 0]
    log.note(*oldest, *changes(list(state.values())), origin=EDIT)
    for own_changes in reversed(steps):
        log.note(*own_changes, origin=PAGE)


def _note_audit_table(log: Log, folder: RunFolder, manifest: Manifest) -> None:
    """The page's audit.csv was the only place of its answers. One that says anything else too stays
    as the user's own."""
    said, path = log.said, folder.path / "audit.csv"
    if not (said.drawn and path.is_file() and isinstance(said.answers, NamedAnswers)):
        return
    with suppress(InputError):
        images, tags = ImageSet(Path(manifest.root), manifest.own), not said.answers.exclusive
        table = read_labels(path, images, ReadingSettings(), tags=tags)
        rows = said.answers.examples(table.items)
        awaited = {image.key for image in said.awaited}
        stale = said.renamed.keys() - set(said.names(said.known))
        new = said.with_names(rows, {old: said.renamed[old] for old in stale})
        if said.question == "defects":
            new = [each for each in new if each.answer in ("good", "anomalous")]
        log.note(Put("audit", [e for e in new if e.image.key in awaited]), origin=AUDIT_PAGE)
        if table.header == ["path", "label"] and not differing(keyed(rows), said.audit):
            log.note(Exported("audit", path.name, digest_of(path)))
