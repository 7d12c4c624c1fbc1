"""Scaling a rule so that its mean confidence is the accuracy that can be expected of it."""

import numpy as np
from scipy import optimize, special

from twinlens.classify.classifier import Classifier
from twinlens.classify.estimate import Estimate
from twinlens.classify.features import sample_positions
from twinlens.classify.known import Known
from twinlens.classify.neighbours import nearest
from twinlens.classify.solving import Rule
from twinlens.classify.space import Space

_SAMPLE = 5000
_AGREEMENT_WORTH = 80  # held-out labels
_NEIGHBOURS = 10


def calibrated_classifier(
    space: Space, known: Known, rule: Rule, estimate: Estimate | None
) -> Classifier:
    rows = sample_positions(len(space.points), _SAMPLE)
    expected = _agreement(space, known, rule, rows)
    if estimate is not None:
        scores = estimate.scores
        weight = scores.count / (scores.count + _AGREEMENT_WORTH)
        blended = weight * scores.accuracy + (1 - weight) * expected
        expected = float(np.clip(blended, *scores.interval))  # meaningless labels can agree well
    gain = _gain_for_confidence(rule.logits(space.points[rows]), expected)
    landmarks, familiar_range = space.familiarity
    arrays = {
        "centre": space.centre,
        "projection": space.projection,
        "weight": gain * rule.weight,
        "bias": gain * rule.bias,
        "landmarks": landmarks,
        "familiar_range": familiar_range,
    }
    return Classifier(known.classes, arrays)


def _agreement(space: Space, known: Known, rule: Rule, rows: np.ndarray) -> float:
    """A guess at the accuracy that holds out no label: how often a prediction is also that of the
    image's neighbours, and the class of the label nearest to it."""
    predicted = rule.logits(space.points).argmax(axis=1)
    neighbours = space.neighbours[rows, : min(_NEIGHBOURS, len(predicted) // 10 + 1)]
    nearest_label = nearest(space.smoothed[rows], space.smoothed[known.rows], 1)[1][:, 0]
    with_neighbours = (predicted[neighbours] == predicted[rows, None]).mean()
    with_label = (known.targets[nearest_label] == predicted[rows]).mean()
    return float(with_neighbours + with_label) / 2


def _gain_for_confidence(logits: np.ndarray, wanted: float) -> float:
    chance = 1 / logits.shape[1]
    wanted = float(np.clip(wanted, chance + 0.02, 0.99))

    def excess(log_gain: float) -> float:
        return float(special.softmax(np.exp(log_gain) * logits, axis=1).max(axis=1).mean() - wanted)

    lowest, highest = -20.0, 3.0
    if excess(highest) <= 0:
        return float(np.exp(highest))
    return float(np.exp(optimize.brentq(excess, lowest, highest, xtol=1e-3)))


def expected_calibration_error(confidence: np.ndarray, right: np.ndarray, bins: int = 10) -> float:
    """The mean gap between confidence and accuracy, over bins of equal width."""
    which = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(which, confidence - right)).sum() / len(right))
