"""The audit and the promises that a command asks for, or that the run already has."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from twinlens.errors import InputError, nearest_name_hint
from twinlens.questions.base import Examples, question_named
from twinlens.runs import audit_draws
from twinlens.runs.fit_run import FitRun
from twinlens.settings.refit import RefitSettings
from twinlens.settings.values import PathLike
from twinlens.system import console
from twinlens.system.console import listed_briefly
from twinlens.tables.labels import LabelledImage

_FLAGS = "audit", "max_error", "recall"


def with_own_audit(examples: Examples, run: FitRun, same_classes: bool = False) -> Examples:
    """As far as they suit these examples. `same_classes` if their names mean what they did."""
    flags = {flag: run.record.resolved.get(flag) for flag in _FLAGS}
    audit = list(run.labels.audit)
    if examples.question != run.record.question or not (audit or any(flags.values())):
        return replace(examples, audit=[], flags=examples.flags | dict.fromkeys(_FLAGS))
    question = question_named(examples.question)
    audited, before, now = (
        set(question.names(each)) for each in (run.labels.audited, run.labels.train, examples.train)
    )
    gone = sorted((audited & before if audited & now else audited) - now)
    if gone and now and not same_classes:
        console.say(f"The audit is set aside, since the new labels lack {listed_briefly(gone)}.")
        audit, flags["audit"] = [], None
    audit = _corrected(audit, examples.train, "The audit takes the later label of")
    found = replace(examples, audit=audit)
    names, recall = question.names(found.with_audited), flags["recall"] or {}
    if lost := [name for name in recall if name not in names]:
        console.say(f"--recall is off for {listed_briefly(lost)}, which the labels now lack.")
    flags["recall"] = {name: rate for name, rate in recall.items() if name in names} or None
    return replace(found, flags=examples.flags | flags)


def with_asked(examples: Examples, run: FitRun, settings: RefitSettings) -> Examples:
    """`examples` have the run's own already."""
    if settings.drop_audit:
        examples = replace(examples, audit=[], flags=examples.flags | {"audit": None})
    if settings.audit is not None:
        examples = with_table(examples, run, settings.audit, settings)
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
    examples: Examples, run: FitRun, table: PathLike, settings: RefitSettings
) -> Examples:
    """Answers to the run's draw are added to its audit, and any other table replaces that."""
    source, question = Path(table).expanduser(), question_named(examples.question)
    rows = question.read_audit(source, run, settings, examples.with_audited)
    for item in (item for item in rows if item.image.key not in run.manifest.own_id):
        raise InputError(
            f"--audit {source} has {item.image.name}, which is none of the run's images. An audit "
            "is a sample of those, as twinlens suggest --audit draws it. Give others to --test."
        )
    store = replace(run.labels, audit=examples.audit or ())
    if audit_draws.answers_draw(store, rows):
        audit = audit_draws.laid_over(store, rows)
    else:
        audit = audit_draws.as_far_as_answered(rows)
    given, count = (sum(bool(item.label) for item in each) for each in (rows, audit))
    in_all = f", which makes {count:,} with the earlier ones" if count > given else ""
    console.say(f"--audit {source}: {given:,} answers{in_all}.")
    train = _corrected(examples.train, audit, "The audit overrules the label of")
    return replace(examples, train=train, audit=audit, flags=examples.flags | {"audit": str(table)})


def _corrected(
    items: Sequence[LabelledImage], later: Sequence[LabelledImage], words: str
) -> list[LabelledImage]:
    label_of = {item.image.key: item.label for item in later if item.label}
    found = [replace(item, label=label_of.get(item.image.key, item.label)) for item in items]
    changed = [
        f"{old.image.name} ({old.label}, now {new.label})"
        for old, new in zip(items, found, strict=True)
        if old.label not in ("", new.label)
    ]
    if changed:
        console.say(f"{words} {listed_briefly(changed, 3)}.")
    return found
