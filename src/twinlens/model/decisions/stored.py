"""What a model keeps of its run's decisions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from twinlens.model.decisions.counting import Correction
from twinlens.model.decisions.rule import Rule


@dataclass(frozen=True)
class Decisions:
    rule: Rule = field(default_factory=Rule)
    correction: Correction | None = None
    promises: tuple[str, ...] = ()  # in words, also those that could not be made

    @property
    def are_plain(self) -> bool:
        return not self.promises and self.correction is None

    def to_json(self, classes: Sequence[str]) -> dict[str, Any] | None:
        if self.are_plain:
            return None
        return {
            "bars": [[classes[kind], bar] for kind, bar in self.rule.bars],
            "review_below": self.rule.review_below,
            "confusions": self.correction and self.correction.confusions.tolist(),
            "promises": list(self.promises),
        }

    @classmethod
    def from_json(cls, content: Mapping[str, Any], classes: Sequence[str], exclusive: bool) -> Self:
        bars = tuple((classes.index(name), float(bar)) for name, bar in content["bars"])
        confusions = content["confusions"]
        return cls(
            Rule(exclusive, bars, content["review_below"]),
            Correction(np.array(confusions), exclusive) if confusions else None,
            tuple(content["promises"]),
        )
