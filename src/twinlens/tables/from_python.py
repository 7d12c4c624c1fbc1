"""Labels that a Python caller holds in memory, as the rows of a table."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from twinlens.datasets.formats import has_image_suffix
from twinlens.errors import InputError
from twinlens.system import console
from twinlens.tables.tags import NONE
from twinlens.tables.tools.records import cell_text

Table = tuple[list[str], list[list[str]]]
_HEADER = "path", "label", "group"
_TYPES = (
    "Give a path, a dict from image to label, a list of (image, label) pairs, or a DataFrame with "
    "path and label columns. For images in a list, an array or a dataset, also one label for each."
)


def table_of(given: Any, flag: str, names: Sequence[str] | None, tags: bool) -> Table:
    """`names` are those of the images in the caller's order, if they have one."""

    def text(value: Any) -> str:
        value = value.tolist() if hasattr(value, "tolist") else value
        is_list = isinstance(value, list | tuple | set | frozenset)
        if is_list and not tags and len(value) > 1:
            raise InputError(f"{flag} gives an image several labels, {value!r}. Add tags=True.")
        return cell_text(value) or (NONE if is_list and tags else "")

    if hasattr(given, "columns"):  # a DataFrame
        is_indexed = hasattr(given, "reset_index") and given.index.dtype.kind not in "iu"
        frame = (
            given.rename_axis("path").reset_index() if is_indexed and "path" not in given else given
        )
        columns = [list(frame[name]) for name in frame.columns]
        if len(columns) == 1 and hasattr(frame, "index"):  # its index numbers the images
            return table_of(frame.iloc[:, 0], flag, names, tags)
        header = [str(name) for name in frame.columns]
        spell = [text if "label" in name or "tag" in name else cell_text for name in header]
        return header, [
            [f(v) for f, v in zip(spell, row, strict=True)] for row in zip(*columns, strict=True)
        ]
    if (
        isinstance(given, bytes | bytearray)
        or not isinstance(given, Iterable)
        or getattr(given, "ndim", 1) == 0
    ):
        raise wrong_labels(given, flag)
    is_keyed = hasattr(given, "items")  # a dict or a Series
    items = list(getattr(given, "items", given.__iter__)())
    if not items:
        raise InputError(f"{flag} is empty. {_TYPES}")
    if not is_keyed and not all(_is_pair(each, names, tags) for each in items):
        items = _beside_images(given, items, flag, names)
    width = max(map(len, items))
    rows = [
        [_image(key, names, flag), text(label), *map(cell_text, more)]
        for key, label, *more in items
    ]
    return list(_HEADER[:width]), rows


def wrong_labels(given: object, flag: str) -> InputError:
    return InputError(f"{flag} is of type {type(given).__name__}. {_TYPES}")


def _is_pair(item: Any, names: Sequence[str] | None, tags: bool) -> bool:
    """Two tags are no pair, where there may be a list of tags for each image."""
    if isinstance(item, str | bytes | Mapping | set) or not hasattr(item, "__len__"):
        return False
    if getattr(item, "ndim", 1) != 1 or len(item) not in (2, 3):
        return False
    return not (tags and names) or not isinstance(item[0], str) or has_image_suffix(item[0])


def _beside_images(
    given: object, labels: list[Any], flag: str, names: Sequence[str] | None
) -> list[tuple[int, Any]]:
    if names is None or any(isinstance(each, Mapping) for each in labels):
        raise wrong_labels(given, flag)
    if len(labels) != len(names):
        raise InputError(
            f"{flag} has {len(labels):,} values for {len(names):,} images. Give one for each, with "
            "None where there is no label, or a dict from an image's position to its label."
        )
    unknown = [not isinstance(each, str) and cell_text(each) == "-1" for each in labels]
    if any(unknown):
        console.say(f"In {flag}, -1 is taken as no label.")
    return [
        (at, each)
        for at, each in enumerate(labels)
        if not unknown[at] and (cell_text(each) or isinstance(each, list | tuple | set))
    ]


def _image(key: Any, names: Sequence[str] | None, flag: str) -> str:
    if isinstance(key, str | os.PathLike):
        return os.fspath(key)
    if not hasattr(key, "__index__") or getattr(key, "ndim", 0) > 0:
        raise InputError(
            f"{flag} names an image by a value of type {type(key).__name__}. Name it by its path, "
            "or by its position among the images."
        )
    if names is not None and not 0 <= int(key) < len(names):
        raise InputError(f"{flag} names image {key}. Give a position from 0 to {len(names) - 1:,}.")
    return str(int(key)) if names is None else names[int(key)]
