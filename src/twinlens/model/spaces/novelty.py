"""Whether new images look like earlier ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
import torch

from twinlens.model.spaces.features import Features, sample_positions
from twinlens.model.spaces.neighbours import landmark_distance, nearest, without_self
from twinlens.model.spaces.space import familiarity_of, unit

_MOST_EARLIER, _MOST_NEW, _FOR_CLUSTERS = 10_000, 100, 4096
_EARLIER_FOR_EACH_NEW = 20  # so that new images of one class are still a minority in it
_NEIGHBOURS = 5
_BY_CHANCE = 0.02  # of like images, of which 1% lie beyond a reach that is itself an estimate
_LEAST_FAR, _LEVEL, _LEAST_APART = 0.1, 1e-3, 0.25


@dataclass(frozen=True)
class Novelty:
    """Shares of the new images."""

    far: float
    """Further from the earlier images' clusters than 99% of those are: another kind of picture."""
    apart: float
    """With mostly new ones for neighbours: the same kind, from another camera or day."""
    is_clear: bool
    strangest: int  # a position among the new images

    @classmethod
    def of(cls, earlier: Features, new: Features) -> Self:
        known = earlier.read(sample_positions(len(earlier), _MOST_EARLIER))
        rows, centre = sample_positions(len(new), _FOR_CLUSTERS), known.mean(axis=0)
        known, found = known - centre, new.read(rows) - centre
        landmarks, (reach, _) = familiarity_of(known[sample_positions(len(known), _FOR_CLUSTERS)])
        distances = landmark_distance(*map(torch.from_numpy, (found, landmarks))).numpy()
        count = int((distances > reach).sum())
        # Half of the sample measures the reach, and any image may exceed the furthest of a few.
        chance = scipy.stats.binom.sf(count - 1, len(rows), min(_BY_CHANCE + 6 / len(known), 1))
        far, apart = count / len(rows), _share_apart(known, found)
        is_clear = (far >= _LEAST_FAR and chance < _LEVEL) or apart >= _LEAST_APART
        return cls(far, apart, bool(is_clear), rows[np.argmax(distances)])


def _share_apart(known: np.ndarray, found: np.ndarray) -> float:
    most = min(_MOST_NEW, len(known) // _EARLIER_FOR_EACH_NEW)
    if (count := min(most, len(found))) <= _NEIGHBOURS:
        return 0.0
    points = unit(np.vstack([found[sample_positions(len(found), count)], known]))
    neighbours = without_self(nearest(points[:count], points, _NEIGHBOURS + 1)[1])
    return float(((neighbours < count).mean(axis=1) > 0.5).mean())
