"""scikit-learn's handwritten digits."""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from twinlens.data.tables.writing import write_table
from twinlens.jobs.demos.files import save_image

_LABELS_A_CLASS = 3
_TEST_IMAGES = 400
_SIDE = 32


def write_digits(folder: Path) -> None:
    """`images/` without labels, `test/CLASS/`, and last of all `labels.csv`."""
    digits = load_digits()
    labelled: list[tuple[str, str]] = []
    for place, row in enumerate(np.random.default_rng(0).permutation(len(digits.target))):
        label = str(digits.target[row])
        name = f"{f'test/{label}' if place < _TEST_IMAGES else 'images'}/{place:04d}.png"
        if place >= _TEST_IMAGES and sum(had == label for _, had in labelled) < _LABELS_A_CLASS:
            labelled.append((name, label))
        ink = Image.fromarray((255 - digits.images[row] * 255 / 16).round().astype(np.uint8))
        save_image(folder / name, ink.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC))
    write_table(folder / "labels.csv", ("path", "label"), labelled)
