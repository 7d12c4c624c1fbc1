"""A small description of the images that a model was made from, and whether others are like them.

An image's look is its plain measures and then its embedding. A forest is darker than a town, so an
image is measured against the described ones that are nearest to it in the embedding. That way
another mix of classes changes nothing, and another lamp moves every image the same way.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from twinlens.model.measures import MEASURES, Measure
from twinlens.model.prediction import Kind, with_unlike

FEWEST_DESCRIBED = 4
_WIDTH, _NEIGHBOURS = 128, 6
# The distance from the neighbours, between unit vectors. A flaw moves an image by less than this.
_ASPECTS = (*MEASURES, Measure("", "of another kind", 0.25, 0.8))
_NAMES = [name for each in _ASPECTS for name in (each.lower, each.higher)]
# In spreads. One image is odd beyond the first, if so few of the described ones are beyond it too.
_ODD, _ODD_QUANTILE = 4.0, 0.997
_SHIFTED = 0.9  # a batch's median; that of any one class stays within it
_BY_CHANCE = 2.2  # for the median of n images, over the root of n
_MANY_ODD, _NEARLY_ALL = 0.15, 0.7  # of a batch
_NAMED, _AS_COMMON = 3, 0.6  # changes, and their least share of the commonest one's images


class Comparison(NamedTuple):
    """Of a batch with the described images."""

    unlike: np.ndarray  # (n,) bool
    how: list[str]  # such as "darker"; none unless the batch has changed

    @property
    def text(self) -> str:
        how = " and ".join(", ".join(self.how).rsplit(", ", 1))
        subject = "The image is" if len(self.unlike) == 1 else "The images have changed: many are"
        return (
            f"{subject} {how} than those that the model was made from. So its "
            "accuracy, promises and corrected shares do not hold here."
        )

    def marked(self, predictions: Sequence[Kind]) -> list[Kind]:
        """Where the batch has changed, even its like images are for review."""
        pairs = zip(predictions, self.unlike.tolist(), strict=True)
        return [with_unlike(each, unlike, unlike or bool(self.how)) for each, unlike in pairs]


def has_changed(unlike: np.ndarray) -> bool:
    """A few images of any batch are odd."""
    return bool(len(unlike) and unlike.mean() > _MANY_ODD + 0.5 / len(unlike) ** 0.5)


def _both_ways(deviations: Tensor) -> Tensor:
    ways = torch.stack([-deviations, deviations], dim=2).flatten(1)
    return ways * torch.tensor([bool(name) for name in _NAMES])


class Population(nn.Module):
    """`forward` takes looks to their deviations (n, 2 · aspects), in spreads: from their
    neighbours, which decides, and then from all the described images, which only names a change."""

    projection: Tensor  # (d, width) of random signs, which keep distances
    points: Tensor  # (m, width)
    measures: Tensor  # (m, measures)
    centre: Tensor  # (aspects,), as are the rest: of the described images' own differences
    spread: Tensor
    limit: Tensor  # in spreads

    def __init__(self, arrays: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name in Population.__annotations__:
            self.register_buffer(name, arrays[name].contiguous())

    @classmethod
    def of(cls, looks: np.ndarray) -> Self:
        """A measure that is NaN is never held against an image."""
        given, count = torch.from_numpy(looks), len(MEASURES)
        shape, generator = (given.shape[1] - count, _WIDTH), torch.Generator().manual_seed(0)
        signs = 2 * torch.randint(2, shape, generator=generator, dtype=torch.int8) - 1
        arrays = {"projection": signs, "measures": given[:, :count]}
        arrays["points"] = F.normalize(given[:, count:] @ signs.float()).half()
        found = cls(dict.fromkeys(cls.__annotations__, torch.zeros(0)) | arrays)
        own = found._differences(given, skip=1)  # each as if it were new
        found.centre = own.nanmean(dim=0)
        own = (own - found.centre).nan_to_num()
        # A few images show too little of their spread, as Student's t has it.
        spread = (1 + 8 / len(own)) * own.std(dim=0)
        limit = torch.maximum(_ODD * spread, own.abs().quantile(_ODD_QUANTILE, dim=0))
        least_spread, least_odd = torch.tensor([(e.least_spread, e.least_odd) for e in _ASPECTS]).T
        found.spread = torch.maximum(spread, least_spread)
        found.limit = torch.maximum(limit, least_odd) / found.spread
        return found

    def forward(self, looks: Tensor) -> Tensor:
        near = (self._differences(looks) - self.centre) / self.spread
        plain = (looks[:, : len(MEASURES)] - self.measures.mean(dim=0)) / self.spread[:-1]
        return torch.cat([near, plain, near[:, -1:]], dim=1).nan_to_num()

    def deviations(self, looks: np.ndarray) -> np.ndarray:
        return self(torch.from_numpy(looks)).numpy()

    def signs(self, deviations: Tensor) -> Tensor:
        """(n, 2 · aspects) bool: in which ways each image of a batch is unlike.

        Where most of the others have moved one way, they all count, though each might be chance.
        """
        ways = _both_ways(deviations[:, : len(_ASPECTS)])
        odd = ways > self.limit.repeat_interleave(2)
        others = 1 - odd.float().amax(dim=1, keepdim=True)
        count = others.sum()
        beyond = ways > _SHIFTED + _BY_CHANCE / count.sqrt()
        shifted = (others * beyond).sum(dim=0) > (count + 1) / 2
        return odd | shifted | (odd.float().mean(dim=0) > _NEARLY_ALL)

    def compare(self, deviations: np.ndarray | Sequence[np.ndarray]) -> Comparison:
        given = torch.from_numpy(np.array(deviations)).view(-1, 2 * len(_ASPECTS))
        signs, plain = self.signs(given).numpy(), _both_ways(given[:, len(_ASPECTS) :]).numpy()
        if not has_changed(unlike := signs.sum(axis=1) > 0):
            return Comparison(unlike, [])
        # Dim sand may be brighter than its neighbours, which are forests.
        agreed = signs * (plain[unlike].mean(axis=0) > _SHIFTED)
        counts = (agreed if agreed.any() else signs).sum(axis=0)
        most = np.argsort(-counts, kind="stable")[:_NAMED]
        return Comparison(
            unlike, [_NAMES[e] for e in most if counts[e] > _AS_COMMON * counts.max()]
        )

    def _differences(self, looks: Tensor, skip: int = 0) -> Tensor:
        count, near = len(MEASURES), min(_NEIGHBOURS, len(self.points) // FEWEST_DESCRIBED)
        points = F.normalize(looks[:, count:] @ self.projection.float())
        cosines, nearest = (points @ self.points.float().T).topk(near + skip, dim=1)
        distances = (2 - 2 * cosines[:, skip:]).clamp_min(0).sqrt().mean(dim=1, keepdim=True)
        usual = self.measures[nearest[:, skip:]].mean(dim=1)
        return torch.cat([looks[:, :count] - usual, distances], dim=1)
