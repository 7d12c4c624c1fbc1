"""From a blend to a classifier whose mean confidence is the accuracy that can be expected of it."""

import numpy as np
import scipy
import torch
from scipy import special

from twinlens.model.classify.candidates import Problem
from twinlens.model.classify.classifier import BlendedClassifier
from twinlens.model.classify.estimate import Estimate
from twinlens.model.decisions.confidence import wilson
from twinlens.model.spaces.features import chunks, side_by_side
from twinlens.model.spaces.neighbours import nearest

_AGREEMENT_WORTH = 80  # held-out labels
_NEIGHBOURS = 10


def calibrated(
    classifier: BlendedClassifier, problem: Problem, estimate: Estimate | None
) -> BlendedClassifier:
    """So that its mean confidence is the accuracy that can be expected of it."""
    space, classes = problem.space, problem.known.classes
    scores = np.empty((len(space.points), len(classes)), np.float32)
    for rows in chunks(len(scores)):
        given = side_by_side(space.parts, rows), space.points[rows], space.anchor_links[rows]
        scores[rows] = classifier.scores(*map(torch.from_numpy, given)).numpy()
    predicted = scores.argmax(axis=1)
    expected = _agreement(problem, predicted)
    if estimate is not None:
        accuracy, count = estimate.weighted(np.bincount(predicted, minlength=len(classes)))
        weight = count / (count + _AGREEMENT_WORTH)
        blended = weight * accuracy + (1 - weight) * expected
        # Meaningless labels can agree well, so it stays within a standard error of the estimate.
        expected = float(np.clip(blended, *wilson(accuracy, count, z=1)))
    classifier.gain *= _gain_for_confidence(scores[problem.sample], expected)
    return classifier


def _agreement(problem: Problem, predicted: np.ndarray) -> float:
    """A guess at the accuracy that holds out no label: how often a prediction is also that of the
    image's neighbours, and the class of the label nearest to it."""
    space, known, rows = problem.space, problem.known, problem.sample
    neighbours = space.neighbours[rows, : space.within_class(_NEIGHBOURS)]
    nearest_label = nearest(space.smoothed[rows], space.smoothed[known.rows], 1)[1][:, 0]
    with_neighbours = (predicted[neighbours] == predicted[rows, None]).mean()
    with_label = (known.targets[nearest_label] == predicted[rows]).mean()
    return float(with_neighbours + with_label) / 2


def _gain_for_confidence(scores: np.ndarray, wanted: float) -> float:
    chance = 1 / scores.shape[1]
    wanted = float(np.clip(wanted, chance + 0.02, 0.99))

    def excess(log_gain: float) -> float:
        return float(special.softmax(np.exp(log_gain) * scores, axis=1).max(axis=1).mean() - wanted)

    lowest, highest = -20.0, 5.0
    if excess(highest) <= 0:
        return float(np.exp(highest))
    return float(np.exp(scipy.optimize.brentq(excess, lowest, highest, xtol=1e-3)))


def expected_calibration_error(confidence: np.ndarray, right: np.ndarray, bins: int = 10) -> float:
    """The mean gap between confidence and accuracy, over bins of equal width."""
    which = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(which, confidence - right)).sum() / len(right))
