"""The names of classes. Labels are text, so likely mistakes are warned of, and not mended."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

from twinlens.core.settings.refit import Renames
from twinlens.core.system import console
from twinlens.core.system.console import listed_briefly
from twinlens.data.datasets import formats
from twinlens.data.datasets.text import composed, trimmed
from twinlens.data.tables.collecting import LabelledImage
from twinlens.data.tables.sheets import cell_text
from twinlens.data.tables.tags import NONE, TAG_SEPARATOR, tags_in
from twinlens.errors import InputError, nearest_name_hint

_NUMBER = re.compile(r"[+-]?[0-9]{1,30}(?:\.[0-9]{0,30})?")
_WHOLE = re.compile(r"[+-]?[0-9]{1,30}(?:\.0{0,30})?")
_LIST = re.compile(r"\w ?[;|] ?\w|^[\[{].*,.*[\]}]$")
_NO_ANSWER = {
    *("#value!", "#ref!", "#name?", "#div/0!", "#num!", "#null!"),
    *("nan", "na", "n/a", "#n/a", "<na>", "null", "nil", "?", "??", "-", "--", "todo", "tbd"),
    *("unlabelled", "unlabeled", "unsorted", "unknown", "unsure", "skip"),
}
_TAG_SEPARATORS = (r"[;|,]", r"[/+&]| and ", r"\s")
_FEWEST_MEASUREMENTS = 6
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


def likely_mistakes(labels: Sequence[str], tags: bool = False) -> list[str]:
    classes = sorted({name for label in labels for name in tags_in(label)} if tags else set(labels))
    found = [*lookalikes(classes), *_no_classes(classes, len(labels))]
    if not tags and (name := first_with_tags(classes)):
        found.append(
            f"Labels such as {name} look like several tags in one cell. Each of the "
            f"{len(classes):,} combinations counts as a class of its own. For tags, add --tags."
        )
    return found


def lookalikes(classes: Iterable[str]) -> list[str]:
    return [
        f"The labels {' and '.join(alike)} differ only in case, spacing or punctuation, and "
        "count as separate classes. If they are one class, spell them alike."
        for alike in _by_meaning(classes).values()
        if len(alike) > 1
    ]


def as_tested(
    items: Sequence[LabelledImage], names: Collection[str], flag: str
) -> list[LabelledImage]:
    """Test classes in the labels' spelling, where just one class differs in nothing else."""
    known, tested = set(names), {item.label for item in items if item.label}
    return _respelled(items, known - tested, tested - known, flag)


def as_audited(items: Sequence[LabelledImage], known: Collection[str]) -> list[LabelledImage]:
    """In the spelling of the `known` classes. A word such as "?" is no answer."""
    given = {item.label for item in items if item.label} - set(known)
    if unsure := sorted(name for name in given if name.casefold() in _NO_ANSWER):
        console.say(f"In --audit, {listed_briefly(unsure)} is taken as no answer.")
    items = [replace(item, label="") if item.label in unsure else item for item in items]
    return _respelled(items, known, given, "--audit")


def as_added(
    items: Sequence[LabelledImage], names: Collection[str], flag: str
) -> list[LabelledImage]:
    """Answers beside a run's labels. A whole number keeps its class; other spellings stay."""
    known, given = set(names), {item.label for item in items if item.label}
    added = _respelled(items, known, set(filter(_WHOLE.fullmatch, given - known)), flag)
    told = {*lookalikes(known), *lookalikes(given)}
    for warning in lookalikes(known | {item.label for item in added if item.label}):
        if warning not in told:
            console.warn(warning)
    return added


def _respelled(
    items: Sequence[LabelledImage], known: Collection[str], others: Collection[str], flag: str
) -> list[LabelledImage]:
    spellings = _by_meaning(known)
    new = {n: spellings[_meaning(n)][0] for n in sorted(others) if len(spellings[_meaning(n)]) == 1}
    if new:
        pairs = listed_briefly([f"{name} as {spelled}" for name, spelled in new.items()])
        console.warn(f"Classes in {flag} are read as the labels spell them: {pairs}.")
    return [replace(item, label=new.get(item.label, item.label)) for item in items]


def _by_meaning(classes: Iterable[str]) -> dict[str | Decimal, list[str]]:
    spellings = defaultdict(list)
    for name in sorted(classes):
        spellings[_meaning(name)].append(name)
    return spellings


def _meaning(name: str) -> str | Decimal:
    """pandas writes 1 as 1.0 in a column that has a gap, and a spreadsheet 01 as 1."""
    plain = unicodedata.normalize("NFKC", name).casefold().replace("_", " ")
    plain = re.sub(r"[.,;?!]$", "", " ".join(plain.split())).strip("[]'\"")
    plain = re.sub(r"(?<=[^\W\d])[ -](?=[^\W\d])|(?<=\d),0$", "", plain)
    plain = {"true": "1", "false": "0"}.get(plain, plain)
    return Decimal(plain) if _NUMBER.fullmatch(plain) else plain


def first_with_tags(classes: Sequence[str]) -> str | None:
    """Names such as "red oak" and "white oak" share a part too, but not all their parts."""
    for separator in _TAG_SEPARATORS:
        parts = {
            name: {part.strip(" []()'\"") for part in re.split(separator, name)} - {""}
            for name in classes
        }
        uses = Counter(part for own in parts.values() for part in own)
        alone = {part for own in parts.values() if len(own) == 1 for part in own}
        for name, own in parts.items():
            shared = [uses[part] > 1 for part in own]
            is_list = (
                any(shared) if separator == _TAG_SEPARATORS[0] else all(shared) and own & alone
            )
            if len(own) > 1 and (is_list or _LIST.search(name)):
                return name
    return None


def _no_classes(classes: Sequence[str], count: int) -> list[str]:
    warnings = []
    if missing := [name for name in classes if name.casefold() in _NO_ANSWER]:
        warnings.append(
            f"{listed_briefly(missing)} counts as a class like any other. If it means that there "
            "is no label, leave those images out, or their cells empty."
        )
    fractions = [n for n in classes if _NUMBER.fullmatch(n) and float(n) % 1]
    files = list(filter(formats.has_image_suffix, classes))
    for kind, names in (("measurements", fractions), ("file names", files)):
        if len(names) >= max(_FEWEST_MEASUREMENTS, count / 2):
            warnings.append(
                f"Labels such as {names[0]} look like {kind}, and each counts as a class. Check "
                "that the column of classes is named label."
            )
    return warnings


def new_names(given: Renames, names: Collection[str], tags: bool) -> dict[str, str]:
    """--rename: by the old name, which may hold an equals sign of its own."""
    if isinstance(given, Mapping):
        pairs = [(cell_text(old), cell_text(new)) for old, new in given.items()]
    else:
        words = given if isinstance(given, list | tuple) else [given]
        pairs = [_split(str(word), names) for word in words or [""]]
    found: dict[str, str] = {}
    for typed, new in pairs:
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
