"""Reading a run's images again."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from torch import Tensor

from twinlens.data.datasets.sources import ImageRef, Skipped
from twinlens.data.tables.labels import LabelledImage
from twinlens.errors import InputError
from twinlens.model.patches.reading import PatchReader, Read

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
