"""--rename: new names for classes or tags."""

from collections.abc import Collection, Mapping

from twinlens.core.settings.refit import Renames
from twinlens.core.system.console import listed_briefly
from twinlens.data.tables.class_names import class_name
from twinlens.data.tables.tools.records import cell_text
from twinlens.errors import InputError, nearest_name_hint


def new_names(given: Renames, names: Collection[str], tags: bool) -> dict[str, str]:
    """By the old name, which may hold an equals sign of its own."""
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
