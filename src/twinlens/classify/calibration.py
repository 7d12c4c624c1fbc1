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
_AGREEMENT_WORTH = 20  # held-out labels


def calibrated_classifier(
    space: Space, known: Known, rule: Rule, estimate: Estimate | None
) -> Classifier:
    points = space.points[sample_positions(len(space.points), _SAMPLE)]
    logits = rule.logits(points)
    # Two unlike classifiers agree about as often as they are right, and that takes no labels.
    nearest_label = known.targets[nearest(points, space.points[known.rows], 1)[1][:, 0]]
    agreement = float((nearest_label == logits.argmax(axis=1)).mean())
    right = np.empty(0) if estimate is None else estimate.right
    expected = (right.sum() + _AGREEMENT_WORTH * agreement) / (len(right) + _AGREEMENT_WORTH)
    gain = _gain_for_confidence(logits, expected)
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
