"""Groups of copies among a run's images and any others.

Embeddings cannot tell a copy from a look-alike, so they only propose: each image is compared by
its pixels with its few nearest by embedding, and its few nearest by a small signature.
"""

import hashlib
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.decoders import UnreadableImage
from twinlens.data.images.likeness import SIGNATURE_SIDE, Sketch, orientations, same_picture
from twinlens.data.images.parallel import map_in_threads
from twinlens.data.images.preprocessing import load_thumbnail
from twinlens.model.spaces.features import Features, chunks
from twinlens.model.spaces.neighbours import neighbours_within
from twinlens.model.spaces.space import build_space
from twinlens.runs.fit_run import FitRun

_CANDIDATES = 8  # of each kind, for each image
_LEAST_SIGNATURE_COSINE = 0.9
_SKETCHES_KEPT = 4096
_FLAT_COMPARED_AT = 4096  # px


class Copies:
    """Position i is `images[i]`: the run's rows, then the readable ones of `others`."""

    def __init__(self, run: FitRun, others: Sequence[ImageRef], reading: ReadingSettings) -> None:
        self._run, self._reading = run, reading
        self._preprocessing = run.start.preprocessing
        embedded = run.embed(run.start, others, reading)
        for each in embedded.skipped:
            console.warn(f"{each.name} is not checked: {each.reason}.")
        readable = [others[at] for at in embedded.positions]
        thumbnails = list(
            map_in_threads(lambda image: run.thumbnail(image, reading) or b"", readable)
        )
        present = [at for at, jpeg in enumerate(thumbnails) if jpeg]
        if gone := len(readable) - len(present):
            console.warn(f"{gone:,} test images can no longer be read, and are not checked.")
        self.images = [*run.manifest.own, *(readable[at] for at in present)]
        self._other_thumbnails = [thumbnails[at] for at in present]
        self._features = Features(run.embeddings(run.start.name), np.array(run.manifest.own_ids))
        self._other_embeddings = embedded.embeddings[present]

    def groups(self) -> list[list[int]]:
        """Each in order, and ordered by its first image."""
        joined = DisjointSet(range(len(self.images)))
        distinct, signatures = self._survey(joined)
        if len(distinct) > 1:
            sketch = lru_cache(_SKETCHES_KEPT)(lambda at: Sketch.of(self._thumbnail(at)))
            space = build_space([self._features])
            points = np.vstack([space.points, space.place(self._other_embeddings)])[distinct]
            pairs = distinct[np.concatenate(list(_candidates(points, signatures)))]
            with console.progress("Comparing pixels", len(pairs)) as bar:
                for first, second in pairs.tolist():
                    apart = not joined.connected(first, second)
                    if apart and same_picture(sketch(first), sketch(second)):
                        joined.merge(first, second)
                    bar.advance()
        return sorted(sorted(group) for group in joined.subsets() if len(group) > 1)

    def _survey(self, joined: DisjointSet) -> tuple[np.ndarray, np.ndarray]:
        """Join the exact copies, which would crowd out the near ones among the candidates.

        Returns the position and signature of one image of each kind that has detail to compare.
        """
        first_with: dict[bytes, int] = {}
        flat: dict[int, list[int]] = {}
        distinct: list[int] = []
        signatures = np.empty((len(self.images), SIGNATURE_SIDE, SIGNATURE_SIDE), np.float32)
        with console.progress("Reading thumbnails", len(self.images)) as bar:
            for position in range(len(self.images)):
                jpeg = self._thumbnail(position)
                first = first_with.setdefault(_digest(jpeg), position)
                if first in flat:
                    flat[first].append(position)
                elif first != position:
                    joined.merge(first, position)
                elif (sketch := Sketch.of(jpeg)).is_flat:
                    flat[position] = [position]
                else:
                    signatures[len(distinct)] = sketch.signature
                    distinct.append(position)
                bar.advance()
        self._join_equal([at for same in flat.values() if len(same) > 1 for at in same], joined)
        return np.array(distinct, np.int64), signatures[: len(distinct)]

    def _join_equal(self, flat: list[int], joined: DisjointSet) -> None:
        """Unlike flat images can have one thumbnail, so the originals' pixels must be equal."""
        first_with: dict[bytes, int] = {}
        digests = list(map_in_threads(self._digest_of_original, flat))
        for position, digest in zip(flat, digests, strict=True):
            if digest:
                joined.merge(first_with.setdefault(digest, position), position)
        if gone := digests.count(b""):
            console.warn(f"{gone:,} nearly blank images are not checked, as their files are gone.")

    def _thumbnail(self, position: int) -> bytes:
        ids = self._run.manifest.own_ids
        if position < len(ids):
            return self._run.thumbnails.read(ids[position])
        return self._other_thumbnails[position - len(ids)]

    def _digest_of_original(self, position: int) -> bytes:
        image = self.images[position]
        try:
            shown = load_thumbnail(image, self._preprocessing, self._reading, _FLAT_COMPARED_AT)
        except UnreadableImage:
            return b""
        return _digest(repr(shown.size).encode() + shown.tobytes())


def _candidates(points: np.ndarray, signatures: np.ndarray) -> Iterator[np.ndarray]:
    """Pairs (m, 2) that are near by either measure, and alike in layout some way round."""
    count, flattened = len(points), signatures.reshape(len(signatures), -1)
    near = np.hstack([neighbours_within(each, _CANDIDATES) for each in (points, flattened)])
    orders = orientations(np.arange(SIGNATURE_SIDE**2).reshape(SIGNATURE_SIDE, SIGNATURE_SIDE))
    for rows in chunks(count):
        turned = np.stack([flattened[rows][:, order.ravel()] for order in orders], axis=2)
        cosines = (flattened[near[rows]] @ turned).max(axis=2)  # (rows, candidates)
        at, which = np.nonzero(cosines >= _LEAST_SIGNATURE_COSINE)
        yield np.unique(np.sort(np.c_[rows[at], near[rows[at], which]], axis=1), axis=0)


def _digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=16).digest()
