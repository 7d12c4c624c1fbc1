"""Holding labels out, to weigh the candidates and to estimate how well their blend does."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from twinlens.model.classify.candidates import BASELINE, Candidates, Problem
from twinlens.model.classify.class_sizes import largest_shares, standings
from twinlens.model.classify.estimate import Estimate
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.spaces.space import Space

_GAINS = (2, 4, 8, 16, 32, 64)  # that may turn a candidate's scores into logits
_UNEXPLAINED = 0.2  # the share of labels that may be odd or wrong, so that none weighs much
# So many labels count as this times their square root. At full weight one candidate would take
# all on little evidence, and a blend of the good ones does better.
_WORTH = 1.6


@dataclass(frozen=True)
class Lessons:
    """What the held-out labels taught, for the classifier that then learns from all of them."""

    evidence: np.ndarray  # (candidates,) log-likelihoods
    largest_shares: dict[str, float]  # of the images, that a class can plausibly have


@dataclass(frozen=True)
class Validation:
    estimate: Estimate
    baseline: Estimate
    """Of the space's last encoder."""
    likelihoods: np.ndarray  # (gains, candidates, held-out labels)
    standings: np.ndarray  # (held-out labels, 2)

    @cached_property
    def lessons(self) -> Lessons:
        return self.lessons_of(np.ones(len(self.standings), bool))

    def lessons_of(self, chosen: np.ndarray) -> Lessons:
        """What some of the held-out labels teach."""
        known = self.estimate.held_out.only(chosen)
        evidence = _evidence(self.likelihoods[..., chosen], known.targets)
        return Lessons(evidence, largest_shares(known, self.standings[chosen]))


def scored_labels(space: Space, known: LabelIndex) -> np.ndarray:
    """Those that can be held out, of the classifier and of the encoder alike."""
    return (known.folds() >= 0) & space.may_score(known.rows, known.groups)


def cross_validate(problem: Problem) -> Validation:
    """Each fold is scored by a blend that was weighed on the other folds alone."""
    known, folds = problem.known, problem.known.folds()
    scored = scored_labels(problem.space, known)
    held_out, own_folds = known.only(scored), folds[scored]
    scores, priors, stood = [], [], np.empty((len(own_folds), 2))
    members = [np.flatnonzero(own_folds == fold) for fold in np.unique(own_folds)]
    for own in members:
        in_fold = folds == own_folds[own[0]]
        fitted, held = Candidates(problem, ~in_fold), in_fold & scored
        scores.append(fitted.scores(held))
        priors.append(fitted.prior())
        among, found = fitted.ridge_scores(), fitted.ridge_scores(known.rows[held])
        stood[own] = standings(among, found, known.targets[held])
    candidates = np.concatenate(scores, axis=1)[:, np.argsort(np.concatenate(members))]
    likelihoods = _log_likelihoods(candidates, held_out.targets)

    blended = np.empty_like(candidates[0])
    for own, prior in zip(members, priors, strict=True):
        others = own_folds != own_folds[own[0]]
        weights = posterior(prior, _evidence(likelihoods[..., others], held_out.targets[others]))
        blended[own] = np.tensordot(weights, candidates[:, own], 1)
    return Validation(
        Estimate(held_out, own_folds, blended),
        Estimate(held_out, own_folds, candidates[BASELINE].copy()),
        likelihoods,
        stood,
    )


def posterior(prior: np.ndarray, evidence: np.ndarray | float) -> np.ndarray:
    return special.softmax(np.log(prior) + evidence)


def _log_likelihoods(scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(gains, candidates, labels) from scores (candidates, labels, classes)."""
    own = np.array(
        [special.softmax(gain * scores, 2)[:, np.arange(len(targets)), targets] for gain in _GAINS]
    )
    return np.log((1 - _UNEXPLAINED) * own + _UNEXPLAINED / scores.shape[2])


def _evidence(likelihoods: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each candidate, at whatever gain. Each class weighs the same."""
    sizes = np.bincount(targets)
    weights = _WORTH * np.sqrt(len(targets)) / (np.count_nonzero(sizes) * sizes[targets])
    return special.logsumexp(likelihoods @ weights, axis=0)
