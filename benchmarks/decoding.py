"""Preparing 12-megapixel JPEGs, against a full decode and resize with Pillow.

    python benchmarks/decoding.py

Both sides read the same generated photographs in alternating rounds. Time is CPU time, so that
twinlens's threads earn it nothing, and its side includes writing the cache and the thumbnails.
"""

import argparse
import contextlib
import io
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.cache.preparing import prepare
from twinlens.data.datasets.discovery import find_images
from twinlens.data.images.preprocessing import Preprocessing

WIDTH, HEIGHT = 4032, 3024
REQUIRED_RATIO = 2


def photograph(seed: int) -> Image.Image:
    """Detail at every scale and sensor grain, so that the file is as large as a phone's."""
    random = np.random.default_rng(seed)
    scene = Image.fromarray(random.integers(0, 256, (6, 8, 3), dtype=np.uint8))
    for divisor, share in ((84, 0.3), (21, 0.2), (6, 0.15)):
        size = WIDTH // divisor, HEIGHT // divisor
        detail = Image.fromarray(random.integers(0, 256, (size[1], size[0], 3), dtype=np.uint8))
        scene = Image.blend(scene.resize(size, Image.Resampling.BICUBIC), detail, share)
    grain = Image.fromarray(random.integers(0, 256, (HEIGHT, WIDTH), dtype=np.uint8))
    return Image.blend(
        scene.resize(grain.size, Image.Resampling.BILINEAR), grain.convert("RGB"), 0.04
    )


def decode_in_full(path: Path, size: int) -> np.ndarray:
    with Image.open(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--size", type=int, default=224)
    options = parser.parse_args()
    reading, preprocessing = ReadingSettings(), Preprocessing(options.size)
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{number:03}.jpg") for number in range(options.images)]
        for number, path in enumerate(paths):
            photograph(number).save(path, quality=92)
        megabytes = statistics.fmean(path.stat().st_size for path in paths) / 1e6
        theirs, ours = [], []
        for round_number in range(options.rounds):
            started = time.process_time()
            expected = [decode_in_full(path, options.size) for path in paths]
            theirs.append(len(paths) / (time.process_time() - started))
            started = time.process_time()
            with contextlib.redirect_stderr(io.StringIO()):
                images = find_images(paths, reading).images
                cache = Path(scratch, f"run-{round_number}", "cache")
                prepared = prepare(
                    images, cache, [preprocessing], reading, thumbnails=cache.parent / "thumbnails"
                )
            ours.append(len(paths) / (time.process_time() - started))
        difference = np.abs(prepared.pixels[0].read(slice(None)).astype(int) - expected).mean()

    print(f"{len(paths)} JPEGs of {WIDTH}x{HEIGHT} px and {megabytes:.1f} MB, to {options.size} px")
    for name, rates in (("full decode and resize", theirs), ("twinlens", ours)):
        middle = statistics.median(rates)
        print(f"{name:<24}{middle:5.1f} images a CPU second ({min(rates):.1f} to {max(rates):.1f})")
    ratio = statistics.median(ours) / statistics.median(theirs)
    print(f"ratio {ratio:.2f}; the pixels differ by {difference:.2f} of 255 on average")
    return 0 if ratio >= REQUIRED_RATIO and difference < 2 else 1


if __name__ == "__main__":
    sys.exit(main())
