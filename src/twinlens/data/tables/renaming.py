"""New names for classes or tags. Two that get the same name are merged."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from twinlens.core.settings.refit import Renames
from twinlens.core.system.console import listed_briefly
from twinlens.data.tables.class_names import class_name
from twinlens.data.tables.labels import LabelledImage
from twinlens.data.tables.tags import joined_tags, tags_in
from twinlens.data.tables.tools.records import cell_text
from twinlens.errors import InputError, nearest_name_hint


@dataclass(frozen=True)
class Renaming:
    """All names change at once, so that two can be swapped."""

    new: Mapping[str, str] = field(default_factory=dict)
    tags: bool = False

    @classmethod
    def asked(cls, given: Renames, names: Collection[str], tags: bool) -> Self:
        """From --rename. A name may hold an equals sign of its own."""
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
                raise InputError(
                    f"--rename gives {old} two names, {found[old]} and {new}. Give one."
                )
        return cls({old: new for old, new in found.items() if old != new}, tags)

    def __bool__(self) -> bool:
        return bool(self.new)

    def name(self, old: str) -> str:
        return self.new.get(old, old)

    def label(self, old: str) -> str:
        return joined_tags(map(self.name, tags_in(old))) if self.tags and old else self.name(old)

    def items(self, items: Sequence[LabelledImage]) -> list[LabelledImage]:
        if not self.new:
            return list(items)
        return [replace(item, label=self.label(item.label)) for item in items]

    def keys(self, names: Sequence[str]) -> list[str]:
        """A class keeps its place. One that joins another leaves its place unused."""
        taken, found = set(names) - self.new.keys(), []
        for name in names:
            new = self.name(name)
            found.append(name if name not in self.new else "" if new in taken else new)
            taken.add(new)
        return found

    def then(self, later: "Renaming") -> "Renaming":
        both = {**later.new, **{old: later.name(new) for old, new in self.new.items()}}
        return Renaming({old: new for old, new in both.items() if old != new}, later.tags)


def _split(word: str, names: Collection[str]) -> tuple[str, str]:
    splits = [(word[:at], word[at + 1 :]) for at, letter in enumerate(word) if letter == "="]
    splits = [(old, new) for old, new in splits if old.strip() and new.strip()]
    if not splits:
        raise InputError("--rename takes an old and a new name. Write it as --rename sea=water.")
    return next((each for each in reversed(splits) if each[0] in names), splits[0])
