"""From a blend to a classifier whose mean confidence is the accuracy that can be expected of it."""

import numpy as np
import scipy
import torch
from scipy import special

from twinlens.model.classify.candidates import GROUP_SOFTENING, Blend, Problem
from twinlens.model.classify.classifier import BlendedClassifier
from twinlens.model.classify.estimate import Estimate
from twinlens.model.decisions.confidence import wilson
from twinlens.model.spaces.features import chunks, side_by_side
from twinlens.model.spaces.neighbours import nearest

_AGREEMENT_WORTH = 80  # held-out labels
_NEIGHBOURS = 10
_LEAST_REACH = 0.5  # so that another number format still finds a labelled image among its copies


def calibrated_classifier(
    problem: Problem, blend: Blend, estimate: Estimate | None
) -> BlendedClassifier:
    space, classes = problem.space, problem.known.classes
    classifier = BlendedClassifier(classes, _arrays(problem, blend))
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


def _arrays(problem: Problem, blend: Blend) -> dict[str, np.ndarray]:
    space, known, centres = problem.space, problem.known, problem.ridge.centres
    examples = known.only(np.r_[centres, np.setdiff1d(np.arange(len(known.rows)), centres)])
    anchors, smoothed = space.anchors
    landmarks, familiar_range = space.familiarity
    first = len(space.centre) - space.parts[-1].width
    token = slice(first, first + problem.tokens.shape[1])
    token_mask = np.zeros(len(space.centre))
    token_weight = np.zeros((len(known.classes), len(space.centre)))
    token_mask[token], token_weight[:, token] = 1, blend.baseline.weight
    links = space.anchor_links.shape[1]
    return {
        "centre": space.centre,
        "projection": space.projection,
        "group_weight": GROUP_SOFTENING * blend.rule.weight,
        "bias": GROUP_SOFTENING * blend.rule.bias,
        "landmarks": landmarks,
        "familiar_range": familiar_range,
        "group_share": np.array([blend.groups]),
        "examples": space.points[examples.rows],
        "example_scores": blend.ridge[: len(centres)],
        "example_targets": examples.targets,
        "example_reach": np.maximum(space.reach(examples.rows, _NEIGHBOURS), _LEAST_REACH),
        "anchors": anchors,
        "anchor_scores": smoothed @ blend.ridge[len(centres) : -1],
        "anchor_shares": np.full(links, 1 / links),
        "token_mask": token_mask,
        "token_weight": token_weight,
        "offset": blend.ridge[-1] + blend.baseline.bias,
        "gain": np.ones(1),
    }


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
