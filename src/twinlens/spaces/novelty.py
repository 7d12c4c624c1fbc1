"""Whether new images look like earlier ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import stats

from twinlens.spaces.features import Features, sample_positions
from twinlens.spaces.neighbours import landmark_distance
from twinlens.spaces.space import familiarity_of

_JUDGED_ON = 4096
_BY_CHANCE = 0.02  # of like images, of which 1% lie beyond a reach that is itself an estimate
_LEAST_SHARE, _LEVEL = 0.1, 1e-3


@dataclass(frozen=True)
class Novelty:
    share: float
    """Of the new images: those further from the earlier ones' clusters than 99% of those are."""
    is_beyond_chance: bool
    strangest: int  # a position among the new images

    @classmethod
    def of(cls, earlier: Features, new: Features) -> Self:
        sample, rows = (sample_positions(len(each), _JUDGED_ON) for each in (earlier, new))
        centre = (known := earlier.read(sample)).mean(axis=0)
        landmarks, (reach, _) = familiarity_of(known - centre)
        centred = torch.from_numpy(new.read(rows) - centre)
        distances = landmark_distance(centred, torch.from_numpy(landmarks)).numpy()
        count = int((distances > reach).sum())
        # Half of the sample measures the reach, and any image may exceed the furthest of a few.
        chance = stats.binom.sf(count - 1, len(rows), min(_BY_CHANCE + 6 / len(sample), 1))
        share = count / len(rows)
        return cls(
            share, bool(share >= _LEAST_SHARE and chance < _LEVEL), rows[np.argmax(distances)]
        )
