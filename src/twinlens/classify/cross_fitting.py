"""What the classifier would say of audited images if it had never been told their labels.

Each fold gets a whole classifier of its own from the other labels: its encoder, its blend and its
rare classes are all chosen without the fold.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from twinlens.classify.assessment import Assessment, fit_classifier
from twinlens.classify.baseline import Baseline, class_tokens
from twinlens.classify.candidates import single_threaded_blas
from twinlens.classify.classifier import Classifier
from twinlens.classify.estimate import margins
from twinlens.classify.label_index import LabelIndex
from twinlens.decisions.audit import Fold, folds_for
from twinlens.settings.refit import START
from twinlens.spaces.by_encoder import Spaces
from twinlens.spaces.features import chunks, side_by_side
from twinlens.spaces.space import Space


def cross_fit(
    spaces: Spaces,
    known: LabelIndex,
    assessment: Assessment,
    audited: np.ndarray,
    reference: np.ndarray,
) -> list[Fold]:
    """`audited` and `reference` are positions among the points."""

    def fold(members: np.ndarray) -> Fold:
        rows = np.r_[audited[members], reference]
        others = known.only(~np.isin(known.rows, audited[members]))
        present = np.unique(others.targets)
        found = np.zeros((len(rows), len(known.classes)), np.float32)
        if len(present) > 1:
            found[:, present] = probabilities_at(*_taught_by(spaces, others, assessment), rows)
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


def _taught_by(
    spaces: Spaces, others: LabelIndex, assessment: Assessment
) -> tuple[Space, Classifier]:
    validations, names = assessment.validations, [others.classes[at] for at in others.targets]
    own = LabelIndex.of(others.rows.tolist(), names, [*map(str, others.groups)])
    held_out = next((each.estimate.held_out for each in validations.values()), None)
    if held_out is None or not (usable := np.isin(held_out.rows, others.rows)).any():
        space = spaces[assessment.decide(None).kept]
        return space, fit_classifier(space, own, None)
    kept = assessment.decide(
        {
            name: margins(each.estimate.logits, held_out.targets)[usable]
            for name, each in validations.items()
        }
    ).kept
    validation = validations[kept]
    # The estimate only sets the scale of the confidence.
    estimate = validation.estimate if own.classes == others.classes else None
    return spaces[kept], fit_classifier(spaces[kept], own, validation.lessons_of(usable), estimate)
