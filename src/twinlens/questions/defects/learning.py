"""Learning what is normal from the good images, and from the unlabelled ones that resemble them.

The good images are split into folds, and all of it is repeated without each fold. So a held-out
image has helped neither to make the clusters that score it, nor to choose the unlabelled images.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from twinlens.core.system.hardware import to_device
from twinlens.data.datasets.sources import ImageRef, Skipped
from twinlens.model.patches.placing import exactly
from twinlens.model.patches.reading import PatchReader
from twinlens.model.spaces.features import sample_positions
from twinlens.questions.defects.head import distances, excess, image_scores, score_with
from twinlens.questions.shared.patches import example_fields, required

MOST_CENTRES, MOST_PATCHES = 1024, 40_000
_FEWEST_A_CENTRE = 4  # on average
_QUICKER = 4  # times fewer of both, for the page
_ROUNDS = 3
_PRIOR_PATCHES = 10  # of the mean spread, which steady a small cluster's own
_LEAST_DISTANCE = 1e-3  # below this, rounding decides
_ROWS_AT_ONCE = 2048
_MOST_IMAGES = 240  # good ones in the clusters, and unlabelled ones that are considered
_LOOKED_AT = 250_000  # patches of each of those two kinds, which limits the number of large images
_FEWEST_IMAGES = 8
_MOST_HELD_OUT = 1000  # further good images, which only place the threshold
_GOOD_QUANTILE = 0.75  # of the held-out good images, which an unlabelled one must not exceed
_ROOM = 0.5  # beyond the good images' lights, as a share of their span
_LEAST_ROOM = 0.1  # in lights, for good images that are nearly flat


class Clusters(NamedTuple):
    """Patches reduced to a fixed number of centres: all that a model keeps of what is normal."""

    centres: Tensor  # (k, d)
    spreads: Tensor  # (levels, k)
    widths: Sequence[int]

    def distances(self, tokens: Tensor) -> Tensor:
        return distances(tokens, self.centres, self.spreads, self.widths)

    def field(self, tokens: Tensor) -> Tensor:
        return self.distances(tokens)[..., None]


def cluster(patches: Tensor, widths: Sequence[int], most: int = MOST_CENTRES) -> Clusters:
    """Spherical k-means on each level. A centre, unlike a stored patch, forgets a stray defect."""
    order = torch.randperm(len(patches), generator=torch.Generator().manual_seed(0))
    count = min(most, max(len(patches) // _FEWEST_A_CENTRE, 1))
    levels = patches[order[:MOST_PATCHES]].split(list(widths), dim=1)
    with exactly(patches.device):
        found = [_one_level(level.float().contiguous(), count) for level in levels]
    return Clusters(torch.cat([c for c, _ in found], 1), torch.stack([s for _, s in found]), widths)


def _one_level(patches: Tensor, count: int) -> tuple[Tensor, Tensor]:
    centres = patches[:count]
    for _ in range(_ROUNDS):
        # The old centre has a trace of weight, and so stays if no patch is nearest to it.
        sums = (1e-3 * centres).index_add_(0, _nearest(patches, centres)[1], patches)
        centres = F.normalize(sums, dim=1)
    gaps, nearest = _nearest(patches, centres)
    totals = gaps.new_zeros(count).index_add_(0, nearest, gaps) + _PRIOR_PATCHES * gaps.mean()
    sizes = gaps.new_zeros(count).index_add_(0, nearest, torch.ones_like(gaps))
    # The root: a rough texture is forgiven more than a smooth one, but not in full.
    spreads = (totals / (sizes + _PRIOR_PATCHES)).sqrt()
    return centres, spreads * (gaps / spreads[nearest]).mean()


def _nearest(patches: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    parts = [(part @ centres.T).max(dim=1) for part in patches.split(_ROWS_AT_ONCE)]
    cosines, nearest = (torch.cat(each) for each in zip(*parts, strict=True))
    return (1 - cosines).clamp_min(_LEAST_DISTANCE), nearest


@dataclass(frozen=True)
class Normal:
    clusters: Clusters
    bounds: Tensor  # (2,) lights
    most_patches: int  # of a good image
    good_images: list[ImageRef]
    good_scores: np.ndarray  # each by clusters that were made without the image
    as_new: np.ndarray  # the same, by bounds that were placed without the image too
    folds: np.ndarray  # of the good images
    without: list[tuple[Clusters, Tensor]]  # each fold: the clusters and the bounds
    defective_scores: np.ndarray
    considered: int  # unlabelled images
    admitted: int
    examples: list[Tensor]  # each good image's patches (n, d), on the device, for the baseline


def learn_normal(
    reader: PatchReader,
    good: Sequence[ImageRef],
    folds: np.ndarray,
    defective: Sequence[ImageRef],
    unlabelled: Sequence[ImageRef],
    patches_an_image: int,
    quickly: bool = False,
) -> Normal:
    widths, fewer = reader.widths(), _QUICKER if quickly else 1
    most = min(max(_LOOKED_AT // patches_an_image, _FEWEST_IMAGES), _MOST_IMAGES)
    order = np.random.default_rng(0).permutation(len(good))
    # In turns from each fold, so that none is empty.
    order = order[np.argsort(_rank_within(folds[order]), kind="stable")]
    chosen = [good[at] for at in order[: most + _MOST_HELD_OUT]]
    folds, count = folds[order[: len(chosen)]], folds.max() + 1

    share, centres = MOST_PATCHES // fewer // len(chosen[:most]), MOST_CENTRES // fewer
    seen = _look(
        reader, chosen[:most], lambda tokens: tokens[..., :0], share, "Looking at good images"
    )
    own, empty_fields, lights = zip(*map(required, seen), strict=True)
    ends = np.array(lights)  # (images, 2)
    largest = max(each.shape[1:].numel() for each in empty_fields)
    bounds = _bounds_of(ends)
    of_fold = [
        torch.cat([own[at] for at in np.flatnonzero(folds[:most] == f)]) for f in range(count)
    ]
    # A first judgement, from the good images alone.
    rough = partial(_gaps, [cluster(each, widths, centres // count) for each in of_fold])
    reads = example_fields(reader, chosen[:most], rough)
    good_rough = [_rough_scores(read.field)[fold] for read, fold in zip(reads, folds, strict=False)]
    pool = [unlabelled[at] for at in sample_positions(len(unlabelled), most)]
    quota = 2 * MOST_PATCHES // max(len(pool), 2)
    others = [
        (each.patches, _rough_scores(each.field))
        for each in _look(reader, pool, rough, quota, "Looking at unlabelled images")
        if not isinstance(each, Skipped)
    ]

    def without(fold: int) -> tuple[Clusters, int]:
        scores = np.array([each[fold] for _, each in others] or [math.inf])
        limit = min(np.median(scores), np.quantile(good_rough, _GOOD_QUANTILE))
        admitted = [patches for patches, each in others if each[fold] <= limit]
        kept = [patches for f, patches in enumerate(of_fold) if f != fold]
        return cluster(torch.cat([*kept, *admitted]), widths, centres), len(admitted)

    good_scores, factors, lacking = np.empty(len(chosen)), np.ones(len(chosen)), []
    for fold in range(count):
        held_out, is_out = (
            [chosen[at] for at in np.flatnonzero(folds == fold)],
            folds[:most] == fold,
        )
        lacking.append((without(fold)[0], _bounds_of(ends[~is_out])))
        good_scores[folds == fold] = scores_by(reader, held_out, lacking[fold][0], bounds, largest)
        factors[:most][is_out] = excess(torch.from_numpy(ends[is_out].T), lacking[fold][1]).numpy()
    clusters, admitted = without(count)
    defective_scores = np.array(scores_by(reader, defective, clusters, bounds, largest))
    scores = good_scores, good_scores * factors, folds, lacking, defective_scores
    return Normal(clusters, bounds, largest, chosen, *scores, len(others), admitted, list(own))


def _bounds_of(ends: np.ndarray) -> Tensor:
    """From good images' lowest and highest lights. An 8-bit image has NaN, and spans 0 to 1."""
    low, high = np.nan_to_num(ends[:, 0], nan=0).min(), np.nan_to_num(ends[:, 1], nan=1).max()
    room = max(_ROOM * (high - low), _LEAST_ROOM)
    return torch.tensor([low - room, high + room]).float()


class _Seen(NamedTuple):
    patches: Tensor  # a random sample of its tokens
    field: Tensor
    ends: tuple[float, float]  # its lowest and highest light


def _gaps(of_fold: Sequence[Clusters], tokens: Tensor) -> Tensor:
    plain = (each._replace(spreads=torch.ones_like(each.spreads)) for each in of_fold)
    return torch.stack([each.distances(tokens) for each in plain], dim=-1)


def _rough_scores(gaps: Tensor) -> np.ndarray:
    """An image's score without each fold, and then with them all."""
    folds, gaps = torch.arange(len(gaps)), gaps.cpu()
    fields = [gaps[folds != left_out].amin(dim=0) for left_out in range(len(gaps) + 1)]
    return image_scores(torch.stack(fields)).numpy()


def _look(
    reader: PatchReader,
    images: Sequence[ImageRef],
    on_patches: Callable[[Tensor], Tensor],
    quota: int,
    caption: str,
) -> Iterator[_Seen | Skipped]:
    """The sample is the patches with the lowest random keys, over all of an image's windows."""
    generator, kept = torch.Generator().manual_seed(0), list[tuple[Tensor, Tensor]]()

    def sampling(tokens: Tensor) -> Tensor:
        kept.append(
            (torch.rand(tokens.shape[:2].numel(), generator=generator), tokens.flatten(0, 1))
        )
        keys, patches = (torch.cat(each) for each in zip(*kept, strict=True))
        lowest = keys.argsort()[:quota]
        kept[:] = [(keys[lowest], patches[to_device(lowest, patches.device)])]
        return on_patches(tokens)

    for read in reader.fields(images, sampling, caption if images else None):
        if isinstance(read, Skipped):
            yield read
        else:
            lights = read.canvas.extremes.numpy()
            ends = np.fmin.reduce(lights, None), np.fmax.reduce(lights, None)
            yield _Seen(kept.pop()[1].half(), read.field, ends)


def scores_by(
    reader: PatchReader, images: Sequence[ImageRef], clusters: Clusters, bounds: Tensor, most: int
) -> list[float]:
    reads = example_fields(reader, images, clusters.field)
    return [float(score_with(read.field, read.canvas, bounds, most)) for read in reads]


def _rank_within(groups: np.ndarray) -> np.ndarray:
    """How many of its group come before each."""
    return (groups[:, None] == np.unique(groups)).cumsum(axis=0)[np.arange(len(groups)), groups]
