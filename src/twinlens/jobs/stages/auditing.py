"""The audit and the promises that a command asks for, or that the run already has."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from twinlens.core.settings.refit import RefitSettings
from twinlens.core.settings.values import LabelSource, as_path
from twinlens.core.system import console
from twinlens.core.system.console import listed_briefly
from twinlens.data.tables.labels import LabelledImage
from twinlens.data.tables.tags import NO_TAGS
from twinlens.errors import InputError, nearest_name_hint
from twinlens.questions.base import Examples, Question, question_named
from twinlens.runs import audit_draws
from twinlens.runs.fit_run import FitRun

_FLAGS = "audit", "max_error", "recall"
_OVERRULES = "The audit, which --audit or --add would change, overrules the label of"


def with_own_audit(examples: Examples, run: FitRun, corrects: bool = False) -> Examples:
    """As far as they suit these examples. The audit overrules a label, unless that `corrects`."""
    flags = {flag: run.record.resolved.get(flag) for flag in _FLAGS}
    renaming, is_same = examples.renaming, examples.question == run.record.question
    audit = renaming.items(run.labels.audit)
    if not is_same and (flags["max_error"] or flags["recall"]):
        console.say("--max-error and --recall belonged to the earlier question, and are off.")
    if not is_same or not (audit or any(flags.values())):
        return replace(examples, audit=[], flags=examples.flags | dict.fromkeys(_FLAGS))
    question, train = question_named(examples.question), examples.train
    if audit and (why := _outdated(question, audit, run, examples, corrects)):
        console.say(f"The audit is set aside, since {why}.")
        audit, flags["audit"] = [], None
    if corrects:
        audit = _corrected(audit, train, "The audit takes the new label of")
    found = replace(examples, train=_corrected(train, audit, _OVERRULES), audit=audit)
    names = question.names(found.with_audited)
    recall = {renaming.name(name): rate for name, rate in (flags["recall"] or {}).items()}
    if lost := [name for name in recall if name not in names]:
        console.say(f"--recall is off for {listed_briefly(lost)}, which the labels now lack.")
    flags["recall"] = {name: rate for name, rate in recall.items() if name in names} or None
    return replace(found, flags=examples.flags | flags)


def _outdated(
    question: Question[Any],
    audit: Sequence[LabelledImage],
    run: FitRun,
    examples: Examples,
    corrects: bool,
) -> str | None:
    earlier = examples.renaming.items(run.labels.train)
    audited, before, now = (set(question.names(each)) for each in (audit, earlier, examples.train))
    gone = sorted((audited & before if audited & now else audited) - now)
    if gone and now and not corrects:
        return f"the new labels lack {listed_briefly(gone)}"
    if new := sorted(now - before - audited):
        if question.absence_is_an_answer:
            return f"it says nothing of {listed_briefly(new)}"
        console.warn(
            f"The audit has no {listed_briefly(new)}. If it calls such images something else, its "
            "figures are wrong: correct its table, or add --drop-audit."
        )
    return None


def with_asked(examples: Examples, run: FitRun, settings: RefitSettings) -> Examples:
    """`examples` have the run's own already."""
    source = settings.labels or settings.good or settings.add
    if settings.drop_audit:
        examples = replace(examples, audit=[], flags=examples.flags | {"audit": None})
    if settings.audit is not None:
        examples = with_table(examples, run, settings.audit, settings)
    elif source and _is_unread_audit(run, examples.train, settings.add is not None):
        console.warn(
            f"{source} answers suggest --audit, but is read as plain labels. For the "
            "audit's figures, give it to --audit."
        )
    flags, recall = examples.flags, settings.wanted_recalls()
    max_error = settings.wanted_error(flags["max_error"])
    if recall or max_error is not None:
        names = question_named(examples.question).names(examples.with_audited)
        for name in (name for name in recall if name not in names):
            raise InputError(
                f"--recall names {name}, and the run has only {listed_briefly(names)}."
                f"{nearest_name_hint(name, names)} Give one of those."
            )
    recall = {name: rate for name, rate in ((flags["recall"] or {}) | recall).items() if rate}
    return replace(examples, flags=flags | {"max_error": max_error, "recall": recall or None})


def with_table(
    examples: Examples, run: FitRun, table: LabelSource, settings: RefitSettings
) -> Examples:
    """Answers to the run's draw are added to its audit, and any other table replaces that."""
    source, question = as_path(table), question_named(examples.question)
    rows = question.read_audit(source, run, settings, examples.with_audited)
    rows = examples.renaming.items(rows) if settings.rename else rows
    for item in (item for item in rows if item.image.key not in run.manifest.own_id):
        raise InputError(
            f"--audit {source} has {item.image.name}, which is none of the run's images. An audit "
            "is a sample of those, as twinlens suggest --audit draws it. Give others to --test."
        )
    rows, train = (
        [replace(item, origin=os.fspath(source.resolve())) for item in rows],
        examples.train,
    )
    store = replace(run.labels, audit=examples.audit or ())
    if audit_draws.answers_draw(store, rows):
        audit = audit_draws.laid_over(store, rows)
        if store.audit_seems_chosen and question.learns_from_audit:
            console.say("The earlier audit was no random sample, and becomes ordinary labels.")
            train = examples.with_audited
    else:
        audit = audit_draws.as_far_as_answered(rows)
    given, count = (sum(bool(item.label) for item in each) for each in (rows, audit))
    in_all = f", which makes {count:,} with the earlier ones" if count > given else ""
    console.say(f"--audit {source}: {console.counted(given, 'answer')}{in_all}.")
    train = _corrected(train, audit, _OVERRULES)
    return replace(examples, train=train, audit=audit, flags=examples.flags | {"audit": str(table)})


def _is_unread_audit(run: FitRun, labels: Sequence[LabelledImage], are_added: bool) -> bool:
    given = {item.image for item in set(labels) - set(run.labels.train if are_added else ())}
    return bool(given) and given <= set(audit_draws.awaited(run.labels))


def _corrected(
    items: Sequence[LabelledImage], later: Sequence[LabelledImage], words: str
) -> list[LabelledImage]:
    label_of = {item.image.key: item.label for item in later if item.label}
    found = [replace(item, label=label_of.get(item.image.key, item.label)) for item in items]
    changed = [
        f"{old.image.name} ({_spelled(old)}, now {_spelled(new)})"
        for old, new in zip(items, found, strict=True)
        if old.label not in ("", new.label)
    ]
    if changed:
        console.say(f"{words} {listed_briefly(changed, 3)}.")
    return found


def _spelled(item: LabelledImage) -> str:
    return "no tag" if item.label == NO_TAGS else item.label
