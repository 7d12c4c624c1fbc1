"""Which image a label in memory belongs to: by its path, its position, or a pandas index."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from twinlens.data.datasets.formats import has_image_suffix
from twinlens.data.tables.sheets import cell_text
from twinlens.errors import InputError

_BY_PATH = "Index it by the images' paths"
_FEWEST_IN_ORDER = 4  # keys, for their order to be no chance


def index_of(given: Any) -> list[str] | None:
    """A Series's, as text."""
    return [*map(_key, given.index.tolist())] if hasattr(given, "iloc") else None


@dataclass(frozen=True)
class Order:
    """Of the images, as the caller holds them."""

    names: Sequence[str] | None = None  # None for a folder, which has no order
    index: Sequence[str] | None = None  # if they are a Series
    are_files: bool = False  # and so have names of their own
    has_grown: bool = False  # by `add`, whose images have no position

    def name(self, key: Any, flag: str) -> str:
        """Of the image at a path or a position."""
        if isinstance(key, str | os.PathLike):
            return os.fspath(key)
        if not hasattr(key, "__index__") or getattr(key, "ndim", 0) > 0:
            raise InputError(
                f"{flag} names an image by a value of type {type(key).__name__}. Name it by its "
                "path, or by its position among the images."
            )
        if self.names is not None and not 0 <= int(key) < len(self.names):
            last = len(self.names) - 1
            raise InputError(f"{flag} names image {key}. Give a position from 0 to {last:,}.")
        return str(int(key)) if self.names is None else self.names[int(key)]

    def are_named_by(self, values: Sequence[Any]) -> bool:
        """Whether a column holds paths, or the names of the files without their suffixes."""
        texts = [os.fspath(each) for each in values if isinstance(each, str | os.PathLike)]
        if any(map(has_image_suffix, texts)):
            return True
        stems = {Path(name).stem for name in self.names or () if self.are_files and texts}
        return 2 * len(stems.intersection(Path(text).name for text in texts)) > len(values)

    def each(self, count: int, flag: str) -> list[int]:
        """For one value an image."""
        if self.names is None:
            raise InputError(f"{flag} does not name its images. Give it a path column.")
        if count != len(self.names):
            raise InputError(
                f"{flag} has {count:,} values for {len(self.names):,} images. Give one for each, "
                "with None where there is no label, or a dict from position to label."
            )
        return [*range(count)]

    def joined(self, index: Any, flag: str) -> list[Any]:
        """The path or the position of each row of a Series or a frame."""
        keys = index.tolist()
        if all(isinstance(key, str | os.PathLike) for key in keys):
            is_shared = self.index and not {*self.index}.isdisjoint(map(_key, keys))
            return self.by_index(keys, flag) if is_shared else keys
        if self.has_grown:
            raise InputError(
                f"The index of {flag} may count the images of fit, or those of add. {_BY_PATH}."
            )
        if self.index:
            return self.by_index(keys, flag)
        # Row numbers fit numbered files by chance, and a column such as id fits positions so.
        is_named = index.name not in (None, "position", "index")
        if index.nlevels > 1 or is_named != (self.names is None):
            raise InputError(
                f"The index of {flag} does not say which images it means. {_BY_PATH}, or give the "
                "images as a Series with the same index."
            )
        rises = index.is_monotonic_increasing and index.is_unique
        if self.names is not None and not (rises and keys[-1] in range(len(self.names))):
            raise InputError(
                f"The index of {flag} is shuffled, repeats or runs past the images, which have "
                f"none. Give them as a Series with that index. Or give {flag}.tolist() if it is in "
                f"the images' order, or {flag}.to_dict() if its index holds their positions."
            )
        return keys

    def by_index(self, keys: Sequence[Any], flag: str) -> list[int]:
        own, wanted = [*(self.index or ())], [*map(_key, keys)]
        if wanted == own:
            return [*range(len(own))]
        position = {key: at for at, key in enumerate(own)}
        if len(position) < len(own):
            raise InputError(
                f"The images' index repeats, so {flag} cannot be joined by it. Call "
                "reset_index() on the frame that holds both, before you take them from it."
            )
        if lacking := [key for key in wanted if key not in position]:
            raise InputError(
                f"The index of {flag} has {lacking[0]}, which that of the images lacks. Take both "
                f"from the same rows of one frame, or {_BY_PATH.lower()}."
            )
        return [position[key] for key in wanted]

    def require_positions(self, keys: Sequence[Any], flag: str) -> None:
        """And not the index of a Series of images, as `to_dict` gives it."""
        position = {key: at for at, key in enumerate(self.index or ())}
        found = [position.get(_key(key), -1) for key in keys if hasattr(key, "__index__")]
        if len(found) < max(len(keys), _FEWEST_IN_ORDER) or min(found) < 0:
            return
        if found == sorted(found) and [*map(int, keys)] not in (found, [*range(len(keys))]):
            raise InputError(
                f"The numbers in {flag} may be positions, or the index of the images. Give the "
                "Series itself, or name the images by their paths."
            )


def _key(value: Any) -> str:
    return "\t".join(map(cell_text, value)) if isinstance(value, tuple) else cell_text(value)
