"""Holding labels out: to weigh the candidates, to estimate their blend, and to calibrate it."""

from dataclasses import dataclass

import numpy as np
import scipy
import torch
from scipy import special

from twinlens.model.classify.candidates import BASELINE, Candidates, Problem
from twinlens.model.classify.classifier import BlendedClassifier
from twinlens.model.classify.estimate import Estimate
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.decisions.confidence import wilson
from twinlens.model.spaces.features import chunks, side_by_side
from twinlens.model.spaces.neighbours import nearest
from twinlens.model.spaces.space import Space

_AGREEMENT_WORTH = 80  # held-out labels
_NEIGHBOURS = 10

_GAINS = (2, 4, 8, 16, 32, 64)  # that may turn a candidate's scores into logits
_UNEXPLAINED = 0.2  # the share of labels that may be odd or wrong, so that none weighs much
# So many labels count as this times their square root. At full weight one candidate would take
# all on little support, and a blend of the good ones does better.
_WORTH = 1.6


@dataclass(frozen=True)
class Validation:
    estimate: Estimate
    baseline: Estimate
    """Of the space's last encoder."""
    likelihoods: np.ndarray  # (gains, candidates, held-out labels)

    def support(self, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Each candidate's log-likelihood on these held-out labels, which weighs it in a blend."""
        return _support(self.likelihoods[..., chosen], self.estimate.held_out.targets[chosen])


def scored_labels(space: Space, known: LabelIndex) -> np.ndarray:
    """Those that can be held out, of the classifier and of the encoder alike."""
    return (known.folds() >= 0) & known.is_fair & space.may_score(known.rows, known.groups)


def cross_validate(problem: Problem) -> Validation:
    """Each fold is scored by a blend that was weighed on the other folds alone."""
    known, folds = problem.known, problem.known.folds()
    scored = scored_labels(problem.space, known)
    held_out, own_folds = known.only(scored), folds[scored]
    scores, priors = [], []
    members = [np.flatnonzero(own_folds == fold) for fold in np.unique(own_folds)]
    for own in members:
        in_fold = folds == own_folds[own[0]]
        fitted, held = Candidates(problem, ~in_fold), in_fold & scored
        scores.append(fitted.scores(held))
        priors.append(fitted.prior())
    candidates = np.concatenate(scores, axis=1)[:, np.argsort(np.concatenate(members))]
    likelihoods = _log_likelihoods(candidates, held_out.targets)

    blended = np.empty_like(candidates[0])
    for own, prior in zip(members, priors, strict=True):
        others = own_folds != own_folds[own[0]]
        weights = posterior(prior, _support(likelihoods[..., others], held_out.targets[others]))
        blended[own] = np.tensordot(weights, candidates[:, own], 1)
    return Validation(
        Estimate(held_out, own_folds, blended),
        Estimate(held_out, own_folds, candidates[BASELINE].copy()),
        likelihoods,
    )


def posterior(prior: np.ndarray, support: np.ndarray | float) -> np.ndarray:
    return special.softmax(np.log(prior) + support)


def _log_likelihoods(scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(gains, candidates, labels) from scores (candidates, labels, classes)."""
    own = np.array(
        [special.softmax(gain * scores, 2)[:, np.arange(len(targets)), targets] for gain in _GAINS]
    )
    return np.log((1 - _UNEXPLAINED) * own + _UNEXPLAINED / scores.shape[2])


def _support(likelihoods: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each candidate, at whatever gain. Each class weighs the same."""
    sizes = np.bincount(targets)
    weights = _WORTH * np.sqrt(len(targets)) / (np.count_nonzero(sizes) * sizes[targets])
    return special.logsumexp(likelihoods @ weights, axis=0)


def calibrated(
    classifier: BlendedClassifier, problem: Problem, estimate: Estimate | None
) -> BlendedClassifier:
    """So that its mean confidence is the accuracy that can be expected of it.

    Without an estimate it only ranks: a few labels may mean the images' groups, or nothing.
    """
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
    classifier.is_checked.fill_(estimate is not None)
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
