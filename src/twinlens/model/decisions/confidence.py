"""How sure every promise and interval is."""

import math
from statistics import NormalDist

CONFIDENCE = 0.95  # of intervals, and of a recall
# Its test allows for a model whose confidence means nothing, so it fails far more seldom than this
# says, and 0.95 would send many more images to review.
REVIEW_CONFIDENCE = 0.9
Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


def wilson(share: float, count: float, z: float = Z) -> tuple[float, float]:
    middle = share + z**2 / (2 * count)
    half = z * math.sqrt(max(share * (1 - share), 0) / count + z**2 / (4 * count**2))
    scale = 1 + z**2 / count
    return max((middle - half) / scale, 0.0), min((middle + half) / scale, 1.0)
