"""Points laid out in a plane by t-SNE (van der Maaten and Hinton, 2008)."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from twinlens.core.system import storage

MOST_POINTS = 1200
_CACHE_VERSION = 1
_PERPLEXITY, _STEPS = 20, 400


def lay_out(points: np.ndarray, beside: np.ndarray | None = None) -> np.ndarray:
    """Unit vectors (n, d) to places (n, 2) in the unit square, turned to resemble `beside`."""
    from sklearn.manifold import TSNE

    points = points + np.random.default_rng(0).normal(0, 1e-4, points.shape)  # parts exact copies
    places = np.c_[np.arange(len(points)), np.zeros(len(points))]
    if len(points) > 3:
        perplexity = min(_PERPLEXITY, (len(points) - 1) / 3)
        places = TSNE(perplexity=perplexity, max_iter=_STEPS, random_state=0).fit_transform(points)
    places = places - places.mean(axis=0)
    if beside is not None:
        left, _, right = np.linalg.svd(places.T @ (beside - beside.mean(axis=0)))
        places = places @ left @ right
    low, high = places.min(axis=0), places.max(axis=0)
    # The shorter side is stretched only a little, or islands in a row would be torn apart.
    spans = np.maximum(high - low, 0.75 * (high - low).max() + 1e-12)
    return (0.5 + (places - (low + high) / 2) / spans).astype(np.float32)


def remembered(path: Path, rows: np.ndarray, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """The places of these rows of a run. New labels do not move them, so they are kept."""
    stored = storage.read_cache(path)
    if stored.get("format_version") == _CACHE_VERSION and np.array_equal(stored["rows"], rows):
        return stored["places"]
    places = compute()
    storage.write_arrays(path, format_version=_CACHE_VERSION, rows=rows, places=places)
    return places
