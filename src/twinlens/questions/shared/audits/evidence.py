"""The best evidence that a run has of its mistakes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from twinlens.data.datasets.sources import ImageRef
from twinlens.model.decisions.audit import Judged
from twinlens.questions.scorecard import FEWEST_TO_TELL, Basis, Mistake, Mistakes
from twinlens.questions.shared.audits.auditing import AuditResult
from twinlens.runs.points import PointSet

_COMMONEST = 10

Source = Literal["audit", "test", "labels"]


@dataclass(frozen=True)
class Evidence:
    source: Source
    classes: Sequence[str]
    exclusive: bool
    judged: Judged
    images: Sequence[ImageRef]
    baseline: np.ndarray | None = None  # (n, tags): its scores, which apply from 0

    @property
    def basis(self) -> Basis:
        return Basis(self.source)

    def mistakes(self) -> Mistakes:
        truth, said = self.judged.truth, self.judged.said
        missed, false = np.nonzero(truth & ~said)[1].tolist(), np.nonzero(said & ~truth)[1].tolist()
        pairs: Counter[tuple[int | None, int | None]] = Counter(
            zip(missed, false, strict=True)
            if self.exclusive
            else [*((kind, None) for kind in missed), *((None, kind) for kind in false)]
        )
        commonest = [
            Mistake(
                None if given is None else self.classes[given],
                None if taken is None else self.classes[taken],
                count,
                int((~truth[:, taken] if given is None else truth[:, given]).sum()),
            )
            for (given, taken), count in pairs.most_common(_COMMONEST)
        ]
        return Mistakes(self.basis, len(truth), int((~self.judged.right).sum()), commonest)


def audit_evidence(audited: AuditResult, points: PointSet) -> Evidence | None:
    if audited.sample is None or (judged := audited.judged) is None:
        return None
    if len(judged.right) < FEWEST_TO_TELL:
        return None
    images = [points.images[row] for row in audited.sample.rows[audited.sample.answered]]
    return Evidence("audit", audited.classes, audited.ruling.rule.exclusive, judged, images)
