"""The names of classes and tags: new ones, those that a table brings, and --rename."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from twinlens.core.settings.refit import Renames
from twinlens.core.system import console
from twinlens.core.system.console import listed_briefly
from twinlens.data.datasets.text import composed, trimmed
from twinlens.data.tables.collecting import LabelledImage
from twinlens.data.tables.sheets import cell_text
from twinlens.data.tables.slips import by_meaning, doubts, no_answers, slips
from twinlens.data.tables.tags import NONE, TAG_SEPARATOR
from twinlens.errors import InputError, nearest_name_hint

_WHOLE = re.compile(r"[+-]?[0-9]{1,30}(?:[.,]0{0,2})?")
_LONGEST_NAME = 200


def class_name(typed: str, is_tag: bool = False) -> str:
    """A new name, as a table would give it back."""
    name = composed(trimmed(typed))
    if not 0 < len(name) <= _LONGEST_NAME:
        raise InputError(f"Give the class a name of 1 to {_LONGEST_NAME} characters.")
    if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise InputError("A class name cannot hold tabs, line breaks or control characters.")
    if is_tag and (TAG_SEPARATOR in name or name.casefold() == NONE):
        raise InputError(
            f"A tag cannot be called {NONE}, or hold a semicolon. Choose another name."
        )
    return name


def vetted_names(
    given: Sequence[str],
    flag: str,
    source: object,
    known: Sequence[str] = (),
    accepted: Sequence[str] = (),
    tags: bool = False,
) -> dict[str, str]:
    """Refuses `slips`. Gives the `known` spelling of the names that are written otherwise.

    A test or an audit can only mean the known classes. What --add brings may be a new one, unless
    it is a whole number. A run that tells two spellings apart gets no guess at all.
    """
    own, new = {*known}, {*given} - {*known, *accepted}
    spelled: dict[str, str] = {}
    for alike in by_meaning(own | new).values() if len(by_meaning(own)) == len(own) else ():
        for spelling in own.intersection(alike):
            others = (name for name in alike if name in new)
            spelled |= {n: spelling for n in others if flag != "--add" or _WHOLE.fullmatch(n)}
    if found := slips([spelled.get(name, name) for name in given], known, accepted, tags):
        more = f" And {len(found) - 3:,} more such." if len(found) > 3 else ""
        raise InputError(
            f"In {flag} {source}: {' '.join(found[:3])}{more} If the names are meant as they "
            "stand, add --as-written."
        )
    if spelled:
        pairs = listed_briefly([f"{name} as {own}" for name, own in spelled.items()])
        console.warn(f"Names in {flag} are read as the labels spell them: {pairs}.")
    for doubt in doubts({*given, *known}, new - spelled.keys(), tags):
        console.warn(doubt)
    return spelled


def as_audited(items: Sequence[LabelledImage], known: Collection[str]) -> list[LabelledImage]:
    """A word such as "?" is no answer, unless the run knows it as a name."""
    given = {item.label for item in items if item.label}
    if unsure := sorted(no_answers({*given, *known}) - {*known}):
        console.say(f"In --audit, {listed_briefly(unsure)} is taken as no answer.")
    return [replace(item, label="") if item.label in unsure else item for item in items]


def renamings(given: Renames, names: Collection[str]) -> list[tuple[str, str]]:
    """--rename's old and new names, as typed. An old one may hold an equals sign of its own."""
    if isinstance(given, Mapping):
        return [(cell_text(old), cell_text(new)) for old, new in given.items()]
    words = given if isinstance(given, list | tuple) else [given]
    return [_split(str(word), names) for word in words or [""]]


def new_names(given: Renames, names: Collection[str], tags: bool) -> dict[str, str]:
    """By the old name."""
    found: dict[str, str] = {}
    for typed, new in renamings(given, names):
        if (old := typed if typed in names else class_name(typed)) not in names:
            raise InputError(
                f"--rename names {old}, and the run has only {listed_briefly(sorted(names))}."
                f"{nearest_name_hint(old, names)} Give one of those."
            )
        if found.setdefault(old, class_name(new, tags)) != class_name(new):
            raise InputError(f"--rename gives {old} two names, {found[old]} and {new}. Give one.")
    return {old: new for old, new in found.items() if old != new}


def _split(word: str, names: Collection[str]) -> tuple[str, str]:
    splits = [(word[:at], word[at + 1 :]) for at, letter in enumerate(word) if letter == "="]
    splits = [(old, new) for old, new in splits if old.strip() and new.strip()]
    if not splits:
        raise InputError("--rename takes an old and a new name. Write it as --rename sea=water.")
    return next((each for each in reversed(splits) if each[0] in names), splits[0])
