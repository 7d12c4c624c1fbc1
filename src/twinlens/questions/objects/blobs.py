"""Differences of Gaussians: how large the marked objects are, and the plain way to find more."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage, spatial

from twinlens.data.images.preprocessing import scaled
from twinlens.data.marks.objects import Spot

_RADII = 1.5 * 2 ** (np.arange(29) / 4)  # px: from 1.5 to 192
_SEEN_RADIUS = 3  # px; for a larger one, the image is shrunk
_SPREADS = 0.57, 0.88  # in radii; their difference is greatest at the middle of such a disc
_STEPS = np.linspace(-2, 2, 13)  # in radii


def _shrunk_for(image: Image.Image, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """(height, width, 3), and the scale along x and y."""
    small = image.resize(scaled(image.size, min(_SEEN_RADIUS / radius, 1)), Image.Resampling.BOX)
    return np.asarray(small), np.divide(small.size, image.size)


def contrasts(image: Image.Image, places: np.ndarray, radius: float) -> np.ndarray:
    """(places, 3): how a disc of that radius at each differs in colour from its surroundings."""
    small, scale = _shrunk_for(image, radius)
    offsets = np.stack(np.meshgrid(_STEPS, _STEPS), axis=2).reshape(-1, 2)
    inner, outer = (np.exp(-0.5 * (offsets**2).sum(axis=1) / each**2) for each in _SPREADS)
    at = ((places[:, None] + radius * offsets) * scale - 0.5).T[::-1]
    bands = [
        ndimage.map_coordinates(band, at, float, 1, "nearest") for band in np.moveaxis(small, 2, 0)
    ]
    return ((inner / inner.sum() - outer / outer.sum()) @ np.stack(bands)).T


def sides_of(image: Image.Image, spots: Sequence[Spot]) -> np.ndarray:
    """(spots, 2): each one's own, or else those of the disc that stands out most at its place.

    A point alone misleads, so the others of its kind have an equal say, and no disc may reach to
    the next object's centre.
    """
    sides = np.array([each.sides or (np.nan, np.nan) for each in spots], float).reshape(-1, 2)
    if not (unknown := np.isnan(sides[:, 0])).any():
        return sides.clip(1)
    places, kinds = np.array([each[1:3] for each in spots]), np.array([each.kind for each in spots])
    apart = spatial.KDTree(places).query(places, 2)[0][:, 1].clip(_SEEN_RADIUS)
    radii = _RADII[: max(np.searchsorted(_RADII, min(apart.max(), min(image.size) / 2)), 1)]
    found = np.stack([np.linalg.norm(contrasts(image, places, r), axis=1) for r in radii], axis=1)
    fits = radii <= apart[:, None]
    found = found / found.max(axis=1, keepdims=True).clip(1e-6) * fits
    for own in (kinds == kind for kind in set(kinds)):
        best = radii[((found[own] + found[own].mean(axis=0)) * fits[own]).argmax(axis=1)]
        sides[own & unknown] = 2 * best[unknown[own], None]
    return sides.clip(1)


def blobs_in(image: Image.Image, colour: np.ndarray, radius: float) -> np.ndarray:
    """(blobs, 3): the strength, x and y of discs that stand out by that `colour`."""
    small, scale = _shrunk_for(image, radius)
    along, seen = small @ colour.astype(np.float32), radius * scale.mean()
    inner, outer = (ndimage.gaussian_filter(along, each * seen) for each in _SPREADS)
    found = inner - outer
    rows, columns = np.nonzero((found == ndimage.maximum_filter(found, 5)) & (found > 0))
    return np.c_[found[rows, columns], (np.c_[columns, rows] + 0.5) / scale]
