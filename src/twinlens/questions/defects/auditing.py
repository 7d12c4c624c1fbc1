"""The threshold and the review that an audit places. It does not teach what is normal."""

from dataclasses import replace

import numpy as np
import torch

from twinlens.model.decisions.audit import Audit, Judged
from twinlens.model.decisions.promises import decide
from twinlens.model.decisions.rule import Rule
from twinlens.model.decisions.stored import Decisions
from twinlens.model.patches.reading import PatchReader, Read
from twinlens.model.spaces.features import sample_positions
from twinlens.questions.base import Examples
from twinlens.questions.defects.head import DefectFinder, image_scores
from twinlens.questions.defects.learning import scores_by
from twinlens.questions.defects.outcome import DefectLesson
from twinlens.questions.defects.threshold import place_threshold
from twinlens.questions.shared.audits.hearing import Hearing, asked_recalls
from twinlens.questions.shared.audits.sample import Sample, unlabelled_rows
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
    head, normal, classes = lesson.head, lesson.normal, lesson.head.classes
    sample, audit, doubt = Sample.of(examples, points, store, classes, True), None, None
    if sample:
        images = [points.images[row] for row in sample.rows]
        held_out = dict(zip((i.key for i in normal.good_images), normal.good_scores, strict=True))
        own = zip(images, scores_by(reader, images, normal.clusters), strict=True)
        scores = np.array([held_out.get(image.key, score) for image, score in own], np.float32)
        plain = Judged.of(Rule(), _sides(head, scores), sample.truth)
        rows = unlabelled_rows(points, [*examples.train, *(examples.audit or ())])
        compared = rows[sample_positions(len(rows), 0 if sample.is_drawn else _COMPARED_WITH)]
        reads = reader.fields([points.images[row] for row in compared], head)
        others = [float(image_scores(each.field)) for each in reads if isinstance(each, Read)]
        # Some of the others taught what is normal, so their confidence may differ rightly.
        others_judged = Judged.unknown(Rule(), _sides(head, np.array(others, np.float32)))
        doubt = sample.doubt(plain, others_judged, classes, by_confidence=False)
        audit = (
            None if doubt else Audit.untaught(sample.truth, sample.answered, _sides(head, scores))
        )
    ruling = decide(audit, Rule(), asked_recalls(examples, classes), examples.flags["max_error"])
    head.decisions, threshold = Decisions(ruling.rule), lesson.threshold
    if head.is_moved:
        threshold = place_threshold(normal.good_scores, normal.defective_scores, head.alarm_above)
    hearing = Hearing(classes, ruling, sample, doubt, audit)
    return replace(lesson, threshold=threshold, hearing=hearing)


def _sides(head: DefectFinder, scores: np.ndarray) -> np.ndarray:
    return head.sides(torch.from_numpy(scores)).numpy()
