"""The tables that follow from the log: labels.csv, audit.csv, and those of earlier examples."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from twinlens.core.system import console, destinations, replacing
from twinlens.core.system.writer import digest_of
from twinlens.runs.examples import Example
from twinlens.runs.run import Run
from twinlens.runs.said import Exported, Role, Said, differing

_STEMS: dict[Role, str] = {"teach": "labels", "audit": "audit"}


def table_of(run: Run, role: Role) -> Path:
    """Where the run's table is, or will be. A file that the user put there first stays theirs."""
    if role in run.said.exports:
        return run.folder.path / Path(run.said.exports[role][0]).name
    usual = run.folder.path / f"{_STEMS[role]}.csv"
    return destinations.first_unused(usual, start=2) if usual.exists() else usual


def is_edited(run: Run, role: Role) -> bool:
    """A table that was deleted is only written again."""
    exported = run.said.exports.get(role)
    return exported is not None and digest_of(table_of(run, role)) not in (None, exported[1])


def export(run: Run, role: Role, saves: bool = True) -> None:
    """Write the table, and save the log, which knows its digest. Any edit has been taken in.

    The log goes first. After a crash between the two, the table is an earlier one of its own.
    """
    said, path = run.said, table_of(run, role)
    if role not in said.exports and path.stem != _STEMS[role]:
        theirs = path.with_stem(_STEMS[role])
        console.say(f"{theirs} is your own, and stays as it is. The run's is {path}.")
    replacing.require_not_held([path])
    with run.folder.writer.file(path) as partial:
        digest = said.answers.export(partial, said.train if role == "teach" else said.audit_rows)
        if saves:
            run.log.save()
    if said.exports.get(role) != (path.name, digest):
        run.log.note(Exported(role, path.name, digest))
        if saves:
            run.log.save()


def keep_earlier_examples(run: Run, learnt: Said) -> None:
    """Those of the last model, and those said since, if the steps that are unsaved lose any."""
    now = run.said
    saved = run.log.as_saved
    for earlier in [learnt] if saved.teaches_as(learnt) else [learnt, saved]:
        lost = differing(earlier.teach, now.teach)
        if earlier.question == now.question == "tags":  # one that is left open loses nothing
            own = {key: (now.names([each]), each.group) for key, each in now.teach.items()}
            lost = [
                each for each in lost if own.get(each.image.key) != (now.names([each]), each.group)
            ]
        if lost and (table := _keep(run, earlier, "labels", earlier.train)):
            dropped = sum(each.image.key not in now.teach for each in lost)
            counts = {"dropped": dropped, "changed": len(lost) - dropped}
            told = " and ".join(f"{count:,} {fate}" for fate, count in counts.items() if count)
            console.say(
                f"The new examples replace the run's {len(earlier.teach):,} earlier ones, with "
                f"{told}, such as that of {lost[0].image.name}. Those are kept in {table}."
            )
            if now.teach and now.question == earlier.question and 2 * dropped > len(earlier.teach):
                console.say("If the new ones were meant as more examples, give those to --add.")
        keep_earlier_audit(run, earlier)


def keep_earlier_audit(run: Run, earlier: Said) -> None:
    if differing(earlier.audit, run.said.audit) and (
        table := _keep(run, earlier, "audit", earlier.audited)
    ):
        console.say(f"The audit has changed. The earlier one is kept in {table}.")


def _keep(run: Run, said: Said, stem: str, examples: Sequence[Example[Any]]) -> Path | None:
    """None if a table there holds just these already."""
    name = run.folder.earlier_tables / said.answers.export_name(stem)
    said.answers.export(path := destinations.first_unused(name), examples)
    if path.is_file() and destinations.has_copy(path, name):
        path.unlink()
        return None
    return path
