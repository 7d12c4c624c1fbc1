"""Labels that a Python caller holds in memory, as the rows of a table."""

from collections.abc import Iterable, Mapping, Set
from numbers import Integral
from typing import Any

from twinlens.core.system import console
from twinlens.data.datasets.formats import has_image_suffix
from twinlens.data.images.reading import is_pixels
from twinlens.data.tables.columns import path_columns
from twinlens.data.tables.positions import Order
from twinlens.data.tables.sheets import cell_text, plain_value
from twinlens.data.tables.tags import NONE
from twinlens.errors import InputError

_MARKS = "0", "1", "True", "False"
_HEADER = "path", "label", "group"
_POSITIONS = "path", "image", "position", "index"
_TYPES = (
    "Give a path, a dict from image to label, a list of (image, label) pairs, or a DataFrame with "
    "path and label columns. For images in a list, an array or a dataset, also one label for each."
)


def table_of(given: Any, flag: str, order: Order, tags: bool) -> tuple[list[str], list[list[str]]]:
    """The header and the rows."""
    if hasattr(given, "columns") or hasattr(given, "column_names"):
        return _of_frame(given, flag, order, tags)
    is_one = isinstance(given, bytes | bytearray) or getattr(given, "ndim", 1) == 0
    wrong_type = InputError(f"{flag} is of type {type(given).__name__}. {_TYPES}")
    if is_one or not isinstance(given, Iterable):
        raise wrong_type
    items: list[Any] = list(given.items() if isinstance(given, Mapping) else plain_value(given))
    if not items:
        raise InputError(f"{flag} is empty. {_TYPES}")
    if hasattr(given, "iloc"):
        items = _for_each(order.joined(given.index, flag), items, flag)  # type: ignore[attr-defined]
    elif isinstance(given, Mapping) or _are_pairs(items, order, tags):
        order.require_positions([item[0] for item in items], flag)
    elif (
        order.names is None
        or isinstance(given, Set)
        or any(isinstance(each, Mapping) for each in items)
    ):
        raise wrong_type
    else:
        items = _for_each(order.each(len(items), flag), items, flag)
    rows = [
        [order.name(key, flag), _text(label, flag, tags), *map(cell_text, more)]
        for key, label, *more in items
    ]
    return list(_HEADER[: max(map(len, items), default=2)]), rows


def _text(value: Any, flag: str, tags: bool) -> str:
    is_list = isinstance(value := plain_value(value), list | tuple | set | frozenset)
    if is_list and not tags and len(value) > 1:
        raise InputError(f"{flag} gives an image several labels, {value!r}. Add tags=True.")
    return cell_text(value) or (NONE if is_list and tags else "")


def _of_frame(frame: Any, flag: str, order: Order, tags: bool) -> tuple[list[str], list[list[str]]]:
    """Of pandas, Polars or Arrow. Without a column that names the images, its index does."""
    if has_index := hasattr(frame, "iloc"):
        levels = (frame.index.get_level_values(at) for at in range(frame.index.nlevels))
        if frame.index.nlevels > 1 and any(order.are_named_by(each.tolist()) for each in levels):
            frame = frame.reset_index(allow_duplicates=True)
        header, columns = [*map(str, frame.columns)], [each.tolist() for _, each in frame.items()]
    else:
        frame = frame.collect() if hasattr(frame, "collect") else frame
        header = [*(getattr(frame, "column_names", None) or frame.columns)]
        columns = [[*plain_value(frame[name])] for name in header]
    if not (columns and columns[0]):
        raise InputError(f"{flag} is empty. {_TYPES}")
    if len(header) == 1 and not order.are_named_by(columns[0]):
        return table_of(frame.iloc[:, 0] if has_index else columns[0], flag, order, tags)
    keys, unread = _keys(header, columns, frame.index if has_index else None, flag, order)
    kept = [(name, columns[at]) for at, name in enumerate(header) if at not in unread]
    cells = [
        [_text(x, flag, tags) if tags or "label" in name else cell_text(x) for x in own]
        for name, own in kept
    ]
    header = [name for name, _ in kept]
    if keys is not None:
        header, cells = ["path", *header], [[order.name(key, flag) for key in keys], *cells]
    return header, [[*row] for row in zip(*cells, strict=True)]


def _keys(
    header: list[str], columns: list[list[Any]], index: Any, flag: str, order: Order
) -> tuple[list[Any] | None, list[int]]:
    """Each row's image, and the columns that this replaces. None leaves it to the reader."""
    if index is not None and order.are_named_by(index.tolist()) and "path" not in header:
        return order.joined(index, flag), []
    if any(map(order.are_named_by, columns)):
        return None, []
    for at in (header.index(name) for name in _POSITIONS if name in header):
        if all(map(_is_whole, columns[at])):
            is_index = header[at] == "index" and order.index  # from reset_index()
            return order.by_index(columns[at], flag) if is_index else [*map(int, columns[at])], [at]
    ids = path_columns(header)
    if order.names is None:  # a folder, whose files may be numbered
        has_own_index = index is not None and (
            index.dtype.kind not in "iu" or (index.name and not ids)
        )
        is_bare = {name.lower() for name in header} <= {"label", "group"}
        if "path" in header or not (is_bare or has_own_index):
            return None, []
        ids = []
    elif ids and not is_pixels(columns[ids[0]][0]):
        if order.are_files:
            return None, []
        if not order.index or index is None:
            raise InputError(
                f"{flag} has the column {header[ids[0]]}, and images in memory have no such names. "
                "Call it position if it counts them from 0. Else leave it out."
            )
    return order.each(len(columns[0]), flag) if index is None else order.joined(index, flag), ids


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())


def _are_pairs(items: list[Any], order: Order, tags: bool) -> bool:
    """And not a list of tags, or a row of marks, for each image."""
    for item in items:
        if isinstance(item, str | bytes | Mapping | set) or not hasattr(item, "__len__"):
            return False
        if getattr(item, "ndim", 1) != 1 or len(item) not in (2, 3):
            return False
    if order.names is None or len(items) != len(order.names):
        return True
    keys = {cell_text(item[0]) for item in items}
    is_image = (key.isdigit() or has_image_suffix(key) for key in keys)
    return len(keys) == len(items) and (not tags or all(is_image))


def _for_each(keys: list[Any], labels: list[Any], flag: str) -> list[tuple[Any, Any]]:
    rows = [*map(plain_value, labels)]
    widths = {len(row) if isinstance(row, list | tuple) else 0 for row in rows}
    are_marks = (cell_text(each) in _MARKS for row in rows for each in row)
    if len(widths) == 1 and min(widths) > 1 and all(are_marks):
        raise InputError(
            f"{flag} has a row of 0 and 1 for each image, which names no class. Give each image "
            "its label, or a list of its tags."
        )
    pairs = [*zip(keys, rows, strict=True)]
    # As scikit-learn marks an image without a label.
    known = [
        (key, row) for key, row in pairs if isinstance(key, str) or not _is_whole(row) or row != -1
    ]
    if len(known) < len(pairs):
        console.say(f"In {flag}, -1 is taken as no label.")
    return [
        (key, row)
        for key, row in known
        if cell_text(row) or isinstance(row, list | tuple | set) or isinstance(key, str)
    ]
