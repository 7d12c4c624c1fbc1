"""Many patches, reduced to a fixed number of centres: all that a model keeps of what is normal."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from twinlens.questions.defects.head import distances

MOST_CENTRES, MOST_PATCHES = 1024, 40_000
_FEWEST_A_CENTRE = 4  # on average
_ROUNDS = 3
_PRIOR_PATCHES = 10  # of the mean spread, which steady a small cluster's own
_LEAST_DISTANCE = 1e-3  # below this, rounding decides
_ROWS_AT_ONCE = 2048


class Clusters(NamedTuple):
    centres: Tensor  # (k, d)
    spreads: Tensor  # (levels, k)
    widths: Sequence[int]

    def distances(self, tokens: Tensor) -> Tensor:
        return distances(tokens, self.centres, self.spreads, self.widths)


def cluster(patches: Tensor, widths: Sequence[int], most: int = MOST_CENTRES) -> Clusters:
    """Spherical k-means on each level. A centre, unlike a stored patch, forgets a stray defect."""
    order = torch.randperm(len(patches), generator=torch.Generator().manual_seed(0))
    count = min(most, max(len(patches) // _FEWEST_A_CENTRE, 1))
    levels = patches[order[:MOST_PATCHES]].split(list(widths), dim=1)
    found = [_one_level(level.float().contiguous(), count) for level in levels]
    return Clusters(torch.cat([c for c, _ in found], 1), torch.stack([s for _, s in found]), widths)


def _one_level(patches: Tensor, count: int) -> tuple[Tensor, Tensor]:
    centres = patches[:count]
    for _ in range(_ROUNDS):
        # The old centre has a trace of weight, and so stays if no patch is nearest to it.
        sums = (1e-3 * centres).index_add_(0, _nearest(patches, centres)[1], patches)
        centres = F.normalize(sums, dim=1)
    gaps, nearest = _nearest(patches, centres)
    totals = torch.zeros(count).index_add_(0, nearest, gaps) + _PRIOR_PATCHES * gaps.mean()
    # The root: a rough texture is forgiven more than a smooth one, but not in full.
    spreads = (totals / (nearest.bincount(minlength=count) + _PRIOR_PATCHES)).sqrt()
    return centres, spreads * (gaps / spreads[nearest]).mean()


def _nearest(patches: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    parts = [(part @ centres.T).max(dim=1) for part in patches.split(_ROWS_AT_ONCE)]
    cosines, nearest = (torch.cat(each) for each in zip(*parts, strict=True))
    return (1 - cosines).clamp_min(_LEAST_DISTANCE), nearest
