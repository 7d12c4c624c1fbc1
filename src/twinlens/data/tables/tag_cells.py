"""How a table's cells list their tags."""

import ast
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from twinlens.data.tables.class_names import first_with_tags
from twinlens.data.tables.tags import TAG_SEPARATOR, joined_tags, tags_in

_PLURALS = "tags", "labels", "attribute_ids"
_LONGEST_LIST = 10_000  # characters


def joins_by_spaces(cells: Sequence[str], header: Sequence[str], column: str) -> bool:
    """As Kaggle's tables do. Under any other heading, a space may be a part of a name."""
    if any(set(cell) & set(";,|[") for cell in cells) or column.lower() not in _PLURALS:
        return False
    has_spaces = any(len(cell.split()) > 1 for cell in cells)
    is_kaggles = any(re.fullmatch("image.?name", name, re.IGNORECASE) for name in header)
    return has_spaces and (is_kaggles or bool(first_with_tags(sorted(set(cells)))))


def tag_reader(by_spaces: bool) -> Callable[[str], str]:
    """From a cell to its tags in their one spelling. An empty cell stays empty."""

    def read(cell: str) -> str:
        if cell.startswith("[") and len(cell) < _LONGEST_LIST:  # as pandas writes a list
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return joined_tags(map(str, ast.literal_eval(cell)))
        return cell and joined_tags(
            tags_in(TAG_SEPARATOR.join(cell.split()) if by_spaces else cell)
        )

    return read
