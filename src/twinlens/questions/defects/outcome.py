"""What was learnt of defects, and how it did on the test images."""

from dataclasses import dataclass

import numpy as np

from twinlens.model.patches.gallery import Gallery
from twinlens.questions.defects.head import DefectFinder
from twinlens.questions.defects.learning import Normal
from twinlens.questions.defects.threshold import Threshold
from twinlens.questions.shared.audits.auditing import AuditResult
from twinlens.questions.shared.patches.outcome import Examined, Learnt, PatchOutcome, Quality


@dataclass(frozen=True)
class DefectLesson(Learnt):
    head: DefectFinder
    normal: Normal
    threshold: Threshold
    audit: AuditResult | None = None  # until it is `decided`

    @property
    def audited(self) -> AuditResult:
        assert self.audit is not None
        return self.audit


@dataclass(frozen=True)
class DefectTest(Examined):
    good: np.ndarray  # scores
    defective: np.ndarray
    baseline: Quality | None
    missed: Gallery
    false_alarms: Gallery


DefectOutcome = PatchOutcome[DefectLesson, DefectTest]
