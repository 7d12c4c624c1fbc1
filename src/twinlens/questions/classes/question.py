"""Which class is it? Taught by --labels."""

from collections.abc import Sequence

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import START, Kept
from twinlens.data.tables.labels import LabelledImage
from twinlens.model.classify.assessment import assess, held_out_in, validate_each
from twinlens.model.classify.comparing import choose
from twinlens.model.spaces.by_encoder import UNADAPTED
from twinlens.questions.base import Examples
from twinlens.questions.classes.auditing import audit_classifier
from twinlens.questions.classes.guide import ClassGuide
from twinlens.questions.classes.outcome import Outcome, with_test
from twinlens.questions.classes.reading import ClassesReading
from twinlens.questions.classes.results import ClassesResults
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet


class Classes(ClassesReading, ClassesResults):
    def fit_head(
        self,
        run: FitRun,
        points: PointSet,
        examples: Examples,
        reading: ReadingSettings,
    ) -> Outcome:
        known = points.index(examples.taught) if examples.taught else None
        assessment = assess(points.spaces, known, run.record.risks, examples.keep, run.control)
        picked = {image.key for image in run.labels.suggested}
        suggested = any(item.image.key in picked for item in examples.train)
        audited = None
        if known is not None:
            assessment, audited = audit_classifier(assessment, known, examples, points, run.labels)
        return Outcome(run, points, known, assessment, suggested, audited)

    def score(self, fitted: Outcome, test: Sequence[LabelledImage], ids: list[int]) -> Outcome:
        return with_test(fitted, test, ids)

    def guide(self, points: PointSet, kept: Kept) -> ClassGuide:
        return ClassGuide(points, kept)

    def best_untuned(self, run: FitRun, points: PointSet, labels: Sequence[LabelledImage]) -> Kept:
        spaces, known = points.spaces, points.index(labels)
        names = [name for name in spaces.names if name != UNADAPTED and run.adapted]
        found = validate_each(spaces, names, known.in_units(spaces[START])[0])
        return choose(spaces, run.record.risks, None, held_out_in(found)).kept


QUESTION = Classes()
