"""What the tagger found, and how it does beside the baseline."""

from dataclasses import dataclass

import numpy as np

from twinlens.core.settings.refit import Kept
from twinlens.model.classify.comparing import Comparison
from twinlens.questions.shared.audits.evidence import Evidence, Source
from twinlens.questions.shared.audits.hearing import Hearing
from twinlens.questions.tags.choosing import Choice
from twinlens.questions.tags.head import Tagger
from twinlens.questions.tags.learning import Tagged, beats_guessing
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet


@dataclass(frozen=True)
class Trial:
    evidence: Evidence
    baseline: np.ndarray  # (n, tags) scores, which apply from 0

    @property
    def beats_guessing(self) -> bool:
        return beats_guessing(self.evidence.judged.truth, self.evidence.judged.leads)


@dataclass(frozen=True)
class TagOutcome:
    run: FitRun
    points: PointSet
    known: Tagged
    choice: Choice
    head: Tagger
    probabilities: np.ndarray  # (points, tags)
    hearing: Hearing
    trials: dict[Source, Trial]
    tested_tuning: tuple[Comparison | None, int] = None, 0  # and on how many images

    @property
    def kept(self) -> Kept:
        return self.choice.kept

    @property
    def best(self) -> Trial | None:
        order: tuple[Source, ...] = "audit", "test", "labels"
        return next((self.trials[each] for each in order if each in self.trials), None)
