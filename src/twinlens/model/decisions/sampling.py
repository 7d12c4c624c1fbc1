"""Signs that an audit is no random sample of the images."""

import numpy as np
import scipy
from scipy import special

from twinlens.model.decisions.audit import Judged

_FALSE_ALARMS = 1e-4  # of each test, on a random sample
_EVEN_BY_LUCK = 0.02
_FEWEST_OTHERS = 20


def overlaps_by_chance(both: int, first: int, second: int, images: int) -> bool:
    """Whether two sets of images could share so many if one of them is random."""
    return bool(scipy.stats.hypergeom.sf(both - 1, images, first, second) >= _FALSE_ALARMS)


def is_dealt_evenly(counts: np.ndarray) -> bool:
    """Whether equal counts are unlikely to be luck, even if the classes are equally large."""
    counts = counts[counts > 0]
    ways = special.gammaln(counts.sum() + 1) - special.gammaln(counts + 1).sum()
    luck = ways - counts.sum() * np.log(len(counts))
    return bool(counts.min() == counts.max() > 1 and luck < np.log(_EVEN_BY_LUCK))


def lopsided_class(audited: Judged, others: Judged) -> int | None:
    """One that the model gives much more or less often in the audit than to the other images."""
    own, count = audited.said.sum(axis=0), len(audited.said)
    if len(others.said) < _FEWEST_OTHERS:
        return None
    urn = count + len(others.said), own + others.said.sum(axis=0), count
    odds = np.minimum(scipy.stats.hypergeom.cdf(own, *urn), scipy.stats.hypergeom.sf(own - 1, *urn))
    return int(odds.argmin()) if 2 * len(odds) * odds.min() < _FALSE_ALARMS else None


def differs_in_confidence(audited: Judged, others: Judged) -> bool:
    if len(others.said) < _FEWEST_OTHERS:
        return False
    found = scipy.stats.ks_2samp(audited.confidence, others.confidence, method="asymp")
    return bool(found.pvalue < _FALSE_ALARMS)
