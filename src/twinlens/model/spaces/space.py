"""The space in which labels spread: unit vectors of the embeddings' main axes, with neighbours."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from scipy import linalg, sparse

from twinlens.model.spaces.features import Features, chunks, sample_positions, side_by_side
from twinlens.model.spaces.neighbours import (
    landmark_distance,
    nearest,
    neighbour_graph,
    neighbours_within,
)

AXES = 128
_DETAILED_AXES = 512
_CANDIDATE_NEIGHBOURS = 40  # the graph links the nearest 10 of them, by whichever metric is best
_FITTED_ON = 10_000
_LANDMARKS = 128
_MOST_ANCHORS = 12_000
_ANCHOR_LINKS = 10

_SHRINKAGE = 0.1  # of the weak axes' mean variance, added to every axis


@dataclass(frozen=True)
class WeakAxes:
    """A sample of the images with the weak axes of their embeddings, which the points leave out.

    Each such axis is mostly noise, and would blur who is whose neighbour. Over thousands of images,
    together they still tell classes apart.
    """

    rows: np.ndarray  # (m,), in order
    values: np.ndarray  # (m, d)
    whitener: np.ndarray  # (d, k): after it, the values' shrunken second moments are the identity

    @classmethod
    def of(cls, rows: np.ndarray, values: np.ndarray, axes: np.ndarray) -> "WeakAxes":
        """`axes` (d, k) project the values to where every direction is shrunk alike."""
        count, width = len(values), axes.shape[1]
        moments = (axes.T @ (values.T @ values) @ axes).astype(np.float64) / count
        # With few images the moments are mostly noise, so they are shrunk further.
        floor = (_SHRINKAGE + width / count) * max(np.trace(moments), 1e-3) / width
        root = linalg.cholesky(moments + floor * np.eye(width), lower=True, check_finite=False)
        whitener = linalg.solve_triangular(
            root.astype(np.float32), axes.T, lower=True, check_finite=False
        )
        return cls(rows, values, whitener.T)


@dataclass(frozen=True)
class Space:
    parts: tuple[Features, ...]
    centre: np.ndarray  # (d,)
    projection: np.ndarray  # (d, r)
    points: np.ndarray  # (n, r), of unit length
    detailed_axes: np.ndarray  # (d, k): like `projection`, with the weaker axes too
    was_taught: Callable[[np.ndarray], np.ndarray] = lambda rows: np.zeros(len(rows), bool)
    """Whether these points' labels trained one of its encoders."""
    _details: dict[int, WeakAxes] = field(default_factory=dict)  # by their count of images

    def may_score(self, rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Which of these labels are of a group that trained none of its encoders."""
        return ~np.isin(groups, groups[self.was_taught(rows)])

    @cached_property
    def neighbours(self) -> np.ndarray:
        """(n, k) rows, nearest first."""
        return neighbours_within(self.points, _CANDIDATE_NEIGHBOURS)

    @cached_property
    def graph(self) -> sparse.csr_array:
        return neighbour_graph(self.points, self.neighbours)

    @cached_property
    def smoothed(self) -> np.ndarray:
        """The points, averaged over their surroundings in the graph: what each is an example of."""
        return self._smooth(steps=2)

    @cached_property
    def anchors(self) -> tuple[np.ndarray, np.ndarray]:
        """The points that a model keeps to place new images in the graph, and each one smoothed."""
        rows = sample_positions(len(self.points), _MOST_ANCHORS)
        return self.points[rows], self._smooth(steps=3)[rows]

    @cached_property
    def anchor_links(self) -> np.ndarray:
        """Each point's nearest anchors, (n, k)."""
        count, links = len(self.points), self.within_class(_ANCHOR_LINKS)
        if count <= _MOST_ANCHORS:
            return np.c_[np.arange(count, dtype=np.int32), self.neighbours[:, : links - 1]]
        return nearest(self.points, self.anchors[0], links)[1]

    def surroundings(self, rows: np.ndarray) -> np.ndarray:
        """The mean of the nearest smoothed anchors, which a new image has too."""
        links, smoothed = map(torch.from_numpy, (self.anchor_links[rows], self.anchors[1]))
        return torch.nn.functional.embedding_bag(links, smoothed, mode="mean").numpy()

    def within_class(self, neighbours: int) -> int:
        """So many neighbours, or fewer in a small set, where they would reach other classes."""
        return min(neighbours, len(self.points) // 10 + 1)

    def reach(self, rows: np.ndarray, neighbour: int) -> np.ndarray:
        """How far each of these points is from its so-manieth neighbour."""
        unique, places = np.unique(rows, return_inverse=True)
        farthest = self.neighbours[unique, self.within_class(neighbour) - 1]
        return self.distances(unique, farthest)[places]

    def distances(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self.points[rows] - self.points[others], axis=1)

    @cached_property
    def familiarity(self) -> tuple[np.ndarray, np.ndarray]:
        """The classifier's `landmarks` and `familiar_range`.

        Distances are taken before the projection, which would hide what is new about an image.
        """
        sample = side_by_side(self.parts, sample_positions(len(self.points), 4096))
        return familiarity_of(sample - self.centre)

    def place(self, embeddings: np.ndarray) -> np.ndarray:
        """The points of any embeddings."""
        return unit((embeddings - self.centre) @ self.projection)

    def scaled(self, embeddings: np.ndarray) -> np.ndarray:
        """Any embeddings whole, (n, d), centred and divided as their points are."""
        centred = embeddings - self.centre
        centred /= _lengths(centred @ self.projection)
        return centred

    def scaled_at(self, rows: np.ndarray) -> np.ndarray:
        return self.scaled(side_by_side(self.parts, rows))

    def detail(self, most: int) -> WeakAxes:
        """Of up to so many images."""
        if (count := min(most, len(self.points))) not in self._details:
            rows = sample_positions(len(self.points), count)
            self._details[count] = WeakAxes.of(rows, self.scaled_at(rows), self.detailed_axes)
        return self._details[count]

    def _smooth(self, steps: int) -> np.ndarray:
        smoothed = self.points
        for _ in range(steps):
            smoothed = self.graph @ smoothed
            smoothed /= np.sqrt(np.einsum("nr,nr->n", smoothed, smoothed) + 1e-24)[:, None]
        return smoothed


def build_space(parts: Sequence[Features]) -> Space:
    """Several encoders' embeddings stand side by side, with equal weight."""
    count = len(parts[0])
    sample = sample_positions(count, _FITTED_ON)
    found = (principal_axes(p.read(sample), p.whitening, AXES, _DETAILED_AXES) for p in parts)
    centres, *projections = zip(*found, strict=True)
    projection, detailed = (linalg.block_diag(*each) for each in projections)
    points = np.empty((count, projection.shape[1]), np.float32)
    space = Space(tuple(parts), np.concatenate(centres), projection, points, detailed)
    for positions in chunks(count):
        points[positions] = space.place(side_by_side(parts, positions))
    return space


def familiarity_of(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cluster centres, and the distances from them at which an image is unusual and alien."""
    sample = np.random.default_rng(0).permutation(centred)
    # Half places the landmarks; the other half shows how far from them new images fall.
    placing, measuring = sample[::2], sample[1::2] if len(sample) > 1 else sample
    landmarks = k_means(placing, min(_LANDMARKS, max(len(placing) // 4, 1)))[0]
    distances = landmark_distance(torch.from_numpy(measuring), torch.from_numpy(landmarks))
    typical, near = np.quantile(distances.numpy(), [0.5, 0.99])
    far = near + max(0.5 * (near - typical), 0.1 * near, 1e-6)
    return landmarks, np.array([near, far], np.float32)


def principal_axes(
    sample: np.ndarray, whitening: float, axes: int = AXES, *more_axes: int
) -> tuple[np.ndarray, ...]:
    """The mean (d,), and for each number of axes a projection (d, r).

    Each axis is divided by its spread to the power `whitening`, and all by one factor, so that the
    sample's mean square length is 1.
    """
    centre = sample.mean(axis=0)
    centred, kept = sample - centre, max(len(sample) - 1, 1)
    covariance = (centred.T @ centred).astype(np.float64) / len(sample)
    variances, directions = (each[..., ::-1][..., :kept] for each in np.linalg.eigh(covariance))
    variances = np.maximum(variances, max(1e-6 * variances[0], 1e-12))

    def projection(count: int) -> np.ndarray:
        gains = variances[:count] ** (-whitening / 2)
        gains /= np.sqrt((variances[:count] * gains**2).sum())
        return (directions[:, :count] * gains).astype(np.float32)

    return centre, *map(projection, (axes, *more_axes))


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / _lengths(vectors)


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def k_means(points: np.ndarray, count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Centres (count, d) and each point's cluster. Exact copies may leave fewer centres."""
    from sklearn.cluster import KMeans

    count = min(count, len(np.unique(points, axis=0)))
    # In float64, the order in which threads add their sums cannot change the float32 result.
    fitted = KMeans(count, n_init=1, max_iter=25, random_state=seed).fit(points.astype(np.float64))
    return fitted.cluster_centers_.astype(np.float32), fitted.labels_
