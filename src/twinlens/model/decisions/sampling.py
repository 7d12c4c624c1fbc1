"""Signs that an audit is no random sample of the images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy
from scipy import special

from twinlens.model.decisions.audit import Judged

_FALSE_ALARMS = 1e-4  # of each test, on a random sample
_EVEN_BY_LUCK = 0.02
_FEWEST_OTHERS = 20


@dataclass(frozen=True)
class AuditDoubt:
    """Why an audit seems no random sample."""

    sign: Literal["gaps", "suggested", "even", "lopsided", "surer", "less sure"]
    name: str | None = None  # the class that is lopsided
    own: float = 0.0  # the share of the audit that the model gives that class
    usual: float = 0.0  # and of the other images


def overlaps_by_chance(both: int, first: int, second: int, images: int) -> bool:
    """Whether two sets of images could share so many if one of them is random."""
    return bool(scipy.stats.hypergeom.sf(both - 1, images, first, second) >= _FALSE_ALARMS)


def is_dealt_evenly(counts: np.ndarray) -> bool:
    """Whether equal counts are unlikely to be luck, even if the classes are equally large."""
    counts = counts[counts > 0]
    ways = special.gammaln(counts.sum() + 1) - special.gammaln(counts + 1).sum()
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
