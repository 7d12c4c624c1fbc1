"""Which class is it? Taught by --labels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import START, Kept
from twinlens.core.system import console
from twinlens.core.system.console import listed_briefly
from twinlens.data.tables.class_names import as_added, as_tested, lookalikes
from twinlens.data.tables.labels import read_audit_table, read_labels_aloud
from twinlens.data.tables.tags import TAG_SEPARATOR
from twinlens.errors import InputError
from twinlens.model.choosing import choose
from twinlens.model.classify.assessment import (
    Assessment,
    assess,
    class_answers,
    classify,
    held_out_in,
    probabilities_at,
    validate_each,
)
from twinlens.model.classify.candidates import held_out_baseline, single_threaded_blas
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.decisions.audit import Judged
from twinlens.model.spaces.by_encoder import UNADAPTED
from twinlens.model.spaces.features import chunks
from twinlens.questions.base import Examples, ExampleSource
from twinlens.questions.classes.outcome import ClassOutcome, with_test
from twinlens.questions.classes.results import results_of
from twinlens.questions.results import Results
from twinlens.questions.scorecard import ACCURACY, Basis, Measure
from twinlens.questions.shared.audits.auditing import AuditResult, audit, cross_fitted
from twinlens.questions.shared.guiding import Guesses, Guide
from twinlens.questions.shared.whole_image import WholeImageQuestion
from twinlens.runs.examples import CLASS_NAMES, Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet

_OF_NEW = {
    "--add": (console.say, "New to the run: {}."),
    "--test": (console.warn, "No label has the test classes {}; their images count as wrong."),
    "--audit": (
        console.warn,
        "No label has the audit's {}, which now counts as a class. If it is misspelt, correct it "
        "and give the table again.",
    ),
}


class ClassGuide(Guide):
    _support: np.ndarray | None = None  # of a few answers ago, since validating takes longer

    def guess(self, labels: Sequence[Example[str]]) -> Guesses | None:
        known = self.points.index(labels)
        if len(known.classes) < 2:
            return None
        result = classify(self.space, known, self._support)
        return Guesses(lambda at: known.classes[result.predicted[at]], result.confidence)

    def estimate(self, labels: Sequence[Example[str]]) -> Measure | None:
        known = self.points.index(labels)
        joined = known.in_units(self.space)[0] if known.can_be_held_out else known
        found = validate_each(self.points.spaces, [self.kept], joined).get(self.kept)
        self._support = found.support() if found else None
        if found is None:
            return None
        scores, interval = found.estimate.scores, found.estimate.interval()
        return Measure(ACCURACY, Basis.HELD_OUT, scores.count, scores.accuracy, interval)


class Classes(WholeImageQuestion[str, ClassOutcome]):
    answers = CLASS_NAMES

    def read(self, source: ExampleSource[str]) -> Sequence[Example[str | None]]:
        known, given = self.names(source.known), (source.path, source.images, source.settings)
        if source.flag == "--audit":
            rows = read_audit_table(*given, known)
        else:
            rows = read_labels_aloud(*given, source.flag, blanks=True)
        if source.flag in ("--add", "--test"):
            rows = (as_added if source.flag == "--add" else as_tested)(rows, known, source.flag)
        names = sorted({row.label for row in rows} - {""})
        if source.replaces == "tags" and (several := [n for n in names if TAG_SEPARATOR in n]):
            raise InputError(
                f"The run finds tags, and {source.flag} {source.path} holds several in one label, "
                f"such as {several[0]}. Add --tags."
            )
        for warning in lookalikes(names) if source.flag == "--audit" else ():
            console.warn(warning)
        if known and source.flag in _OF_NEW and (new := [n for n in names if n not in known]):
            tell, words = _OF_NEW[source.flag]
            tell(words.format(listed_briefly(new)))
        return self.answers.examples(rows)

    def require_enough(self, examples: Sequence[Example[str]], source: str) -> None:
        if len(classes := self.names(examples)) < 2:
            found = f"only the class {classes[0]}" if classes else "no class"
            raise InputError(
                f"The readable images in {source} have {found}, and a classifier needs at least "
                "two classes. Label some images of another class."
            )

    def fit_head(
        self,
        run: FitRun,
        points: PointSet,
        examples: Examples[str],
        reading: ReadingSettings,
    ) -> ClassOutcome:
        known = points.index(examples.taught) if examples.taught else None
        assessment = assess(points.spaces, known, run.record.risks, examples.keep, run.control)
        suggested = any(each.image.key in examples.suggested for each in examples.train)
        audited = None
        if known is not None:
            assessment, audited = _audited(assessment, known, examples, points)
        return ClassOutcome(run, points, known, assessment, suggested, audited)

    def score(
        self, fitted: ClassOutcome, test: Sequence[Example[str]], ids: list[int]
    ) -> ClassOutcome:
        return with_test(fitted, test, ids)

    def guide(self, points: PointSet, kept: Kept) -> ClassGuide:
        return ClassGuide(points, kept)

    def best_untuned(self, run: FitRun, points: PointSet, labels: Sequence[Example[str]]) -> Kept:
        spaces, known = points.spaces, points.index(labels)
        names = [name for name in spaces.names if name != UNADAPTED and run.adapted]
        found = validate_each(spaces, names, known.in_units(spaces[START])[0])
        return choose(spaces, run.record.risks, None, held_out_in(found)).kept

    def results(self, fitted: ClassOutcome) -> Results:
        return results_of(fitted)


def _audited(
    assessment: Assessment,
    known: LabelIndex,
    examples: Examples[str],
    points: PointSet,
) -> tuple[Assessment, AuditResult]:
    """The assessment's answers then follow the decisions."""
    result, spaces, choice = assessment.classification, points.spaces, assessment.choice
    assert result is not None
    head, answers = result.classifier, class_answers(spaces, known, assessment)
    found = audit(head, examples, points, partial(cross_fitted, points, choice, head, answers))
    if not (found.sample or found.ruling.recall):
        return assessment, found

    predicted, confidence = result.predicted.copy(), result.confidence.copy()
    total = np.zeros(len(known.classes))
    for rows in (found.unlabelled[some] for some in chunks(len(found.unlabelled))):
        probabilities = probabilities_at(spaces[choice.kept], head, rows)
        ruled = Judged.unknown(found.ruling.rule, probabilities)
        predicted[rows], confidence[rows] = ruled.said.argmax(axis=1), ruled.confidence
        total += probabilities.sum(axis=0)
    if (sample := found.sample) and found.answers:
        folds = sample.splitter.folds_of(sample.rows)
        taught = spaces.features[START], known.rows, known.targets, len(known.classes)
        with single_threaded_blas():
            guesses = held_out_baseline(*taught, sample.rows, folds).argmax(axis=1)
        right = sample.truth[np.arange(len(guesses)), guesses]
        found = replace(found, baseline_right=right[sample.answered])
    decided = replace(result, predicted=predicted, confidence=confidence)
    return replace(assessment, classification=decided), found.with_mean(total)


QUESTION = Classes()
