"""The rows of a table that belong to its training, validation or test part."""

import re
from dataclasses import replace
from pathlib import Path

from twinlens.data.datasets.discovery import is_run_folder
from twinlens.data.datasets.splits import are_alike, part_for, placed, split_of, splits_of
from twinlens.data.datasets.text import plain_path
from twinlens.data.tables.columns import Columns, cell, names_parts
from twinlens.data.tables.sheets import Sheet
from twinlens.data.tables.tools.reading import FILE_NAMES

_MOST_PARTS = 50
_ONLY_OF_PARTS = "split", "subset", "partition", "fold"  # a set or a phase may be an experiment's
_YES, _NO = ("1", "1.0", "true", "yes"), ("0", "0.0", "false", "no")


def sheets_of_part(sheets: list[Sheet], source: Path, flag: str) -> list[Sheet]:
    """Without one for training, a sheet called Validation holds a workbook's drop-down lists."""
    if "train" not in splits_of(sheet.name for sheet in sheets).values():
        return sheets
    read, notice = part_for(flag, sheets, lambda sheet: sheet.name, source)
    return [each._replace(notices=(*each.notices, *filter(None, [notice]))) for each in read]


def rows_of_part(columns: Columns, source: Path, flag: str) -> Columns:
    """With the rows that the flag reads, each with its part."""
    parts = _in_a_column(columns) or [row.part for row in columns.body]
    # In a run's tables, and in answers to it, the user chose each path.
    is_chosen = flag in ("--add", "--audit") or is_run_folder(
        str(source.parent).removesuffix("earlier-tables")
    )
    if not any(parts) and (source.name in FILE_NAMES or not is_chosen):
        places = placed([plain_path(cell(row, columns.path)) for row in columns.body])
        pairs = zip(places, map(columns.label_of, columns.body), strict=True)
        parts = [place.part if place.part != label else "" for place, label in pairs]
    if not any(parts):
        return columns
    rows = [row._replace(part=part) for row, part in zip(columns.body, parts, strict=True)]
    read, notice = part_for(flag, rows, lambda row: row.part, columns.where, columns.label_of)
    own = {row.part for row in read}
    others = frozenset(cell(row, columns.path) for row in rows if row.part not in own)
    notices = [*columns.notices, *filter(None, [notice])]
    return replace(columns, body=read, notices=notices, elsewhere=others)


def _in_a_column(columns: Columns) -> list[str]:
    """One whose heading says so, or else the only one with a training part and another."""
    unnamed = []
    for column in range(columns.width):
        first = {cell(row, column) for row in columns.body[: 2 * _MOST_PARTS]}
        if column in (columns.path, columns.label) or len(first) > _MOST_PARTS:
            continue
        heading = "".join(columns.header[column : column + 1])
        cells = [cell(row, column) for row in columns.body]
        cells = _from_marks(heading, cells) or cells
        if len(names := set(cells) - {"", heading}) > _MOST_PARTS:
            continue
        found = set(splits_of(names).values())
        if not found & {"test", "validation"}:
            continue
        is_clear = "train" in found or None not in found or heading.lower() in _ONLY_OF_PARTS
        if names_parts(heading) and is_clear:
            return cells
        if "train" in found and are_alike(filter(split_of, names)):
            unnamed.append(cells)
    return unnamed[0] if len(unnamed) == 1 else []


def _from_marks(heading: str, cells: list[str]) -> list[str]:
    """Of a column such as fastai's is_valid. If most rows are valid, that is their quality."""
    split = split_of(heading) if re.match("is[ _]?[tv]", heading, re.IGNORECASE) else None
    if not split or not {each.lower() for each in cells} <= {*_YES, *_NO}:
        return []
    parts = [
        split if each.lower() in _YES else "test" if split == "train" else "train" for each in cells
    ]
    return [] if 2 * parts.count("validation") >= len(parts) else [*parts]
