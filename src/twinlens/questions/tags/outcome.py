"""What the tagger found, and how it does beside the baseline."""

from dataclasses import dataclass

import numpy as np

from twinlens.core.settings.refit import Kept
from twinlens.model.choosing import Choice, Comparison
from twinlens.questions.shared.audits.auditing import AuditResult
from twinlens.questions.shared.audits.evidence import Evidence, Source
from twinlens.questions.tags.head import Tagger
from twinlens.questions.tags.learning import Tagged
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet


@dataclass(frozen=True)
class TagOutcome:
    run: FitRun
    points: PointSet
    known: Tagged
    choice: Choice
    head: Tagger
    probabilities: np.ndarray  # (points, tags)
    audit: AuditResult
    evidence: dict[Source, Evidence]
    tested_tuning: tuple[Comparison | None, int] = None, 0  # and on how many images

    @property
    def kept(self) -> Kept:
        return self.choice.kept

    @property
    def best(self) -> Evidence | None:
        order: tuple[Source, ...] = "audit", "test", "labels"
        return next((self.evidence[each] for each in order if each in self.evidence), None)
