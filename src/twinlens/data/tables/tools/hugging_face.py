"""Labels in Parquet files, whose classes are numbers that the schema's metadata names."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from twinlens.data.datasets import shards
from twinlens.data.tables.sheets import Sheet, sheet_of
from twinlens.errors import InputError, import_extra

_DAMAGED = OSError, ValueError, LookupError, AttributeError, TypeError, OverflowError


def from_parquet(paths: Sequence[Path], folder: Path, tags: bool) -> Sheet:
    """A shard's name, such as train-00000-of-00002, is its part. Images in the files are named
    from `folder`. The rows are counted through all the files."""
    records = [(path, record) for path in paths for record in _records(path, folder)]
    sheet = sheet_of(enumerate((record for _, record in records), 1), "Parquet", tags)
    pairs = zip(sheet.rows[1:], records, strict=True)
    return sheet._replace(rows=sheet.rows[:1] + [r._replace(part=p.stem) for r, (p, _) in pairs])


def named(value: Any, names: Sequence[str]) -> Any:
    """A class number or a list of them. -1 is no label."""
    if isinstance(value, list):
        return [named(each, names) for each in value]
    return None if value is None or value < 0 else names[value]


def _records(path: Path, folder: Path) -> list[dict[str, Any]]:
    arrow = import_extra("pyarrow", "parquet", f"Reading {path}")
    parquet = import_extra("pyarrow.parquet", "parquet", f"Reading {path}")

    def is_plain(kind: Any) -> bool:
        kind = getattr(kind, "value_type", kind)  # of a list's or a dictionary's items
        is_bytes = arrow.types.is_binary(kind) or arrow.types.is_large_binary(kind)
        return not is_bytes and not arrow.types.is_nested(kind)

    try:
        with parquet.ParquetFile(path) as file:
            schema = file.schema_arrow
            table = file.read([each.name for each in schema if is_plain(each.type)])
        rows: list[dict[str, Any]] = table.to_pylist()
        described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        for column, feature in described.get("info", {}).get("features", {}).items():
            inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            for row in rows if inner.get("_type") == "ClassLabel" else ():
                row[column] = named(row[column], inner["names"])
    except (arrow.ArrowException, *_DAMAGED) as error:
        raise InputError(f"Cannot read the labels in {path} ({error}). Export it again.") from error
    members = shards.list_members(os.fspath(path), path.name).members
    shard = f"{path.relative_to(folder).as_posix()}/"
    try:
        for member in members[:1]:
            shards.read_member(os.fspath(path), member)
    except OSError:
        shard = ""  # it holds only the images' paths
    for member in members if rows else ():
        rows[member.offset] |= {"path": shard + member.name}
    return rows
