"""Reading a run's images again."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from torch import Tensor

from twinlens.data.datasets.sources import ImageRef, Skipped
from twinlens.errors import InputError
from twinlens.model.patches.reading import PatchReader, Read

Loaded = TypeVar("Loaded")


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
