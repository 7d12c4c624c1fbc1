"""What the questions whose heads read a whole image's embedding show alike."""

from collections.abc import Sequence

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import Kept
from twinlens.model.classify.comparing import Comparison
from twinlens.model.decisions.audit import Judged
from twinlens.model.head import ClassHead
from twinlens.model.prediction import Prediction, table_cell
from twinlens.model.spaces.by_encoder import ENCODERS_OF
from twinlens.questions.exhibits import Colouring
from twinlens.questions.results import Table
from twinlens.questions.scorecard import Basis, Detail, Gain
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet
from twinlens.training.adapt.resolution import lost_detail_text


def predictions_of(
    run: FitRun,
    points: PointSet,
    kept: Kept,
    head: ClassHead,
    labels: Sequence[str],
    sure: Colouring,
) -> tuple[Table, int]:
    """Also how many images are marked for review, which a labelled one never is.

    `labels` go by the points. The run's test images are no points, and are answered here.
    """
    images, ids, rule = run.manifest.own, np.array(run.manifest.own_ids), head.decisions.rule
    rows = np.searchsorted(ids, points.rows)  # of the table
    said, confidence = np.empty(len(images), object), np.empty(len(images))
    said[rows], confidence[rows] = labels[: len(rows)], sure.confidence[: len(rows)]
    tested = np.setdiff1d(np.arange(len(images)), rows)
    embeddings = np.hstack([run.embeddings(name).read(ids[tested]) for name in ENCODERS_OF[kept]])
    found = Judged.unknown(rule, head.probabilities(embeddings))
    said[tested], confidence[tested] = [*map(head.label_of, found.said)], found.confidence
    labelled = rows[sure.labelled[sure.labelled < len(rows)]]
    review = confidence < (rule.review_below or 0)
    confidence[labelled], review[labelled] = 1, False
    header, numbers = Prediction.columns(), [confidence.tolist()]
    if rule.review_below is not None:
        header, numbers = [*header, "review"], [*numbers, review.tolist()]
    table = (
        [image.name, label, *map(table_cell, own)]
        for image, label, *own in zip(images, said, *numbers, strict=True)
    )
    return (header, table), int(review.sum())


def gains(
    test: tuple[Comparison | None, int], held_out: tuple[Comparison | None, int]
) -> list[Gain]:
    """From comparisons, each with its count of images."""
    compared = {Basis.TEST: test, Basis.HELD_OUT: held_out}
    return [Gain(basis, count, **vars(each)) for basis, (each, count) in compared.items() if each]


def detail_of(run: FitRun) -> Detail:
    typical, plan = run.typical_size(ReadingSettings()), run.plan
    if typical is None or plan.tile:
        return Detail(typical)
    return Detail(typical, lost_detail_text(typical, max(plan.start_size, plan.size)))
