"""Labels that are values, as JSON, Parquet and Python have them, as rows of text."""

import json
import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from twinlens.data.datasets.sources import ImageRef
from twinlens.data.datasets.text import trimmed
from twinlens.data.tables.sheets import Row, Sheet
from twinlens.data.tables.tags import NO_TAGS, TAG_SEPARATOR

ANNOTATOR = "annotator"

Answer = tuple[ImageRef, list[str], float]  # a prediction's labels, and the confidence in them


def cell_text(value: Any) -> str:
    """Several values are joined as tags are. What is missing is empty."""
    value = value.tolist() if hasattr(value, "tolist") else value  # from NumPy or torch
    if isinstance(value, list | tuple | set | frozenset):
        return TAG_SEPARATOR.join(sorted(set(map(cell_text, value)) - {""}))
    if isinstance(value, Mapping):
        return json.dumps(value, default=str)
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(value, Real) and not isinstance(value, int):
        number = float(value)  # pandas holds whole numbers so once one is missing
        return "" if math.isnan(number) else str(int(number) if number.is_integer() else number)
    return trimmed(str(value))


def sheet_of(
    records: Iterable[tuple[int, Mapping[str, Any]]], tool: str, tags: bool = False
) -> Sheet:
    """Each comes with its place in the file. For `tags`, an empty list says that none applies."""
    records = list(records)
    header = list(dict.fromkeys(key for _, each in records for key in each if key != ANNOTATOR))
    rows, with_lists = [Row(0, header)], set[str]()
    for number, record in records:
        lists = {key: value for key, value in record.items() if isinstance(value, list)}
        with_lists |= {key for key, value in lists.items() if len(set(map(str, value))) > 1}
        cells = [
            NO_TAGS if tags and lists.get(key) == [] else cell_text(record.get(key))
            for key in header
        ]
        rows.append(Row(number, cells, cell_text(record.get(ANNOTATOR))))
    return Sheet("", rows if records else [], tool=tool, with_lists=frozenset(with_lists))
