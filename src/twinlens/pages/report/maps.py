"""The maps of the images: their layout by t-SNE, and where each mark and name goes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from twinlens.core.system import storage

MOST_POINTS = 1200
_CACHE_VERSION = 1
_PERPLEXITY, _STEPS = 20, 400
WIDTH, HEIGHT, _MARGIN = 520, 400, 16
# Each shape comes with its own colour, so that neither has to be told apart alone.
SHAPES = (
    "M-3.4 0a3.4 3.4 0 1 0 6.8 0a3.4 3.4 0 1 0-6.8 0",
    "M-3-3h6v6h-6z",
    "M0-4.2 4 3h-8z",
    "M0-4.3 4.3 0 0 4.3-4.3 0z",
    "M-1.3-4h2.6v2.7H4v2.6H1.3V4h-2.6V1.3H-4v-2.6h2.7z",
    "M0 4.2 4-3h-8z",
    "M0-4.8 1.3-1.7 4.6-1.5 2.1.7 2.8 3.9 0 2.2-2.8 3.9-2.1.7-4.6-1.5-1.3-1.7z",
    "M4.2 0-3 4v-8z",
    "M-2-3.7 0-1.7 2-3.7 3.7-2 1.7 0 3.7 2 2 3.7 0 1.7-2 3.7-3.7 2-1.7 0-3.7-2z",
    "M-4.4-1.9h8.8v3.8h-8.8z",
)
_MOST_NAMES, _LONGEST_NAME = 16, 24
_LETTER_WIDTH, _LINE_HEIGHT = 8.0, 17.0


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


@dataclass(frozen=True)
class Mark:
    position: int
    kind: int  # its class or group
    note: str
    labelled: bool = False


@dataclass(frozen=True)
class Map:
    title: str
    kept: bool
    places: list[list[int]]  # of each mark, in pixels
    names: list[tuple[int, str, int, int]]  # kind, text, x, y


@dataclass(frozen=True)
class Maps:
    kinds: Sequence[str]
    marks: list[Mark]
    views: list[Map]
    width: int = WIDTH
    height: int = HEIGHT


def marker(kind: int) -> tuple[int, int]:
    """Its colour and its shape. The first hundred pairs all differ."""
    count = len(SHAPES)
    return kind % count, (kind + 3 * (kind // count)) % count


def draw_maps(
    kinds: Sequence[str], marks: list[Mark], layouts: Mapping[str, np.ndarray], kept: Sequence[str]
) -> Maps:
    """`layouts` has the marks' places in the unit square, by title. `kept` lists titles."""
    of_kind, views = np.array([mark.kind for mark in marks]), []
    for title, layout in layouts.items():
        places = _MARGIN + layout * (np.array([WIDTH, HEIGHT]) - 2 * _MARGIN)
        names = _names(kinds, of_kind, places)
        views.append(Map(title, title in kept, places.round().astype(int).tolist(), names))
    return Maps(kinds, marks, views)


def _names(
    kinds: Sequence[str], of_kind: np.ndarray, places: np.ndarray
) -> list[tuple[int, str, int, int]]:
    """The largest kinds, each named where its marks are densest, unless another name is there."""
    sizes, names = np.bincount(of_kind), []
    taken: list[tuple[float, float, float]] = []
    for kind in np.argsort(-sizes, kind="stable")[: min(_MOST_NAMES, np.count_nonzero(sizes))]:
        own = places[of_kind == kind][:200]
        close = np.linalg.norm(own[:, None] - own, axis=2) < 45
        x, y = own[close[close.sum(axis=1).argmax()]].mean(axis=0)
        text = kinds[kind]
        text = text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"
        half = _LETTER_WIDTH * len(text) / 2 + 4
        x = min(max(x, half), WIDTH - half)
        for line in y + _LINE_HEIGHT * np.array([0, -1, 1]):
            free = all(abs(x - u) > half + w or abs(line - v) >= _LINE_HEIGHT for u, v, w in taken)
            if free and _MARGIN / 2 < line < HEIGHT - _MARGIN / 2:
                taken.append((x, line, half))
                names.append((int(kind), text, round(x), round(line)))
                break
    return names
