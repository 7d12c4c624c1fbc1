"""How time and memory grow with the number of images.

    python benchmarks/scaling.py [shards] [million] [crossover]

shards: fit --steps 4 --size 28 on 100,000 images in tar shards, against 10,000.
million: the graph, spreading and suggest on 1,000,000 clustered synthetic embeddings.
crossover: the exact neighbour search against the index, by size.
"""

import argparse
import io
import resource
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from processes import print_table, python

from twinlens.data.cache.arrays import DiskArray
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.classify.linear import fit_linear
from twinlens.model.classify.suggesting import choose_images
from twinlens.model.spaces import neighbours
from twinlens.model.spaces.features import Features, chunks
from twinlens.model.spaces.space import AXES, build_space, unit

IMAGES_A_SHARD = 10_000
CLASSES, LOOKS_A_CLASS, WIDTH = 10, 20, 768


def write_shards(folder: Path, count: int) -> Path:
    """Noisy squares in ten colours. Returns a table with four labels a colour."""
    generator = np.random.default_rng(0)
    colours = generator.uniform(40, 215, (CLASSES, 3))
    folder.mkdir()
    for first in range(0, count, IMAGES_A_SHARD):
        with tarfile.open(folder / f"{first // IMAGES_A_SHARD:03d}.tar", "w") as shard:
            for number in range(first, min(first + IMAGES_A_SHARD, count)):
                pixels = colours[number % CLASSES] + generator.uniform(-40, 40, (32, 32, 3))
                jpeg = io.BytesIO()
                Image.fromarray(pixels.astype(np.uint8)).save(jpeg, "JPEG")
                member = tarfile.TarInfo(f"{number:07d}.jpg")
                member.size = jpeg.tell()
                shard.addfile(member, io.BytesIO(jpeg.getvalue()))
    table = folder.with_suffix(".csv")
    table.write_text("path,label\n" + "".join(f"{n:07d}.jpg,{n % CLASSES}\n" for n in range(40)))
    return table


def shards(scratch: Path, options) -> None:
    rows, fits = [], []
    for count in (options.images // 10, options.images):
        folder = scratch / str(count)
        labels = write_shards(folder, count)
        flags = ("--labels", labels, "--steps", 4, "--size", 28, "--out", scratch / f"run{count}")
        fits.append(python("-m", "twinlens", "fit", folder, *flags))
        rows.append([f"{count:,}", f"{fits[-1].seconds:.0f}", f"{fits[-1].peak_megabytes:.0f}"])
    print_table(["Images", "Seconds", "Peak resident MB"], rows)
    more = fits[1].peak_megabytes - fits[0].peak_megabytes
    print(f"{fits[1].seconds / fits[0].seconds:.1f} times the time, {more:.0f} MB more")


def clustered(count: int, width: int):
    """Chunks of embeddings; row i has class i % CLASSES. A class is a chain of nearby looks."""
    generator = np.random.default_rng(0)
    mixing = generator.normal(size=(48, width)).astype(np.float32)
    looks = generator.normal(size=(CLASSES, 1, 48)) + 0.25 * generator.normal(
        size=(CLASSES, LOOKS_A_CLASS, 48)
    ).cumsum(axis=1)
    for rows in chunks(count):
        centres = looks[rows % CLASSES, generator.integers(LOOKS_A_CLASS, size=len(rows))]
        yield (
            rows,
            (centres + 0.6 * generator.normal(size=centres.shape)).astype(np.float32) @ mixing,
        )


def million(scratch: Path, options) -> None:
    stored = DiskArray.create(scratch / "embeddings.npy", (options.embeddings, WIDTH), np.float32)
    for rows, values in clustered(options.embeddings, WIDTH):
        stored.write(rows[0], values)
    marks = [time.perf_counter()]
    space = build_space([Features(stored)])
    marks.append(time.perf_counter())
    links = space.graph.nnz
    marks.append(time.perf_counter())
    known = LabelIndex.of(list(range(40)), [str(row % CLASSES) for row in range(40)])
    rule, parts = fit_linear(space, known), chunks(len(stored))
    predicted = np.concatenate([rule.scores(space.scaled_at(rows)).argmax(1) for rows in parts])
    marks.append(time.perf_counter())
    chosen = choose_images(space, 40, known.rows)
    marks.append(time.perf_counter())

    sample = np.arange(0, len(predicted), len(predicted) // 200)
    exact = neighbours.nearest(space.points[sample], space.points, 11)[1][:, 1:]
    recall = np.mean(
        [np.isin(e, f).mean() for e, f in zip(exact, space.neighbours[sample], strict=True)]
    )
    stages = ("Projection", "Graph", "Spreading and self-training", "suggest", "All")
    seconds = [*np.diff(marks), marks[-1] - marks[0]]
    print_table(
        ["Stage", "Seconds"], [[s, f"{t:.0f}"] for s, t in zip(stages, seconds, strict=True)]
    )
    print(
        f"{links:,} links, recall of the 10 nearest {recall:.3f}, {len(chosen)} suggested, "
        f"accuracy {(predicted == np.arange(len(predicted)) % CLASSES).mean():.1%}, peak memory "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB"
    )


def crossover(_scratch: Path, _options) -> None:
    rows = []
    for count in (5_000, 10_000, 20_000, 40_000):
        points = unit(np.concatenate([values for _, values in clustered(count, AXES)]))
        started = time.perf_counter()
        neighbours.nearest(points, points, 41)
        middle = time.perf_counter()
        recall = neighbours.indexed_neighbours(points, 41)[1]
        seconds = (middle - started, time.perf_counter() - middle)
        rows.append([f"{count:,}", *(f"{each:.1f}" for each in seconds), f"{recall:.3f}"])
    print_table(["Points", "Exact, s", "Index, s", "Recall"], rows)


def main() -> None:
    parts = {"shards": shards, "million": million, "crossover": crossover}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--embeddings", type=int, default=1_000_000)
    options = parser.parse_args()
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch), options)


if __name__ == "__main__":
    main()
