"""Each point's nearest neighbours by cosine, their graph, and spreading labels over it."""

import importlib.util
import math
import sys
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from twinlens.core.system import console

# Above this many points faiss, where installed, is faster (benchmarks/scaling.py measures it).
EXACT_UP_TO = 20_000
LEAST_RECALL = 0.9
_RECALL_OF = 11  # a point and its 10 nearest, which the graph links
_RECALL_SAMPLE = 256
_SIMILARITIES_AT_ONCE = 8_000_000
_QUERIES_AT_ONCE = 32_768

ALPHA = 0.99  # how much of its value a point takes from its neighbours
_LINKS = 10
_SHARPNESS = 3  # the power of the cosine that weighs a link
_ROWS_AT_ONCE = 512
_MOST_ITERATIONS = 60
_TOLERANCE = 1e-3


def nearest(queries: np.ndarray, points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The exact top `count` by dot product, nearest first: similarities and rows, (q, count)."""
    count = min(count, len(points))
    similarities = np.empty((len(queries), count), np.float32)
    rows = np.empty((len(queries), count), np.int32)
    table = torch.from_numpy(points).T
    step = max(_SIMILARITIES_AT_ONCE // len(points), 16)
    for at in range(0, len(queries), step):
        top = (torch.from_numpy(queries[at : at + step]) @ table).topk(count)
        similarities[at : at + step], rows[at : at + step] = top.values.numpy(), top.indices.numpy()
    return similarities, rows


def neighbours_within(points: np.ndarray, count: int) -> np.ndarray:
    """The rows of each point's nearest others, (n, count), nearest first."""
    # On macOS, faiss and torch each bring an OpenMP runtime, and two in one process crash it.
    if len(points) > EXACT_UP_TO and sys.platform != "darwin":
        if importlib.util.find_spec("faiss"):
            return without_self(indexed_neighbours(points, count + 1)[0])
        console.say(
            f"Searching {len(points):,} images' neighbours exactly, which is slow at this size. "
            "The 'large' extra installs faiss, which is much faster."
        )
    return without_self(nearest(points, points, count + 1)[1])


def indexed_neighbours(points: np.ndarray, count: int) -> tuple[np.ndarray, float]:
    """Neighbours from an inverted file, and their recall against the exact search on a sample.

    The search visits more cells until that recall is high enough.
    """
    import faiss

    cells = round(2 * math.sqrt(len(points)))
    index: Any = faiss.index_factory(
        points.shape[1], f"IVF{cells},Flat", faiss.METRIC_INNER_PRODUCT
    )
    index.cp.niter, index.cp.max_points_per_centroid, index.cp.min_points_per_centroid = 8, 64, 1
    index.train(points)
    index.add(points)
    sample = points[:: max(len(points) // _RECALL_SAMPLE, 1)]
    # Compared by similarity, since among exact copies any one is as right as another.
    top = min(count, _RECALL_OF)
    farthest = nearest(sample, points, top)[0][:, -1:] - 1e-5
    index.nprobe = 4
    while (recall := float((index.search(sample, top)[0] >= farthest).mean())) < LEAST_RECALL:
        if index.nprobe >= cells:
            break
        index.nprobe = math.ceil(index.nprobe * 1.5)
    rows = np.empty((len(points), count), np.int32)
    # Queries of one cell scan the same lists, which then stay in the CPU's cache.
    order = np.argsort(index.quantizer.assign(points, 1)[:, 0], kind="stable")
    with console.progress("Finding neighbours", len(points)) as bar:
        for at in range(0, len(points), _QUERIES_AT_ONCE):
            some = order[at : at + _QUERIES_AT_ONCE]
            found = index.search(points[some], count)[1]
            rows[some] = np.where(found < 0, found[:, :1], found)
            bar.advance(len(some))
    return rows, recall


def without_self(rows: np.ndarray) -> np.ndarray:
    """Drop each point from its own list, or the last where exact copies have crowded it out."""
    is_self = rows == np.arange(len(rows))[:, None]
    dropped = np.where(is_self.any(axis=1), is_self.argmax(axis=1), rows.shape[1] - 1)
    return rows[np.arange(rows.shape[1]) != dropped[:, None]].reshape(len(rows), -1)


def landmark_distance(centred: Tensor, landmarks: Tensor) -> Tensor:
    """Each row's distance to its nearest landmark, (n,)."""
    nearest = (landmarks.square().sum(dim=1) - 2 * centred @ landmarks.T).amin(dim=1)
    return (nearest + centred.square().sum(dim=1)).clamp_min(0).sqrt()


def neighbour_graph(points: np.ndarray, candidates: np.ndarray) -> sparse.csr_array:
    """Symmetric weights (n, n) that link each point to the most similar of its candidates."""
    count = len(points)
    # In a small set, ten neighbours would reach into other classes.
    links = min(_LINKS, candidates.shape[1], max(count // 10, 2))
    weights, columns = np.empty((count, links), np.float32), np.empty((count, links), np.int32)
    table = torch.from_numpy(points)
    for at in range(0, count, _ROWS_AT_ONCE):
        rows = slice(at, at + _ROWS_AT_ONCE)
        offered = torch.from_numpy(candidates[rows])
        around = torch.nn.functional.embedding(offered, table)
        top = (table[rows, None] @ around.transpose(1, 2))[:, 0].topk(links)
        weights[rows] = (top.values.clamp_min(0.01) ** _SHARPNESS).numpy()
        columns[rows] = offered.gather(1, top.indices).numpy()
    starts = np.arange(count + 1, dtype=np.int32) * links
    directed = sparse.csr_array((weights.ravel(), columns.ravel(), starts), shape=(count, count))
    return sparse.csr_array(directed + directed.T)


def spread(graph: sparse.csr_array, seeds: np.ndarray) -> np.ndarray:
    """Solve (I − αS)·scores = seeds, both (n, c), where S is the degree-normalised graph."""
    scale = (1 / np.sqrt(np.maximum(graph.sum(axis=1), 1e-12))).astype(np.float32)[:, None]
    # Conjugate gradients, for all columns at once.
    scores, residual, direction = np.zeros_like(seeds), seeds.copy(), seeds.copy()
    error = start = np.einsum("nc,nc->c", residual, residual)
    for _ in range(_MOST_ITERATIONS):
        product = direction - ALPHA * scale * (graph @ (scale * direction))
        step = error / np.maximum(np.einsum("nc,nc->c", direction, product), 1e-30)
        scores += step * direction
        residual -= step * product
        error, previous = np.einsum("nc,nc->c", residual, residual), error
        if (error <= _TOLERANCE**2 * start).all():
            break
        direction = residual + error / np.maximum(previous, 1e-30) * direction
    return scores


def spread_labels(
    graph: sparse.csr_array, rows: np.ndarray, targets: np.ndarray, class_count: int
) -> np.ndarray:
    """Label spreading (Zhou et al., 2004): scores (n, classes).

    Each class has the same total, so more labels give it no more weight.
    """
    seeds = np.zeros((graph.shape[0], class_count), np.float32)
    seeds[rows, targets] = 1
    scores = np.maximum(spread(graph, seeds), 0)
    return scores / np.maximum(scores.sum(axis=0), 1e-30)
