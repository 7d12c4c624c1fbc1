"""The threshold and the review that an audit places. It does not teach what is normal."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from twinlens.decisions.audit import Audit, Judged
from twinlens.decisions.promises import Promise, decide, recall_bar
from twinlens.decisions.rule import Rule
from twinlens.decisions.stored import Decisions
from twinlens.patches.reading import PatchReader, Read
from twinlens.questions.audited.hearing import Hearing, asked_recalls
from twinlens.questions.audited.sample import Sample, unlabelled_rows
from twinlens.questions.base import Examples
from twinlens.questions.defects.head import ANOMALOUS, DefectFinder, image_scores
from twinlens.questions.defects.learning import scores_by
from twinlens.questions.defects.outcome import DefectLesson
from twinlens.questions.defects.threshold import place_threshold
from twinlens.runs.label_store import LabelStore
from twinlens.runs.points import PointSet
from twinlens.spaces.features import sample_positions

_COMPARED_WITH = 300  # unlabelled images, for an audit that twinlens did not draw
_SLACK = 1e-4  # of a log score


def audit_finder(
    lesson: DefectLesson,
    reader: PatchReader,
    examples: Examples,
    points: PointSet,
    store: LabelStore,
) -> DefectLesson:
    head, normal, classes = lesson.head, lesson.normal, lesson.head.classes
    recall, max_error = asked_recalls(examples, classes), examples.flags["max_error"]
    sample, doubt = Sample.of(examples, points, store, classes, True), None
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
    if sample is None or doubt:
        hearing = Hearing(classes, decide(None, Rule(), recall, max_error), sample, doubt)
    else:
        value, promises = _moved(lesson.threshold.value, scores, sample.truth, recall, classes)
        if value != lesson.threshold.value:
            moved = place_threshold(normal.good_scores, normal.defective_scores, value)
            head = DefectFinder(classes, head.state_dict() | {"threshold": torch.tensor(value)})
            lesson = replace(lesson, head=head, threshold=moved)
        audit = Audit.untaught(sample.truth, sample.answered, _sides(head, scores))
        ruling = replace(decide(audit, Rule(), {}, max_error), recall=promises, plain=plain)
        hearing = Hearing(classes, ruling, sample, None, audit)
    head.decisions = Decisions(hearing.ruling.rule)
    return replace(lesson, hearing=hearing)


def _sides(head: DefectFinder, scores: np.ndarray) -> np.ndarray:
    return head.sides(torch.from_numpy(scores)).numpy()


def _moved(
    threshold: float,
    scores: np.ndarray,
    truth: np.ndarray,
    recall: Mapping[int, float],
    classes: tuple[str, ...],
) -> tuple[float, dict[int, Promise]]:
    """No further than the promises need."""
    limits, promises = [-math.inf, math.inf], {}  # of the log threshold
    for kind, wanted in recall.items():
        sign = 1 if classes[kind] == ANOMALOUS else -1
        promises[kind], bar = recall_bar(sign * np.log(scores[truth[:, kind]]), wanted, len(scores))
        if bar is not None:
            own = [limits[0], bar - _SLACK] if sign > 0 else [_SLACK - bar, limits[1]]
            if own[0] > own[1]:
                promises[kind] = Promise(wanted, "conflict")
            else:
                limits = own
    return float(np.clip(threshold, *np.exp(limits))), promises
