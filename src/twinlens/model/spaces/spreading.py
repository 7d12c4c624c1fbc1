"""Label spreading (Zhou et al., 2004) over the graph of nearest neighbours."""

import numpy as np
import torch
from scipy import sparse

ALPHA = 0.99  # how much of its value a point takes from its neighbours
_LINKS = 10
_SHARPNESS = 3  # the power of the cosine that weighs a link
_ROWS_AT_ONCE = 512
_MOST_ITERATIONS = 60
_TOLERANCE = 1e-3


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
    """Scores (n, classes). Each class has the same total, so more labels give it no more weight."""
    seeds = np.zeros((graph.shape[0], class_count), np.float32)
    seeds[rows, targets] = 1
    scores = np.maximum(spread(graph, seeds), 0)
    return scores / np.maximum(scores.sum(axis=0), 1e-30)
