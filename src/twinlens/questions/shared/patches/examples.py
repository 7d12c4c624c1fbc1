"""Reading a run's images again, and splitting its examples to hold some out."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from torch import Tensor

from twinlens.data.cache.fingerprints import checksums_of
from twinlens.data.datasets.sources import ImageRef, Skipped
from twinlens.data.tables.labels import LabelledImage
from twinlens.errors import InputError
from twinlens.model.patches.reading import PatchReader, Read
from twinlens.runs.manifest import Entry

Loaded = TypeVar("Loaded")


def require_files(examples: Sequence[LabelledImage], own: Sequence[ImageRef]) -> None:
    """A run keeps no pixels, and so cannot do without its examples or most of its images."""
    gone = [image for image in own if not Path(image.path).exists()]
    needed = [item.image for item in examples if not Path(item.image.path).exists()]
    if needed or 2 * len(gone) > len(own):
        raise InputError(
            f"Defects and regions are found in the image files, and {(needed or gone)[0].path} is "
            "gone. Put the images back, or repeat the fit command with their new place."
        )


def others_than(examples: Sequence[LabelledImage], own: Sequence[Entry]) -> list[ImageRef]:
    """Nor their copies: people copy their examples into a folder, and leave the originals."""
    images = [item.image for item in examples]
    keys, checksums = {image.key for image in images}, set(checksums_of(images)) - {0}
    return [e.image for e in own if e.image.key not in keys and e.checksum not in checksums]


def required(loaded: Loaded | Skipped) -> Loaded:
    if isinstance(loaded, Skipped):
        raise InputError(
            f"Cannot read the example {loaded.name}: {loaded.reason}. Repair it, or leave it out."
        )
    return loaded


def example_fields(
    reader: PatchReader, images: Sequence[ImageRef], on_patches: Callable[[Tensor], Tensor]
) -> Iterator[Read]:
    return map(required, reader.fields(images, on_patches))


def groups_of(items: Sequence[LabelledImage]) -> np.ndarray:
    """Numbers from 0. An image with no group is one of its own, as are all if they share one."""
    names = [f"group {item.group}" if item.group else item.image.name for item in items]
    groups = np.unique(names, return_inverse=True)[1]
    return groups if groups.any() else np.arange(len(items))


def folds_of(items: Sequence[LabelledImage], most: int) -> np.ndarray:
    """Each item's fold. A group stays whole, and no fold is empty."""
    groups = groups_of(items)
    return np.random.default_rng(0).permutation(groups.max() + 1)[groups] % most
