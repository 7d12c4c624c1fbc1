"""The labels.json of FiftyOne's data sets for image classification."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from twinlens.data.tables.sheets import Sheet, sheet_of
from twinlens.data.tables.tools.hugging_face import named
from twinlens.errors import InputError

TOOL = "FiftyOne"


def is_export(content: Mapping[str, Any]) -> bool:
    return isinstance(content.get("labels"), dict)


def from_json(content: Mapping[str, Any], path: Path, tags: bool) -> Sheet:
    """Its keys are paths in the folder `data`, without their suffix."""
    classes = content.get("classes") or []

    def label(target: Any) -> Any:
        if isinstance(target, list):
            return [*map(label, target)]
        if isinstance(target, dict):
            if "bounding_box" in target:
                raise InputError(
                    f"{path} holds boxes. Export them as COCO, and give it to --masks."
                )
            return label(target["label"])
        is_number = classes and target is not None and target not in classes
        return named(int(float(target)), classes) if is_number else target

    copies = {
        (Path(folder) / name).relative_to(path.parent).with_suffix("").as_posix()
        for folder, _, names in os.walk(path.parent / "data")
        for name in names
    }
    records = (
        {"path": f"data/{key}" if f"data/{key}" in copies else key, "label": label(target)}
        for key, target in content["labels"].items()
    )
    return sheet_of(enumerate(records, 1), TOOL, tags)
