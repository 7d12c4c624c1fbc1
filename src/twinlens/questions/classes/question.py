"""Which class is it? Labelled by --labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import START, TUNED, Kept
from twinlens.core.system import console
from twinlens.core.system.console import listed_briefly
from twinlens.data.tables.labels import read_audit_table, read_labels_aloud
from twinlens.errors import InputError
from twinlens.model.choosing import choose
from twinlens.model.classify.assessment import (
    Classification,
    assess,
    class_answers,
    classify,
    fit_classifier,
    held_out_in,
    probabilities_at,
    validate_each,
    with_findings,
)
from twinlens.model.classify.classifier import Classifier
from twinlens.model.classify.findings import beats_guessing
from twinlens.model.classify.validation import Validation
from twinlens.model.decisions.audit import Judged
from twinlens.model.spaces.by_encoder import UNADAPTED, SpaceName
from twinlens.model.spaces.features import chunks
from twinlens.model.spaces.space import Space
from twinlens.questions.base import Examples, ExampleSource
from twinlens.questions.classes.results import (
    ClassOutcome,
    held_out_evidence,
    results_of,
    scores_of,
    why_no_figure,
    with_assessment,
    without_labels,
)
from twinlens.questions.results import Results
from twinlens.questions.scorecard import ACCURACY, Measure, Remark, Scorecard
from twinlens.questions.shared.guiding import Guesses, Guide
from twinlens.questions.shared.whole_image import Labelled, WholeImageQuestion, cross_fitted_audit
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
    _learnt: Validation | None = None  # of a few answers ago, since validating takes longer

    def guess(self, labels: Sequence[Example[str]]) -> Guesses | None:
        known, learnt = self.points.index(labels), self._learnt
        if len(names := known.classes) < 2:
            return None
        estimate = learnt.estimate if learnt and learnt.estimate.held_out.classes == names else None
        result = classify(self.space, known, learnt.support() if learnt else None, estimate)
        return Guesses(lambda at: names[result.predicted[at]], result.confidence, bool(estimate))

    def learn(self, labels: Sequence[Example[str]]) -> None:
        known, spaces = self.points.index(labels), self.points.spaces
        joined = known.in_units(spaces[START])[0] if known.can_be_held_out else known
        self._learnt = validate_each(spaces, [self.kept], joined).get(self.kept)

    def estimate(self, labels: Sequence[Example[str]], run: FitRun) -> Measure | Remark:
        if not (known := self.points.index(labels)).can_be_held_out:
            self._learnt = None
            return why_no_figure(known)
        found = assess(self.points.spaces, known, run.record.risks, run.record.asked.keep)
        self._learnt = found.validation_of(self.kept)
        card = with_assessment(Scorecard(headline="", kept=self.kept, images=0), found, known, None)
        return card.stated(ACCURACY) or why_no_figure(known)


class Classes(WholeImageQuestion[str, ClassOutcome | Results]):
    answers = CLASS_NAMES

    def read(self, source: ExampleSource[str]) -> Sequence[Example[str | None]]:
        known, given = self.names(source.known), (source.path, source.images, source.settings)
        if source.flag == "--audit":
            items = read_audit_table(*given, known)
        else:
            items = read_labels_aloud(*given, source.flag, blanks=True)
        rows = self.vetted(source, self.answers.examples(items))
        names = sorted({row.answer for row in rows if row.answer})
        if known and source.flag in _OF_NEW and (new := [n for n in names if n not in known]):
            tell, words = _OF_NEW[source.flag]
            tell(words.format(listed_briefly(new)))
        return rows

    def require_enough(self, examples: Sequence[Example[str]], source: str) -> None:
        if len(classes := self.names(examples)) < 2:
            found = f"only the class {classes[0]}" if classes else "no class"
            raise InputError(
                f"The readable images in {source} have {found}, and a classifier needs at least "
                "two classes. Label some images of another class."
            )

    def fit_head(
        self, run: FitRun, points: PointSet, examples: Examples[str], reading: ReadingSettings
    ) -> ClassOutcome | Results:
        spaces, known = points.spaces, points.index(examples.taught) if examples.taught else None
        found = assess(spaces, known, run.record.risks, examples.keep, run.control)
        if known is None or (result := found.classification) is None:
            return without_labels(run, found.decision)
        head, choice, answers = result.classifier, found.choice, class_answers(spaces, known, found)
        taught = Labelled(spaces.features[START], known.rows, known.targets, len(known.classes))
        audited, evidence = cross_fitted_audit(head, examples, points, choice, answers, taught)
        if audited.sample or audited.ruling.recall:
            result, total = _ruled(result, spaces[choice.kept], audited.unlabelled)
            found, audited = replace(found, classification=result), audited.with_mean(total)
        evidence += filter(None, [held_out_evidence(found, points.images)])
        return ClassOutcome(run, points, choice, head, taught, audited, evidence, known, found)

    def score(
        self, fitted: ClassOutcome | Results, test: Sequence[Example[str]], ids: list[int]
    ) -> ClassOutcome:
        """The test changes no choice, but it settles whether the classifier beats guessing."""
        assert isinstance(fitted, ClassOutcome)
        found, known, spaces = fitted.assessment, fitted.known, fitted.points.spaces

        def head_in(name: SpaceName) -> Classifier:
            validation = found.validation_of(name)
            return fit_classifier(spaces[name], known, validation.support() if validation else None)

        alone: list[SpaceName] = [name for name in spaces.names if name != "both"]
        alone += [TUNED] if fitted.choice.tuned else []
        fitted = fitted.with_test(test, ids, self.answers, head_in, alone)
        in_doubt = found.signal in ("absent", "unproven")
        if in_doubt and beats_guessing(scores_of(fitted.evidence[-1])):
            found = with_findings(replace(found, signal="found"), spaces[fitted.choice.kept], known)
        return replace(fitted, assessment=found)

    def guide(self, points: PointSet, kept: Kept) -> ClassGuide:
        return ClassGuide(points, kept)

    def best_untuned(self, run: FitRun, points: PointSet, labels: Sequence[Example[str]]) -> Kept:
        spaces, known = points.spaces, points.index(labels)
        names = [name for name in spaces.names if name != UNADAPTED and run.adapted]
        found = validate_each(spaces, names, known.in_units(spaces[START])[0])
        return choose(spaces, run.record.risks, None, held_out_in(found)).kept

    def results(self, fitted: ClassOutcome | Results) -> Results:
        return fitted if isinstance(fitted, Results) else results_of(fitted)


def _ruled(
    result: Classification, space: Space, unlabelled: np.ndarray
) -> tuple[Classification, np.ndarray]:
    """With the answers that follow the decisions. Also the sum of those images' probabilities."""
    head, predicted, sure = result.classifier, result.predicted.copy(), result.confidence.copy()
    total = np.zeros(len(head.classes))
    for rows in (unlabelled[some] for some in chunks(len(unlabelled))):
        probabilities = probabilities_at(space, head, rows)
        ruled = Judged.unknown(head.decisions.rule, probabilities)
        predicted[rows], sure[rows] = ruled.said.argmax(axis=1), ruled.confidence
        total += probabilities.sum(axis=0)
    return replace(result, predicted=predicted, confidence=sure), total


QUESTION = Classes()
