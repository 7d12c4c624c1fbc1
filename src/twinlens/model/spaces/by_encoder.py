"""The space of each of a run's encoders, and of two side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from twinlens.core.settings.refit import ADAPTED, START, TUNED, TUNED_AND_START, Kept
from twinlens.model.spaces.features import Features, sample_positions
from twinlens.model.spaces.neighbours import nearest, without_self
from twinlens.model.spaces.space import Space, build_space
from twinlens.model.splitting import ORDINARY_NEIGHBOUR, are_near

_COPY = 0.03  # a distance that rounding explains

_SAMPLE = 2000
_NEAR_SHARE = 0.1

# "unadapted" is the starting encoder at the adapted one's size. It is compared, and never kept.
SpaceName = Kept | Literal["unadapted"]
UNADAPTED: SpaceName = "unadapted"
ENCODERS_OF: dict[SpaceName, tuple[SpaceName, ...]] = {
    START: (START,),
    ADAPTED: (ADAPTED,),
    "both": (ADAPTED, START),
    UNADAPTED: (UNADAPTED,),
    TUNED: (TUNED,),
    TUNED_AND_START: (TUNED, START),
}


@dataclass(frozen=True)
class Seen:
    rows: np.ndarray
    """The points whose label trained it, or that of another image of their group."""
    embeddings: np.ndarray
    """(k, d): the start's embeddings of the images that did. A file that was copied or moved comes
    back as another image, and only these tell."""
    is_former: np.ndarray
    """(k,): those that have no label now, and so join no label's near-copies."""


@dataclass(frozen=True)
class Taught:
    """The images whose labels trained an encoder, which must never score it."""

    start: Space  # of the starting encoder, in which training has not drawn a class together
    seen: Seen

    def includes(self, rows: np.ndarray) -> np.ndarray:
        points = self.start.points[rows]
        found = np.isin(rows, self.seen.rows) | (_nearest(points, self._placed)[0] <= _COPY)
        if self.seen.is_former.any():
            distances, which = _nearest(points, self._placed[self.seen.is_former])
            pairs = rows, self._stand_ins[which]
            reach = np.minimum(*(self.start.reach(each, ORDINARY_NEIGHBOUR) for each in pairs))
            found |= are_near(distances, reach)
        return found

    def has_picture(self, embeddings: np.ndarray) -> np.ndarray:
        """For the start's embeddings of any images."""
        return _nearest(self.start.place(embeddings), self._placed)[0] <= _COPY

    @cached_property
    def _placed(self) -> np.ndarray:
        return self.start.place(self.seen.embeddings)

    @cached_property
    def _stand_ins(self) -> np.ndarray:
        return _nearest(self._placed[self.seen.is_former], self.start.points)[1]


def _nearest(points: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    which = nearest(points, among, 1)[1][:, 0]
    return np.linalg.norm(points - among[which], axis=1), which


class Spaces:
    """Each is built when first asked for."""

    def __init__(
        self,
        features: Mapping[SpaceName, Features],
        seen: Seen | None = None,
        seen_by_start: Sequence[int] = (),
    ) -> None:
        """`seen` by the tuned encoder, if there is one. The start may come from another run's, and
        the points whose labels trained it there score no space."""
        self.features, self._seen, self.seen_by_start = features, seen, seen_by_start
        untuned = features.keys() - {TUNED}
        self.names = [name for name, own in ENCODERS_OF.items() if set(own) <= untuned]
        """Those that any label may score."""
        self._built: dict[SpaceName, Space] = {}

    def __getitem__(self, name: SpaceName) -> Space:
        if name not in self._built:
            space = build_space([self.features[each] for each in ENCODERS_OF[name]])
            self._built[name] = replace(space, was_taught=partial(self._was_taught, name))
        return self._built[name]

    def _was_taught(self, name: SpaceName, rows: np.ndarray) -> np.ndarray:
        tuned = self.taught.includes(rows) if TUNED in ENCODERS_OF[name] and self.taught else False
        return np.isin(rows, self.seen_by_start) | tuned

    @cached_property
    def taught(self) -> Taught | None:
        return Taught(self[START], self._seen) if self._seen else None

    def reuse(self, other: "Spaces") -> None:
        """Take over what `other` has built of the same points, before an encoder was tuned."""
        self._built |= {name: other._built[name] for name in other.names if name in other._built}

    @cached_property
    def structure_kept(self) -> float | None:
        return structure_kept(self[START], self[ADAPTED]) if ADAPTED in self.features else None


def structure_kept(start: Space, adapted: Space) -> float:
    """The share of the adapted space's neighbours that were already fairly near at the start.

    Learning sharpens the neighbourhoods that the start has. A ruined encoder invents others.
    """
    rows = sample_positions(len(start.points), _SAMPLE)
    before, after = start.points[rows], adapted.points[rows]
    near = min(max(round(_NEAR_SHARE * len(rows)), 8), len(rows) - 1)
    neighbours = without_self(nearest(after, after, min(5, max(near // 4, 1)) + 1)[1])
    farthest = nearest(before, before, near + 1)[0][:, -1:]
    return float((np.einsum("nr,nkr->nk", before, before[neighbours]) >= farthest - 1e-5).mean())
