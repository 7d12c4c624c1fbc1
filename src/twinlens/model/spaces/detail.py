"""A sample of the images with the weak axes of their embeddings, which the points leave out.

Each such axis is mostly noise, and would blur who is whose neighbour. Over thousands of images,
together they still tell classes apart.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

_SHRINKAGE = 0.1  # of the mean variance, added to every axis


@dataclass(frozen=True)
class Detail:
    rows: np.ndarray  # (m,), in order
    values: np.ndarray  # (m, d)
    whitener: np.ndarray  # (d, k): after it, the values' shrunken second moments are the identity

    @classmethod
    def of(cls, rows: np.ndarray, values: np.ndarray, axes: np.ndarray) -> "Detail":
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
