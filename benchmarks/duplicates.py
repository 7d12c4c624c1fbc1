"""How many planted copies `duplicates` finds, and how many false groups it makes.

    python benchmarks/duplicates.py FOLDER [--images 600] [--copies 20] [--side 110]

Takes FOLDER's first images, adds copies that are shrunk to --side and saved at JPEG quality 70,
and fits three steps at 56 px. Exits with 1 below 95% of the copies, or above two false groups.
"""

import argparse
import random
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from PIL import Image

import twinlens

LEAST_FOUND, MOST_FALSE_GROUPS = 0.95, 2


def plant(source: Path, pool: Path, images: int, copies: int, side: int) -> dict[str, str]:
    """Returns the original of each copy."""
    pool.mkdir()
    files = [Path(shutil.copy(file, pool)) for file in sorted(source.iterdir())[:images]]
    original_of = {}
    for file in random.Random(0).sample(files, copies):
        name = f"copy-{len(original_of)}.jpg"
        with Image.open(file) as image:
            image.thumbnail((side, side))
            image.convert("RGB").save(pool / name, quality=70)
        original_of[name] = file.name
    return original_of


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=600)
    parser.add_argument("--copies", type=int, default=20)
    parser.add_argument("--side", type=int, default=110)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        pool, run = Path(scratch, "pool"), Path(scratch, "run")
        original_of = plant(given.folder, pool, given.images, given.copies, given.side)
        twinlens.fit(pool, out=run, steps=3, size=56, batch_size=16)
        find, started = twinlens.duplicates, time.process_time()
        duplicates = find(run)
        seconds = time.process_time() - started
    groups = defaultdict(set)
    for each in duplicates:
        groups[each.group].add(each.path)
    found = sum(
        any(set(pair) <= group for group in groups.values()) for pair in original_of.items()
    )
    false = [g for g in groups.values() if len({original_of.get(name, name) for name in g}) > 1]
    print(f"{found} of {given.copies} copies, {len(false)} false groups, {seconds:.1f} CPU seconds")
    for group in false:
        print("False:", *sorted(group))
    return int(found < LEAST_FOUND * given.copies or len(false) > MOST_FALSE_GROUPS)


if __name__ == "__main__":
    sys.exit(main())
