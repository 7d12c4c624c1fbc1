"""The labels, as positions in a space."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from twinlens.model.spaces.space import Space
from twinlens.model.splitting import FEWEST_TO_JUDGE, Splitter, deal, with_finders


@dataclass(frozen=True)
class LabelIndex:
    classes: tuple[str, ...]
    rows: np.ndarray  # (l,) positions among the points
    targets: np.ndarray  # (l,) positions in `classes`
    groups: np.ndarray  # (l,) equal for images of one slide, patient or scene
    searched: Sequence[int] = ()  # the points that a search for a class found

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
    def is_fair(self) -> np.ndarray:
        """A search finds the easy images, and only those that it got right. They teach, but are
        never scored."""
        return ~np.isin(self.rows, self.searched)

    @property
    def can_be_held_out(self) -> bool:
        """Whether most classes have labels in two groups, which one label per class has not."""
        count = len(self.classes)
        return count > 1 and 2 * len(np.unique(self.targets[self.folds() >= 0])) > count

    @property
    def can_judge(self) -> bool:
        """Whether these labels are enough to score an encoder that was not trained on them."""
        of_most_classes = 2 * len(np.unique(self.targets)) > len(self.classes)
        return of_most_classes and bool(self.is_fair.sum() >= FEWEST_TO_JUDGE)

    def only(self, chosen: np.ndarray) -> Self:
        return replace(
            self, rows=self.rows[chosen], targets=self.targets[chosen], groups=self.groups[chosen]
        )

    def with_finders(self, space: Space) -> Self:
        groups = with_finders(space, self.rows, self.groups, self.targets, self.is_fair)
        return replace(self, groups=groups)

    def in_units(self, space: Space) -> tuple[Self, list[str]]:
        """With near-copies in one group. Also the classes that are nothing but near-copies."""
        splitter = Splitter(space, self.rows, self.with_finders(space).groups)
        units, all_alike = splitter.units_within(self.targets)
        return replace(self, groups=units), [self.classes[at] for at in all_alike]

    def folds(self) -> np.ndarray:
        """Each label's fold, or −1 if its class has no label in another fold to be learnt from."""
        folds = deal(self.groups, self.targets)
        alike = folds * len(self.classes) + self.targets
        alone = np.bincount(alike)[alike] == np.bincount(self.targets)[self.targets]
        return np.where(alone, -1, folds)
