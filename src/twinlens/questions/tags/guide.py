"""The tagger's guesses while labels come in."""

from collections.abc import Sequence

import numpy as np

from twinlens.data.tables.labels import LabelledImage
from twinlens.data.tables.tags import NO_TAGS
from twinlens.model.classify.cross_fitting import probabilities_at
from twinlens.model.decisions.audit import Judged
from twinlens.model.decisions.confidence import wilson
from twinlens.model.splitting import FEWEST_TO_JUDGE
from twinlens.questions.shared.guiding import Accuracy, Guesses, Guide
from twinlens.questions.tags.learning import FEWEST_FOR_ESTIMATE, Tagged, learn_tags


class TagGuide(Guide):
    def guess(self, labels: Sequence[LabelledImage]) -> Guesses | None:
        if (known := self._known(labels)) is None:
            return None
        head, every = learn_tags(self.space, known)[0], np.arange(len(self.points.images))
        found = Judged.unknown(head.decisions.rule, probabilities_at(self.space, head, every))
        return Guesses(lambda at: head.label_of(found.said[at]) or NO_TAGS, found.confidence)

    def estimate(self, labels: Sequence[LabelledImage]) -> Accuracy | None:
        if (known := self._known(labels)) is None or len(known.rows) < FEWEST_FOR_ESTIMATE:
            return None
        marks = known.marks[known.scoring(self.space)]
        if len(marks) < FEWEST_TO_JUDGE:
            return None
        right = ((learn_tags(self.space, known)[1] >= 0) == marks).all(axis=1)
        low, high = wilson(accuracy := float(right.mean()), len(right))
        return Accuracy(tested=len(right), accuracy=accuracy, low=low, high=high)

    def _known(self, labels: Sequence[LabelledImage]) -> Tagged | None:
        usable = self.points.in_order(labels)
        is_varied = len({item.label for item in usable}) > 1
        return Tagged.of(self.points, usable, self.space) if is_varied else None
