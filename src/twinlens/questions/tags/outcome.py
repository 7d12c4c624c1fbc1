"""What the tagger found, and how it does beside the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from twinlens.core.settings.refit import Kept
from twinlens.model.decisions.audit import Judged
from twinlens.model.decisions.confidence import wilson
from twinlens.questions.shared.audits.evidence import Evidence, Source
from twinlens.questions.shared.audits.hearing import Hearing
from twinlens.questions.shared.audits.summary import scores_of
from twinlens.questions.shared.tuned import Compared
from twinlens.questions.tags.choosing import Choice
from twinlens.questions.tags.head import Tagger
from twinlens.questions.tags.learning import Tagged, beats_guessing
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet


@dataclass(frozen=True)
class Trial:
    evidence: Evidence
    baseline: np.ndarray  # (n, tags) scores, which apply from 0

    def scores(self) -> dict[str, Any]:
        """For the summary. An image counts as right if all its tags are."""
        judged, tags = self.evidence.judged, self.evidence.classes
        plain = Judged(judged.truth, self.baseline > 0, judged.confidence, self.baseline)
        scores = scores_of(judged, tags, plain.right)
        for measure, marks in (("recall", judged.truth), ("precision", judged.said)):
            pairs = zip(scores[measure].items(), marks.sum(axis=0).tolist(), strict=True)
            scores[f"{measure}_interval"] = {
                tag: list(wilson(share, count)) if count else None for (tag, share), count in pairs
            }
        means = {f"baseline_{key}": v for key, v in _by_tag(plain, tags).items() if "mean" in key}
        return scores | _by_tag(judged, tags) | means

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
    tested_tuning: Compared = None, 0

    @property
    def kept(self) -> Kept:
        return self.choice.kept

    @property
    def best(self) -> Trial | None:
        order: tuple[Source, ...] = "audit", "test", "labels"
        return next((self.trials[each] for each in order if each in self.trials), None)


def _by_tag(judged: Judged, tags: Sequence[str]) -> dict[str, Any]:
    from sklearn.metrics import average_precision_score

    f1: dict[str, float | None] = dict.fromkeys(tags)
    precision = f1.copy()
    for tag, truth, said, leads in zip(
        tags, judged.truth.T, judged.said.T, judged.leads.T, strict=True
    ):
        if truth.any():
            f1[tag] = float(2 * (truth & said).sum() / (truth.sum() + said.sum()))
            precision[tag] = float(average_precision_score(truth, leads))
    found: dict[str, Any] = {"f1": f1, "average_precision": precision}
    for name, values in list(found.items()):
        measured = [each for each in values.values() if each is not None]
        found[f"mean_{name}"] = float(np.mean(measured)) if measured else None
    return found
