"""Check `read_image` on a set of awkward image files with known pixels.

    python benchmarks/formats.py FOLDER

FOLDER holds `index.csv` (`path`, `expected`, `kind`, `note`) and the files that it names.
"""

import argparse
import csv
import re
import sys
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

import twinlens

LOSSY_SUFFIXES = {".jpg", ".mpo", ".webp", ".avif", ".avifs", ".heic", ".heif", ".jp2"}


def fault_in(folder: Path, row: dict[str, str]) -> str | None:
    path = folder / row["path"]
    try:
        image = twinlens.read_image(path)
    except twinlens.InputError as error:
        return str(error)
    if not row["expected"]:
        return fault_in_order(path, np.asarray(image))
    expected = Image.open(folder / row["expected"])
    stated = re.search(r"upright size (\d+)x(\d+)", row["note"])
    size = (int(stated[1]), int(stated[2])) if stated else expected.size
    if image.size != size:
        return f"size {image.size}, not {size}"
    shrunk = image.resize(expected.size, Image.Resampling.LANCZOS)
    difference = np.abs(np.asarray(shrunk, int) - np.asarray(expected, int))
    lossy = path.suffix in LOSSY_SUFFIXES or "JPEG" in row["note"]
    if difference.mean() > 3 or (not lossy and difference.max() > 2):
        return f"differs by {difference.mean():.2f} on average and {difference.max()} at most"
    return None


def fault_in_order(path: Path, shown: np.ndarray) -> str | None:
    """With no one right scaling, a brighter stored value must never come out darker."""
    stored = tifffile.imread(path) if path.suffix.startswith(".tif") else Image.open(path)
    by_stored_value = shown[..., 0].ravel()[np.argsort(stored, axis=None)].astype(int)
    if shown.max() - shown.min() < 128:
        return f"shown from {shown.min()} to {shown.max()} only"
    return "the order of greys is not kept" if (np.diff(by_stored_value) < 0).any() else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    with (folder / "index.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    faults = {row["path"]: fault for row in rows if (fault := fault_in(folder, row))}
    for path, fault in faults.items():
        print(f"{path}: {fault}")
    print(f"{len(rows) - len(faults)} of {len(rows)} files are read correctly.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
