"""The labels, as positions in a space."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

_MOST_FOLDS = 5


@dataclass(frozen=True)
class LabelIndex:
    classes: tuple[str, ...]
    rows: np.ndarray  # (l,) positions among the points
    targets: np.ndarray  # (l,) positions in `classes`
    groups: np.ndarray  # (l,) equal for images of one slide, patient or scene

    @classmethod
    def of(cls, rows: list[int], labels: list[str], groups: list[str | None] | None = None) -> Self:
        """Sorted by row, so that the order of a table changes nothing."""
        order = sorted(range(len(rows)), key=rows.__getitem__)
        classes = {label: number for number, label in enumerate(sorted(set(labels)))}
        numbers: dict[object, int] = {}
        named = [(groups[i] if groups else None) or rows[i] for i in order]
        return cls(
            tuple(classes),
            np.array([rows[i] for i in order], np.int64),
            np.array([classes[labels[i]] for i in order], np.int64),
            np.array([numbers.setdefault(group, len(numbers)) for group in named], np.int64),
        )

    @property
    def is_grouped(self) -> bool:
        return len(np.unique(self.groups)) < len(self.groups)

    @property
    def can_be_held_out(self) -> bool:
        """Whether most classes have labels in two groups, which one label per class has not."""
        count = len(self.classes)
        return count > 1 and 2 * len(np.unique(self.targets[self.folds() >= 0])) > count

    def only(self, chosen: np.ndarray) -> Self:
        return replace(
            self, rows=self.rows[chosen], targets=self.targets[chosen], groups=self.groups[chosen]
        )

    def folds(self) -> np.ndarray:
        """Each label's fold, or −1 if its class has no label in another fold to be learnt from.

        Groups stay whole, and each class is dealt out evenly.
        """
        members: dict[int, list[int]] = {}
        for position, group in enumerate(self.groups.tolist()):
            members.setdefault(group, []).append(position)
        count = min(_MOST_FOLDS, len(members), int(np.bincount(self.targets).max()))
        dealt = np.zeros((count, len(self.classes)), np.int64)
        folds = np.empty(len(self.rows), np.int64)
        for positions in sorted(members.values(), key=len, reverse=True):
            holds = np.bincount(self.targets[positions], minlength=len(self.classes))
            fold = np.lexsort((dealt.sum(axis=1), dealt @ holds))[0]
            folds[positions] = fold
            dealt[fold] += holds
        alone = dealt[folds, self.targets] == dealt.sum(axis=0)[self.targets]
        return np.where(alone, -1, folds)
