"""What a run of classes shows."""

import numpy as np

from twinlens.model.spaces.features import sample_positions, side_by_side
from twinlens.questions.classes.outcome import Outcome
from twinlens.questions.classes.scoring import scorecard_of, unlabelled_scorecard
from twinlens.questions.exhibits import (
    Caption,
    ClassGalleries,
    ClassGallery,
    Colouring,
    Confusion,
    Doubt,
    Exhibit,
    TradeOffs,
    WorthALook,
    most_typical,
)
from twinlens.questions.results import Results
from twinlens.questions.shared.audits.scoring import decisions_of
from twinlens.questions.shared.results import predictions_of
from twinlens.questions.shared.whole_image import WholeImageQuestion

_MOST_GALLERIES = 500
_EXAMPLES, _EXAMPLES_IN_ALL = 6, 500  # of each sort
_CANDIDATES = 2000  # of a class, for its most typical images
_CAPTION = Caption(
    "Classes",
    "Classes",
    "The most typical images show what each class has come to mean. The most doubtful ones are "
    "where mistakes are likeliest, and where a new label teaches most; the figure on each is the "
    "classifier's confidence.",
)


class ClassesResults(WholeImageQuestion[Outcome]):
    def results(self, fitted: Outcome) -> Results:
        found, known, test = fitted.assessment, fitted.known, fitted.test
        if found.classification is None or known is None or fitted.audit is None:
            return Results(unlabelled_scorecard(fitted))
        result, head = found.classification, found.classification.classifier
        head.decisions = decisions_of(fitted.audit)
        colouring = Colouring(known.classes, result.predicted, result.confidence, known.rows)
        labels = [known.classes[kind] for kind in result.predicted]
        kept = found.decision.kept
        table, review = predictions_of(fitted.run, fitted.points, kept, head, labels, colouring)
        exhibits: list[Exhibit] = [TradeOffs(fitted.evidence, fitted.rule.review_below)]
        if found.signal != "absent":
            exhibits.append(WorthALook(found.doubtful, found.unreached, found.confused))
        exhibits.append(
            ClassGalleries(_CAPTION, ("Most typical", "Most doubtful"), _galleries(fitted))
        )
        if test:
            exhibits.append(Confusion(test.classes, test.scores.confusion))
        return Results(scorecard_of(fitted, review), head, table, exhibits, colouring)


def _galleries(outcome: Outcome) -> list[ClassGallery]:
    """In the order of the classes. Of very many, the largest.

    Only the run's own images have thumbnails, so a class shows others only if it has none.
    """
    known, result = outcome.known, outcome.assessment.classification
    assert known is not None and result is not None
    space = outcome.points.spaces[outcome.assessment.decision.kept]
    run_images = len(outcome.points.rows)
    sizes = np.bincount(result.predicted, minlength=len(known.classes))
    members = np.split(np.argsort(result.predicted, kind="stable"), np.cumsum(sizes)[:-1])
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_GALLERIES]).tolist()
    each = min(_EXAMPLES, _EXAMPLES_IN_ALL // len(shown))
    is_guess = np.ones(len(result.predicted), bool)
    is_guess[known.rows] = False
    galleries = []
    for kind in shown:
        own = members[kind]
        own = own[own < run_images] if (own < run_images).any() else own
        guessed = own[is_guess[own]]
        doubtful = guessed[np.argsort(result.confidence[guessed])[: min(each, len(own) // 2)]]
        candidates = np.setdiff1d(own[sample_positions(len(own), _CANDIDATES)], doubtful)
        others = result.classifier.probabilities(side_by_side(space.parts, doubtful))
        others[:, kind] = -1
        doubts = [
            Doubt(int(at), float(result.confidence[at]), known.classes[second])
            for at, second in zip(doubtful, others.argmax(axis=1), strict=True)
        ]
        typical = most_typical(space.points, candidates)[:each].tolist()
        galleries.append(ClassGallery(kind, known.classes[kind], typical, doubts))
    return galleries
