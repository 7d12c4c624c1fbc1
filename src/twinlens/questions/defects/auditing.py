"""The threshold and the review that an audit places. It does not teach what is normal."""

from dataclasses import replace

import numpy as np
import torch

from twinlens.model.decisions.audit import Audit
from twinlens.model.decisions.stored import Decisions
from twinlens.model.patches.reading import PatchReader, Read
from twinlens.model.spaces.features import sample_positions
from twinlens.questions.base import Examples
from twinlens.questions.defects.head import DefectFinder, image_scores
from twinlens.questions.defects.learning import Normal, scores_by
from twinlens.questions.defects.outcome import DefectLesson
from twinlens.questions.defects.threshold import place_threshold
from twinlens.questions.shared.audits.auditing import Audited, audit
from twinlens.runs.label_store import LabelStore
from twinlens.runs.points import PointSet

_COMPARED_WITH = 300  # unlabelled images, for an audit that twinlens did not draw


def audit_finder(
    lesson: DefectLesson,
    reader: PatchReader,
    examples: Examples,
    points: PointSet,
    store: LabelStore,
) -> DefectLesson:
    head, normal = lesson.head, lesson.normal

    def answer(sample: Audited) -> tuple[Audit, np.ndarray]:
        rows = sample.others
        compared = rows[sample_positions(len(rows), 0 if sample.is_drawn else _COMPARED_WITH)]
        reads = reader.fields([points.images[row] for row in compared], head)
        others = [float(image_scores(each.field)) for each in reads if isinstance(each, Read)]
        own = _sides(head, _untaught_scores(normal, reader, points, sample))
        return Audit.untaught(sample.truth, sample.answered, own), _sides(head, np.array(others))

    audited = audit(head, examples, points, store, answer)
    head.decisions, threshold = Decisions(audited.ruling.rule), lesson.threshold
    if head.is_moved:
        threshold = place_threshold(normal.good_scores, normal.defective_scores, head.alarm_above)
    return replace(lesson, threshold=threshold, audit=audited)


def _untaught_scores(
    normal: Normal, reader: PatchReader, points: PointSet, sample: Audited
) -> np.ndarray:
    """An image that is a good example, or related to one, is scored without that one's fold."""
    good, scores = np.array(points.positions(normal.good_images)), np.zeros(len(sample.rows))
    folds = range(len(normal.without))
    related = [sample.splitter.related_to(good[normal.folds == fold]) for fold in folds]
    members = [np.isin(sample.rows, each) for each in related]
    members.append(~np.any(members, axis=0))
    for own, clusters in zip(members, [*normal.without, normal.clusters], strict=True):
        images = [points.images[row] for row in sample.rows[own]]
        scores[own] = np.maximum(scores[own], scores_by(reader, images, clusters))
    return scores


def _sides(head: DefectFinder, scores: np.ndarray) -> np.ndarray:
    return head.sides(torch.from_numpy(scores).float()).numpy()
