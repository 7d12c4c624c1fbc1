"""What was learnt of defects, and how it did on the test images."""

from dataclasses import dataclass

import numpy as np

from twinlens.model.patches.gallery import Gallery
from twinlens.questions.defects.head import DefectFinder
from twinlens.questions.defects.learning import Normal
from twinlens.questions.defects.threshold import Threshold
from twinlens.questions.shared.audits.hearing import Hearing
from twinlens.questions.shared.patches.outcome import Examined, Learnt, Outcome, Quality


@dataclass(frozen=True)
class DefectLesson(Learnt):
    head: DefectFinder
    normal: Normal
    threshold: Threshold
    hearing: Hearing | None = None  # for the encoder that is kept

    @property
    def heard(self) -> Hearing:
        assert self.hearing is not None
        return self.hearing


@dataclass(frozen=True)
class DefectTest(Examined):
    good: np.ndarray  # scores
    defective: np.ndarray
    baseline: Quality | None
    missed: Gallery
    false_alarms: Gallery


DefectOutcome = Outcome[DefectLesson, DefectTest]
