"""What the classifier would say of audited images if it had never been told their labels.

Each fold gets a whole classifier of its own from the other labels: its encoder, its blend and its
rare classes are all chosen without the fold.
"""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch

from twinlens.core.settings.refit import START, Kept
from twinlens.model.classify.assessment import Assessment, fit_classifier
from twinlens.model.classify.baseline import Baseline, class_tokens
from twinlens.model.classify.candidates import single_threaded_blas
from twinlens.model.classify.classifier import Classifier
from twinlens.model.classify.comparing import Margins, decide_on_tuned
from twinlens.model.classify.estimate import Estimate
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.decisions.audit import Fold, folds_for
from twinlens.model.spaces.by_encoder import SpaceName, Spaces
from twinlens.model.spaces.features import chunks, side_by_side
from twinlens.model.spaces.space import Space


def cross_fit(
    spaces: Spaces,
    known: LabelIndex,
    assessment: Assessment,
    audited: np.ndarray,
    reference: np.ndarray,
) -> list[Fold]:
    """`audited` and `reference` are positions among the points."""

    @cache
    def taught_in(kept: Kept) -> np.ndarray:
        return known.rows[~spaces[kept].may_score(known.rows, known.groups)]

    def fold(members: np.ndarray) -> Fold:
        rows = np.r_[audited[members], reference]
        others = known.only(~np.isin(known.rows, audited[members]))
        present = np.unique(others.targets)
        found = np.zeros((len(rows), len(known.classes)), np.float32)
        if len(present) > 1:
            kept, untuned = _chosen_by(others, assessment)
            found[:, present] = _answers(spaces, kept, others, assessment, rows)
            # An image that trained the tuned encoder is answered for without that encoder.
            taught = np.intersect1d(taught_in(kept), audited[members])
            if len(at := np.flatnonzero(np.isin(rows, taught))):
                found[np.ix_(at, present)] = _answers(spaces, untuned, others, assessment, rows[at])
        else:
            found[:, present] = 1
        return Fold(members, found[: len(members)], found[len(members) :])

    with single_threaded_blas(), ThreadPoolExecutor(torch.get_num_threads()) as threads:
        return list(threads.map(fold, folds_for(len(audited))))


def baseline_guesses(spaces: Spaces, known: LabelIndex, audited: np.ndarray) -> np.ndarray:
    """For the same folds."""
    start, guesses = spaces.features[START], np.empty(len(audited), np.int64)
    tokens = class_tokens(start, start.read(known.rows))
    for members in folds_for(len(audited)):
        used = ~np.isin(known.rows, audited[members])
        with single_threaded_blas():
            baseline = Baseline.fit(tokens[used], known.targets[used], len(known.classes))
        guesses[members] = baseline.scores(
            class_tokens(start, start.read(audited[members]))
        ).argmax(axis=1)
    return guesses


def probabilities_at(space: Space, classifier: Classifier, rows: np.ndarray) -> np.ndarray:
    parts = [
        classifier.probabilities(side_by_side(space.parts, rows[at]), space.anchor_links[rows[at]])
        for at in chunks(len(rows))
    ]
    return np.concatenate(parts) if parts else np.empty((0, len(classifier.classes)), np.float32)


def _chosen_by(others: LabelIndex, assessment: Assessment) -> tuple[Kept, Kept]:
    """The space that these labels would keep, and the one without a tuned encoder."""
    estimates = {name: each.estimate for name, each in assessment.validations.items()}
    untuned = assessment.decide(_margins_among(others, estimates))
    if (trial := assessment.tuning) is None:
        return untuned.kept, untuned.kept
    tuned = {name: each.estimate for name, each in trial.validations.items()}
    if tuned:
        tuned[untuned.kept] = estimates[untuned.kept].on_labels_of(tuned[trial.tuned])
    return decide_on_tuned(untuned, trial.keep, _margins_among(others, tuned)).kept, untuned.kept


def _margins_among(others: LabelIndex, estimates: Mapping[SpaceName, Estimate]) -> Margins | None:
    found: Margins = {
        name: each.margins[np.isin(each.held_out.rows, others.rows)]
        for name, each in estimates.items()
    }
    return found if any(map(len, found.values())) else None


def _answers(
    spaces: Spaces, kept: Kept, others: LabelIndex, assessment: Assessment, rows: np.ndarray
) -> np.ndarray:
    names = [others.classes[at] for at in others.targets]
    own = LabelIndex.of(others.rows.tolist(), names, [*map(str, others.groups)])
    lessons = estimate = None
    validation = assessment.validation_of(kept)
    if validation and (usable := np.isin(validation.estimate.held_out.rows, others.rows)).any():
        lessons = validation.lessons_of(usable)
        # The estimate only sets the scale of the confidence.
        estimate = validation.estimate if own.classes == others.classes else None
    classifier = fit_classifier(spaces[kept], own, lessons, estimate)
    return probabilities_at(spaces[kept], classifier, rows)
