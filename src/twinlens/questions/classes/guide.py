"""The classifier's guesses while labels come in."""

from collections.abc import Sequence

from twinlens.data.tables.labels import LabelledImage
from twinlens.model.classify.assessment import classify, validate_each
from twinlens.model.classify.validation import Lessons
from twinlens.questions.shared.guiding import Accuracy, Guesses, Guide


class ClassGuide(Guide):
    _lessons: Lessons | None = None  # of a few answers ago, since validating takes longer

    def guess(self, labels: Sequence[LabelledImage]) -> Guesses | None:
        known = self.points.index(labels)
        if len(known.classes) < 2:
            return None
        result = classify(self.space, known, self._lessons)
        return Guesses(lambda at: known.classes[result.predicted[at]], result.confidence)

    def estimate(self, labels: Sequence[LabelledImage]) -> Accuracy | None:
        known = self.points.index(labels)
        joined = known.in_units(self.space)[0] if known.can_be_held_out else known
        found = validate_each(self.points.spaces, [self.kept], joined).get(self.kept)
        self._lessons = found.lessons if found else None
        if found is None:
            return None
        scores, (low, high) = found.estimate.scores, found.estimate.interval()
        return Accuracy(tested=scores.count, accuracy=scores.accuracy, low=low, high=high)
