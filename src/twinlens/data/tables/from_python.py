"""Labels that a Python caller holds in memory, as the rows of a table."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from twinlens.core.system import console
from twinlens.data.datasets.formats import has_image_suffix
from twinlens.data.tables.sheets import cell_text
from twinlens.data.tables.tags import NONE
from twinlens.errors import InputError

_HEADER = "path", "label", "group"
_POSITIONS = "path", "image", "position", "index"
_TYPES = (
    "Give a path, a dict from image to label, a list of (image, label) pairs, or a DataFrame with "
    "path and label columns. For images in a list, an array or a dataset, also one label for each."
)


def table_of(
    given: Any, flag: str, names: Sequence[str] | None, tags: bool
) -> tuple[list[str], list[list[str]]]:
    """The header and the rows. `names` are the images' in the caller's order, if they have one."""

    def text(value: Any) -> str:
        value = value.tolist() if hasattr(value, "tolist") else value
        is_list = isinstance(value, list | tuple | set | frozenset)
        if is_list and not tags and len(value) > 1:
            raise InputError(f"{flag} gives an image several labels, {value!r}. Add tags=True.")
        return cell_text(value) or (NONE if is_list and tags else "")

    if hasattr(given, "columns"):
        header, cells = _cells_of(given)
        if len(header) == 1 and hasattr(given, "iloc"):  # its index numbers the images
            return table_of(given.iloc[:, 0], flag, names, tags)

        def spelled(column: str, value: Any) -> str:
            if column in _POSITIONS and hasattr(value, "__index__"):
                return _image(value, names, flag)
            return text(value) if "label" in column or "tag" in column else cell_text(value)

        return header, [[*map(spelled, header, row)] for row in cells]
    is_one = isinstance(given, bytes | bytearray) or getattr(given, "ndim", 1) == 0
    wrong_type = InputError(f"{flag} is of type {type(given).__name__}. {_TYPES}")
    if is_one or not isinstance(given, Iterable):
        raise wrong_type
    # A dict and a Series have items.
    is_keyed = hasattr(given, "items") and not _is_in_order(given, flag, names)
    items = list(given.items() if is_keyed else given)  # type: ignore[attr-defined]
    if not items:
        raise InputError(f"{flag} is empty. {_TYPES}")
    if not is_keyed and not _are_pairs(items, names, tags):
        if names is None or any(isinstance(each, Mapping) for each in items):
            raise wrong_type
        items = _beside_images(items, flag, len(names))
    rows = [
        [_image(key, names, flag), text(label), *map(cell_text, more)]
        for key, label, *more in items
    ]
    return list(_HEADER[: max(map(len, items), default=2)]), rows


def _cells_of(frame: Any) -> tuple[list[str], list[Sequence[Any]]]:
    """Of pandas or Polars. An index of names counts as the first column."""
    if not hasattr(frame, "itertuples"):
        columns = [list(frame[name]) for name in frame.columns]
        return [*map(str, frame.columns)], list(zip(*columns, strict=True))
    if frame.index.dtype.kind not in "iu" and "path" not in frame:
        named = frame.rename_axis("path") if frame.index.nlevels == 1 else frame
        frame = named.reset_index(allow_duplicates=True)
    return [*map(str, frame.columns)], list(frame.itertuples(index=False, name=None))


def _is_in_order(given: Any, flag: str, names: Sequence[str] | None) -> bool:
    """Whether it is a Series with one label for each image."""
    if isinstance(given, Mapping) or names is None or len(given) != len(names):
        return False
    if given.index.dtype.kind in "iu" and list(given.index) != list(range(len(names))):
        raise InputError(
            f"{flag} is a Series whose index is not 0, 1, 2 and so on. Give {flag}.tolist() if it "
            f"is in the images' order, or {flag}.to_dict() if its index holds their positions."
        )
    return given.index.dtype.kind in "iu"


def _are_pairs(items: list[Any], names: Sequence[str] | None, tags: bool) -> bool:
    """And not a list of tags, or a row of marks, for each image."""
    for item in items:
        if isinstance(item, str | bytes | Mapping | set) or not hasattr(item, "__len__"):
            return False
        if getattr(item, "ndim", 1) != 1 or len(item) not in (2, 3):
            return False
    if names is None or len(items) != len(names):
        return True
    keys = {cell_text(item[0]) for item in items}
    is_image = (key.isdigit() or has_image_suffix(key) for key in keys)
    return len(keys) == len(items) and (not tags or all(is_image))


def _beside_images(labels: list[Any], flag: str, count: int) -> list[tuple[int, Any]]:
    if len(labels) != count:
        raise InputError(
            f"{flag} has {len(labels):,} values for {count:,} images. Give one for each, with "
            "None where there is no label, or a dict from an image's position to its label."
        )
    rows = [each.tolist() if hasattr(each, "tolist") else each for each in labels]
    widths = {len(row) if isinstance(row, list | tuple) else 0 for row in rows}
    if len(widths) == 1 and min(widths) > 1 and all(x in (0, 1) for row in rows for x in row):
        raise InputError(
            f"{flag} has a row of 0 and 1 for each image, which names no class. Give each image "
            "its label, or a list of its tags."
        )
    unknown = [not isinstance(each, str) and cell_text(each) == "-1" for each in labels]
    if any(unknown):
        console.say(f"In {flag}, -1 is taken as no label.")
    return [
        (at, each)
        for at, each in enumerate(rows)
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
