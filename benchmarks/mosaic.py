"""A mosaic of test images read with --tile, beside its pieces read one by one.

    python benchmarks/mosaic.py RUN SET [--side 6000] [--tile 448]

RUN finds the regions of SET. Memory is the peak of a fresh process.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from processes import print_table, python

from twinlens.data.marks.marks import UNMARKED


def laid_out(pieces: list[np.ndarray], side: int, empty: int) -> np.ndarray:
    """In rows, again and again until the square is full."""
    mosaic = np.full((side, side, *pieces[0].shape[2:]), empty, np.uint8)
    top, left, height = 0, 0, 0
    for piece in itertools.cycle(pieces):
        part = mosaic[top : top + len(piece), left : left + piece.shape[1]]
        part[:] = piece[: part.shape[0], : part.shape[1]]
        left, height = left + piece.shape[1], max(height, len(piece))
        if left >= side:
            top, left, height = top + height, 0, 0
        if top >= side:
            break
    return mosaic


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("set", type=Path)
    parser.add_argument("--side", type=int, default=6000)
    parser.add_argument("--tile", type=int, default=448)
    options = parser.parse_args()
    paths = sorted((options.set / "test").iterdir(), key=lambda path: Image.open(path).height)
    predict = "-m", "twinlens", "predict", options.run

    def maps_in(folder: Path) -> np.ndarray:
        pieces = [np.asarray(Image.open(folder / f"{path.stem}.png")) for path in paths]
        return laid_out(pieces, options.side, UNMARKED)

    with tempfile.TemporaryDirectory() as name:
        work, images = Path(name), [np.asarray(Image.open(path).convert("RGB")) for path in paths]
        Image.fromarray(laid_out(images, options.side, 0)).save(work / "mosaic.tif")
        apart = python(*predict, *paths, "--maps", work / "apart")
        whole = python(
            *predict, work / "mosaic.tif", "--maps", work / "whole", "--tile", options.tile
        )
        found = maps_in(work / "apart"), np.array(Image.open(work / "whole/mosaic.png"))
    truth = maps_in(options.set / "test-masks")
    rows = [
        [
            title,
            f"{100 * (drawn == truth)[truth != UNMARKED].mean():.2f}",
            f"{done.peak_megabytes:.0f}",
            f"{done.seconds:.0f}",
        ]
        for title, drawn, done in zip(("Pieces", "Mosaic"), found, (apart, whole), strict=True)
    ]
    print_table(["Read as", "Pixel accuracy", "Peak memory, MB", "Seconds"], rows)


if __name__ == "__main__":
    main()
