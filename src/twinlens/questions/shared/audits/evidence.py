"""The best evidence that a run has of its mistakes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from twinlens.data.datasets.sources import ImageRef
from twinlens.model.decisions.audit import Judged
from twinlens.questions.shared.audits.hearing import Hearing
from twinlens.questions.shared.audits.words import FEWEST_TO_TELL
from twinlens.runs.points import PointSet

_COMMONEST = 10

Source = Literal["audit", "test", "labels"]
IMAGES_OF: dict[Source, str] = {
    "audit": "audited images",
    "test": "test images",
    "labels": "held-out labels",
}


@dataclass(frozen=True)
class Evidence:
    source: Source
    classes: Sequence[str]
    exclusive: bool
    judged: Judged
    images: Sequence[ImageRef]

    def mistakes(self) -> dict[str, Any]:
        """For the summary. A missed tag has no `said`, and a false one no `given`."""
        truth, said = self.judged.truth, self.judged.said
        missed, false = np.nonzero(truth & ~said)[1].tolist(), np.nonzero(said & ~truth)[1].tolist()
        pairs: Counter[tuple[int | None, int | None]] = Counter(
            zip(missed, false, strict=True)
            if self.exclusive
            else [*((kind, None) for kind in missed), *((None, kind) for kind in false)]
        )
        commonest = [
            {
                "given": None if given is None else self.classes[given],
                "said": None if taken is None else self.classes[taken],
                "count": count,
                "of": int((~truth[:, taken] if given is None else truth[:, given]).sum()),
            }
            for (given, taken), count in pairs.most_common(_COMMONEST)
        ]
        wrong = int((~self.judged.right).sum())
        return {"on": self.source, "images": len(truth), "wrong": wrong, "commonest": commonest}


def audit_evidence(hearing: Hearing, points: PointSet) -> Evidence | None:
    if hearing.sample is None or (judged := hearing.judged) is None:
        return None
    if len(judged.right) < FEWEST_TO_TELL:
        return None
    images = [points.images[row] for row in hearing.sample.rows[hearing.sample.answered]]
    return Evidence("audit", hearing.classes, hearing.ruling.rule.exclusive, judged, images)
