"""What a head would say of audited images if it had never been told their labels.

Each fold gets a whole head of its own, whose encoder too is chosen without the fold. It lacks the
labels of the fold's images, of their groups and of their near-copies.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from twinlens.core.settings.refit import WITH_TUNED, Kept
from twinlens.model.choosing import Choice
from twinlens.model.classify.assessment import Assessment, fit_classifier
from twinlens.model.classify.candidates import single_threaded_blas
from twinlens.model.classify.classifier import Classifier
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.decisions.audit import Fold
from twinlens.model.spaces.by_encoder import Spaces
from twinlens.model.spaces.features import chunks, side_by_side
from twinlens.model.spaces.space import Space
from twinlens.model.splitting import HeldFold, Splitter

Answering = Callable[[Kept, np.ndarray, np.ndarray], np.ndarray]
"""From a space, the points whose labels are withheld, and other points to their probabilities."""


def cross_fit(
    spaces: Spaces,
    choice: Choice,
    answers: Answering,
    splitter: Splitter,
    audited: np.ndarray,
    reference: np.ndarray,
) -> list[Fold]:
    """`audited` and `reference` are positions among the points."""
    trained_on = splitter.rows[spaces.taught.includes(splitter.rows) if spaces.taught else []]
    known_to_tuned = splitter.related_to(trained_on)

    def fold(held: HeldFold) -> Fold:
        rows, count = np.r_[audited[held.members], reference], len(held.members)
        kept, untuned = (each.kept for each in choice.without(held.withheld))
        found = answers(kept, held.withheld, rows)
        # An image that the tuned encoder knows is answered for without that encoder.
        if kept in WITH_TUNED and len(at := np.flatnonzero(np.isin(rows, known_to_tuned))):
            found[at] = answers(untuned, held.withheld, rows[at])
        return Fold(held.members, found[:count], found[count:])

    with single_threaded_blas(), ThreadPoolExecutor(torch.get_num_threads()) as threads:
        return list(threads.map(fold, splitter.folds_of(audited)))


def class_answers(spaces: Spaces, known: LabelIndex, assessment: Assessment) -> Answering:
    def answers(kept: Kept, withheld: np.ndarray, rows: np.ndarray) -> np.ndarray:
        others = known.only(~np.isin(known.rows, withheld))
        present = np.unique(others.targets)
        found = np.zeros((len(rows), len(known.classes)), np.float32)
        if len(present) < 2:
            found[:, present] = 1
            return found
        names = [others.classes[at] for at in others.targets]
        own = LabelIndex.of(others.rows.tolist(), names, [*map(str, others.groups)])
        support, estimate, validation = None, None, assessment.validation_of(kept)
        if validation and (usable := np.isin(validation.estimate.held_out.rows, own.rows)).any():
            support = validation.support(usable)
            # The estimate only sets the scale of the confidence.
            estimate = validation.estimate if own.classes == known.classes else None
        classifier = fit_classifier(spaces[kept], own, support, estimate)
        found[:, present] = probabilities_at(spaces[kept], classifier, rows)
        return found

    return answers


def probabilities_at(space: Space, classifier: Classifier, rows: np.ndarray) -> np.ndarray:
    parts = [
        classifier.probabilities(side_by_side(space.parts, rows[at]), space.anchor_links[rows[at]])
        for at in chunks(len(rows))
    ]
    return np.concatenate(parts) if parts else np.empty((0, len(classifier.classes)), np.float32)
