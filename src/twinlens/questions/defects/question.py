"""Is something wrong, and where? Taught by --good."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
import torch

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import START
from twinlens.core.settings.values import as_paths
from twinlens.data.datasets.discovery import search
from twinlens.errors import InputError
from twinlens.model.decisions.audit import Audit
from twinlens.model.patches.reading import PatchReader, Read
from twinlens.model.spaces.features import sample_positions
from twinlens.questions.base import Auditable, Examples, ExampleSource
from twinlens.questions.defects.examples import read_audited, read_known
from twinlens.questions.defects.ground_truth import masks_among
from twinlens.questions.defects.head import ANOMALOUS, GOOD, DefectFinder, score_with
from twinlens.questions.defects.learning import Normal, learn_normal, scores_by
from twinlens.questions.defects.results import DefectOutcome, galleries_for, results_of
from twinlens.questions.defects.scoring import (
    Threshold,
    examine,
    place_threshold,
    suspects,
    worths_of,
)
from twinlens.questions.results import Results
from twinlens.questions.shared.auditing import Audited, audit
from twinlens.questions.shared.patches import PatchQuestion, PatchWork
from twinlens.questions.shared.splitting import (
    are_copies,
    splitter_of,
    units_apart,
    unlabelled_rows,
)
from twinlens.runs.examples import CLASS_NAMES, Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet

_FEWEST_GOOD, _QUICK_GOOD = 4, 24
_FOLDS = 4
_COMPARED_WITH = 300  # unlabelled images, for an audit that twinlens did not draw


class Defects(PatchQuestion[str, DefectOutcome], Auditable):
    answers = CLASS_NAMES
    depths = 1 / 2, 5 / 6  # the last blocks say what a thing is, and overlook a scratch on it

    def own_files(self, sources: Sequence[Path], reading: ReadingSettings) -> set[str]:
        folders = (search([path], reading).images for path in sources if path.is_dir())
        return {mask.place for images in folders for mask in masks_among(images, reading)}

    def read(self, source: ExampleSource[str]) -> Sequence[Example[str | None]]:
        images, settings = source.images, source.settings
        if source.flag == "--audit":
            return self.answers.examples(read_audited(source.path, images, settings))
        rows = read_known(source.paths, images, settings, source.flag)
        if settings.defective is not None and source.flag != "--test":
            rows += read_known(as_paths(settings.defective), images, settings, "--defective")
        return self.answers.examples(rows)

    def names(self, examples: Sequence[Example[str]]) -> list[str]:
        return [GOOD, ANOMALOUS]

    def require_enough(self, examples: Sequence[Example[str]], source: str) -> None:
        if (count := sum(each.answer == GOOD for each in examples)) < _FEWEST_GOOD:
            raise InputError(
                f"{source} has {count} readable good images, and placing a threshold takes at "
                f"least {_FEWEST_GOOD}. Give more; 20 or more make it far surer."
            )

    def next_step(self, table: str) -> tuple[str, str]:
        return f"Label them {GOOD} or {ANOMALOUS}", table

    def fit_head(
        self, run: FitRun, points: PointSet, examples: Examples[str], reading: ReadingSettings
    ) -> DefectOutcome:
        """The audit places the threshold and the review. It does not teach what is normal."""
        work = PatchWork.of(
            run, points, examples, reading, self.depths, DefectFinder.auto_precision
        )
        normal = _learn(work, examples.audit, reading)
        # Not `as_new`, or one glint in a good image would let most defects pass.
        scores = normal.good_scores, normal.defective_scores
        threshold = place_threshold(*scores)
        head = _head_of(work, normal, threshold)
        audited = audit(head, examples, points, partial(_answer, work, head, normal))
        if head.is_moved:
            threshold = place_threshold(*scores, at=head.alarm_above)
        work = work.answered(head, galleries_for(threshold.value))
        is_good = np.array([item.answer == GOOD for item in work.examples])
        worths = worths_of(splitter_of(points, work.examples).units, is_good)
        odd = suspects(work.reader, head, normal)
        return DefectOutcome(work, head, normal, threshold, audited, worths, odd)

    def quick_head(self, work: PatchWork, examples: Sequence[Example[str]]) -> DefectFinder:
        """For the page: of the latest good images alone, with fewer clusters."""
        good = [each.image for each in examples if each.answer == GOOD][-_QUICK_GOOD:]
        folds = np.arange(len(good)) % _FOLDS
        normal = learn_normal(work.reader, good, folds, [], [], _patches_of(work), quickly=True)
        return _head_of(work, normal, place_threshold(normal.good_scores, np.empty(0)))

    def score(
        self, fitted: DefectOutcome, test: Sequence[Example[str]], ids: list[int]
    ) -> DefectOutcome:
        patches, units = torch.cat(fitted.normal.examples), units_apart(fitted.work.run, test, ids)
        return replace(fitted, test=examine(fitted.work.reader, fitted.head, patches, test, units))

    def results(self, fitted: DefectOutcome) -> Results:
        return results_of(fitted)


def _head_of(work: PatchWork, normal: Normal, threshold: Threshold) -> DefectFinder:
    arrays = work.reading_arrays | {
        "centres": normal.clusters.centres,
        "spreads": normal.clusters.spreads,
        "bounds": normal.bounds,
        "most_patches": torch.tensor(float(normal.most_patches)),
        "threshold": torch.tensor(threshold.value),
        "good_spread": torch.tensor(threshold.good_spread),
    }
    return DefectFinder([GOOD, ANOMALOUS], arrays)


def _patches_of(work: PatchWork) -> int:
    return math.prod(work.reader.layout.grid(*work.typical))


def _learn(work: PatchWork, audited: Sequence[Example[str]], reading: ReadingSettings) -> Normal:
    points, known = work.points, [*work.examples, *audited]
    good = sorted((i for i in work.examples if i.answer == GOOD), key=lambda item: item.image.name)
    defective = [item.image for item in work.examples if item.answer == ANOMALOUS]
    rows = unlabelled_rows(points, known)
    others, placed = [points.images[row] for row in rows], points.spaces[START].points[rows]
    # People copy their examples into a folder, and leave the originals.
    others = [*compress(others, ~are_copies(work.run, points, known, others, placed, reading))]
    folds, patches = splitter_of(points, good).folds(_FOLDS), _patches_of(work)
    return learn_normal(work.reader, [i.image for i in good], folds, defective, others, patches)


def _answer(
    work: PatchWork, head: DefectFinder, normal: Normal, sample: Audited
) -> tuple[Audit, np.ndarray]:
    count = 0 if sample.is_drawn else _COMPARED_WITH
    compared = sample.others[sample_positions(len(sample.others), count)]
    reads = work.reader.fields([work.points.images[row] for row in compared], head)
    limits = head.bounds, head.most_patches
    others = [float(score_with(r.field, r.canvas, *limits)) for r in reads if isinstance(r, Read)]
    scores = _untaught_scores(normal, work.reader, work.points, sample)
    own, beside = (head.sides(torch.tensor(each).float()).numpy() for each in (scores, others))
    return Audit.untaught(sample.truth, sample.answered, own), beside


def _untaught_scores(
    normal: Normal, reader: PatchReader, points: PointSet, sample: Audited
) -> np.ndarray:
    """An image that is a good example, or related to one, is scored without that one's fold."""
    good, scores = np.array(points.positions(normal.good_images)), np.zeros(len(sample.rows))
    folds = range(len(normal.without))
    related = [sample.splitter.related_to(good[normal.folds == fold]) for fold in folds]
    members = [np.isin(sample.rows, each) for each in related]
    members.append(~np.any(members, axis=0))
    whole = normal.clusters, normal.bounds
    for own, learnt in zip(members, [*normal.without, whole], strict=True):
        images = [points.images[row] for row in sample.rows[own]]
        found = scores_by(reader, images, *learnt, normal.most_patches)
        scores[own] = np.maximum(scores[own], found)
    return scores


QUESTION = Defects()
