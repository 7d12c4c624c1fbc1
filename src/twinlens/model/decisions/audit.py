"""A random sample of the images, with what models that never saw its labels say of it, and the
signs that it is not random."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import scipy
import torch

from twinlens.model.decisions.rule import Rule

_FALSE_ALARMS = 1e-4  # of each test, on a random sample
_EVEN_BY_LUCK = 0.02
_FEWEST_OTHERS = 20

REFERENCE = 3000  # unlabelled images, on which the folds are compared with the final model

Sign = Literal[
    "gaps", "unlike", "guesses", "outdated", "suggested", "even", "lopsided", "surer", "less sure"
]


@dataclass(frozen=True)
class Judged:
    """Answers beside the truth."""

    truth: np.ndarray  # (n, classes) bool
    said: np.ndarray  # (n, classes) bool
    confidence: np.ndarray  # (n,)
    leads: np.ndarray  # (n, classes)

    @classmethod
    def of(cls, rule: Rule, probabilities: np.ndarray, truth: np.ndarray) -> Self:
        given = torch.from_numpy(probabilities)
        said, confidence, _ = rule(given)
        return cls(truth, said.numpy(), confidence.numpy(), rule.leads(given).numpy())

    @classmethod
    def unknown(cls, rule: Rule, probabilities: np.ndarray) -> Self:
        """For images without a label."""
        return cls.of(rule, probabilities, np.zeros(probabilities.shape, bool))

    @property
    def right(self) -> np.ndarray:
        return (self.said == self.truth).all(axis=1)

    def only(self, chosen: np.ndarray) -> Self:
        return type(self)(*(each[chosen] for each in vars(self).values()))


@dataclass(frozen=True)
class Fold:
    """One model's probabilities."""

    members: np.ndarray  # positions in the audit, of the labels that it lacks
    own: np.ndarray  # (members, classes)
    reference: np.ndarray  # (m, classes), for a sample of the unlabelled images


@dataclass(frozen=True)
class Audit:
    truth: np.ndarray  # (n, classes) bool
    answered: np.ndarray  # (n,) bool; the others were passed over
    folds: list[Fold]
    reference: np.ndarray  # (m, classes): the final model's probabilities, for the folds' sample
    alone: np.ndarray | bool = True
    """Which audited images, and then which of that sample, have no group or near-copy among the
    examples. Only those are answered alike, since an audited image's are withheld."""
    reference_alone: np.ndarray | bool = True
    units: np.ndarray | None = None  # (n,): equal for the images of a group, and for near-copies
    asked: np.ndarray | bool = True  # (classes,): false for a tag that came after the answers
    earlier: int = 0  # its size when --max-error was last tried on a part of it

    @classmethod
    def untaught(cls, truth: np.ndarray, answered: np.ndarray, probabilities: np.ndarray) -> Self:
        """Of a model that the audit did not teach."""
        none = probabilities[:0]
        return cls(truth, answered, [Fold(np.arange(len(truth)), probabilities, none)], none)

    def worth(self, among: np.ndarray | slice = slice(None)) -> float:
        """Of each of these answers, in independent trials, if a unit errs as one (Kish 1965)."""
        sizes = np.bincount(self.units[among]) if self.units is not None else np.ones(1)
        return float(sizes.sum() / (sizes**2).sum()) if sizes.any() else 1.0

    @property
    def probabilities(self) -> np.ndarray:
        return self.joined([fold.own for fold in self.folds])

    def joined(self, of_folds: list[np.ndarray]) -> np.ndarray:
        """In the audit's order."""
        order = np.argsort(np.concatenate([fold.members for fold in self.folds]))
        return np.concatenate(of_folds)[order]

    def if_the_rest_are_right(self, rule: Rule) -> Self:
        """Once those that were passed over have an answer."""
        truth = np.where(self.answered[:, None], self.truth, self.judged(rule).said)
        answered, earlier = np.ones(len(truth), bool), int(self.answered.sum())
        return replace(self, truth=truth, answered=answered, earlier=earlier)

    def judged(self, rule: Rule) -> Judged:
        found = Judged.of(rule, self.probabilities, self.truth)
        return replace(found, said=found.said & self.asked)


@dataclass(frozen=True)
class AuditDoubt:
    """Why an audit proves nothing. Most signs say that it seems no random sample."""

    sign: Sign
    name: str | None = None  # the class that is lopsided, or newer than the audit
    own: float = 0.0  # the share of the audit that the model gives that class
    usual: float = 0.0  # and of the other images


def overlaps_by_chance(both: int, first: int, second: int, images: int) -> bool:
    """Whether two sets of images could share so many if one of them is random."""
    return bool(scipy.stats.hypergeom.sf(both - 1, images, first, second) >= _FALSE_ALARMS)


def is_dealt_evenly(counts: np.ndarray) -> bool:
    """Whether equal counts are unlikely to be luck, even if the classes are equally large."""
    counts = counts[counts > 0]
    ways = scipy.special.gammaln(counts.sum() + 1) - scipy.special.gammaln(counts + 1).sum()
    luck = ways - counts.sum() * np.log(len(counts))
    return bool(counts.min() == counts.max() > 1 and luck < np.log(_EVEN_BY_LUCK))


def lopsided(audited: Judged, others: Judged, classes: Sequence[str]) -> AuditDoubt | None:
    """A class that the model gives much more or less often in the audit than to other images."""
    own, count, rest = audited.said.sum(axis=0), len(audited.said), others.said.sum(axis=0)
    if len(others.said) < _FEWEST_OTHERS:
        return None
    urn = count + len(others.said), own + rest, count
    odds = np.minimum(scipy.stats.hypergeom.cdf(own, *urn), scipy.stats.hypergeom.sf(own - 1, *urn))
    if 2 * len(odds) * odds[kind := int(odds.argmin())] >= _FALSE_ALARMS:
        return None
    return AuditDoubt("lopsided", classes[kind], own[kind] / count, rest[kind] / len(others.said))


def unusually_sure(audited: Judged, others: Judged) -> AuditDoubt | None:
    """Or unusually unsure."""
    if len(others.said) < _FEWEST_OTHERS or len(audited.said) < 2:
        return None
    found = scipy.stats.ks_2samp(audited.confidence, others.confidence, method="asymp")
    is_surer = np.median(audited.confidence) > np.median(others.confidence)
    return (
        AuditDoubt("surer" if is_surer else "less sure") if found.pvalue < _FALSE_ALARMS else None
    )
