"""What the questions whose heads read a whole image's embedding show alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import Kept
from twinlens.model.choosing import Comparison
from twinlens.model.decisions.audit import Judged
from twinlens.model.head import ClassHead
from twinlens.model.prediction import Prediction, table_cell
from twinlens.model.spaces.by_encoder import ENCODERS_OF
from twinlens.model.spaces.features import sample_positions, side_by_side
from twinlens.questions.exhibits import (
    ClassGalleries,
    ClassGallery,
    Colouring,
    Exhibit,
    TradeOffs,
    most_typical,
)
from twinlens.questions.results import Results, Table
from twinlens.questions.scorecard import Basis, ClassCount, Detail, Gain, Scorecard, Step
from twinlens.questions.shared.audits.auditing import AuditResult
from twinlens.questions.shared.audits.evidence import Evidence
from twinlens.questions.shared.audits.scoring import audit_steps, decisions_of, with_audit
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet
from twinlens.training.adapt.budget import lost_detail_text

_MOST_GALLERIES = 500
_EXAMPLES, _EXAMPLES_IN_ALL = 6, 500  # of each sort
_CANDIDATES = 2000  # of a class, for its most typical images
_WEAK = 0.7  # an accuracy, under which more labels come before an audit


@dataclass(frozen=True)
class Answered:
    """A head with its answer for every point. A labelled image keeps its label."""

    run: FitRun
    points: PointSet
    head: ClassHead
    labels: Sequence[str]
    members: Sequence[np.ndarray]  # the positions that have each class
    colouring: Colouring
    probabilities: np.ndarray | None = None  # (points, tags), where an image has several

    def results(self, card: Scorecard, audit: AuditResult, evidence: Evidence | None) -> Results:
        """The scorecard gains its classes, mistakes, audit, promises and steps."""
        head, rule = self.head, audit.ruling.rule
        head.decisions = decisions_of(audit)
        table, review = _predictions(self, card.kept)
        count, labelled = len(self.points.rows), self.colouring.labelled
        classes = {
            name: ClassCount(int(np.isin(own, labelled).sum()), int((own < count).sum()))
            for name, own in zip(head.classes, self.members, strict=True)
        }
        card = replace(card, classes=classes, mistakes=evidence.mistakes() if evidence else None)
        card = with_audit(card, audit, review)
        shown = ClassGalleries("Classes" if head.exclusive else "Tags", _galleries(self, card.kept))
        exhibits: list[Exhibit] = [TradeOffs(evidence, rule.review_below), shown]
        return Results(replace(card, steps=_steps(card)), head, table, exhibits, self.colouring)


def _steps(card: Scorecard) -> list[Step]:
    enlarge = [Step.ENLARGE] * bool(card.detail.loss)
    if card.signal == "absent":
        return [Step.CHECK_LABELS, *enlarge]
    improve, audit = [Step.LABEL, Step.ADD_LABELS, *enlarge], audit_steps(card)
    is_weak = all((each.value or 0) < _WEAK for each in card.figures) and not card.promises
    check = [Step.CHECK_LABELS] * (card.signal == "unproven")
    return [*check, *(improve + audit if is_weak else audit + improve), Step.PREDICT]


def _predictions(answered: Answered, kept: Kept) -> tuple[Table, int]:
    """Also how many images are marked for review, which a labelled one never is.

    The run's test images are no points, and are answered here.
    """
    run, head, sure = answered.run, answered.head, answered.colouring
    images, rule, points = run.manifest.own, head.decisions.rule, answered.points
    tested = [each.image.key for each in points.tested]
    ids = [run.manifest.own_id[key] for key in tested]
    embeddings = np.hstack([run.embeddings(name).read(ids) for name in ENCODERS_OF[kept]])
    found = Judged.unknown(rule, head.probabilities(embeddings))
    labels = [*answered.labels, *map(head.label_of, found.said)]
    confidence = np.r_[sure.confidence, found.confidence].astype(float)
    review = confidence < (rule.review_below or 0)
    confidence[sure.labelled], review[sure.labelled] = 1, False
    place = points.position_of | {key: at for at, key in enumerate(tested, len(points.images))}
    rows = [place[image.key] for image in images]  # copies share one
    header, numbers = Prediction.columns(), [confidence[rows].tolist()]
    if rule.review_below is not None:
        header, numbers = [*header, "review"], [*numbers, review[rows].tolist()]
    table = (
        [image.name, labels[row], *map(table_cell, own)]
        for image, row, *own in zip(images, rows, *numbers, strict=True)
    )
    return (header, table), int(review[rows].sum())


def _galleries(answered: Answered, kept: Kept) -> list[ClassGallery]:
    """In the order of the classes. Of very many, the largest.

    Only the run's own images have thumbnails, so a class shows others only if it has none.
    """
    head, sure, count = answered.head, answered.colouring, len(answered.points.rows)
    space, sizes = answered.points.spaces[kept], np.array([*map(len, answered.members)])
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_GALLERIES]).tolist()
    each, by_tag = min(_EXAMPLES, _EXAMPLES_IN_ALL // len(shown)), answered.probabilities
    galleries = []
    for kind in shown:
        own = answered.members[kind]
        own = own[own < count] if (own < count).any() else own
        guessed = np.setdiff1d(own, sure.labelled)
        confidence = sure.confidence if by_tag is None else by_tag[:, kind]
        doubtful = guessed[np.argsort(confidence[guessed])[: min(each, len(own) // 2)]]
        candidates = np.setdiff1d(own[sample_positions(len(own), _CANDIDATES)], doubtful)
        others = head.probabilities(side_by_side(space.parts, doubtful))
        others[:, kind] = -1
        doubts = [
            (int(at), float(confidence[at]), head.classes[second] if head.exclusive else None)
            for at, second in zip(doubtful, others.argmax(axis=1), strict=True)
        ]
        typical = most_typical(space.points, candidates)[:each].tolist()
        galleries.append(ClassGallery(kind, head.classes[kind], typical, doubts))
    return galleries


def gain(basis: Basis, images: int, compared: Comparison | None) -> Gain | None:
    return Gain(basis, images, **vars(compared)) if compared else None


def detail_of(run: FitRun) -> Detail:
    typical, plan = run.typical_size(ReadingSettings()), run.plan
    if typical is None or plan.tile:
        return Detail(typical)
    return Detail(typical, lost_detail_text(typical, max(plan.start_size, plan.size)))
