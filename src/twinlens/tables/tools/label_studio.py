"""Label Studio: its JSON, JSON-MIN and CSV exports in, and tasks with predictions out."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from twinlens.tables.sheets import Sheet
from twinlens.tables.tools.records import ANNOTATOR, sheet_of

TOOL = "Label Studio"
MARK = '[\n{"predictions": [{"model_version": "twinlens"'  # how `tasks_text` begins
_OF_EVERY_EXPORT = {"annotation_id", ANNOTATOR, "lead_time"}
_BOOKKEEPING = {"id", "annotation_id", "created_at", "updated_at", "lead_time", "agreement"}
_IMAGE, _CHOICE = "image", "choice"  # as its template for image classification names them

Record = Mapping[str, Any]


def is_task(record: Record) -> bool:
    return isinstance(record.get("data"), dict)


def is_flat(keys: Sequence[str]) -> bool:
    """JSON-MIN and CSV have a row for each annotation, and none for a cancelled one."""
    return set(keys) >= _OF_EVERY_EXPORT


def from_tasks(tasks: Sequence[Record]) -> Sheet:
    """A model's predictions are no labels. A task's ground truth overrules its other answers."""
    return from_flat([(at, each) for at, task in enumerate(tasks, 1) for each in _answers(task)])


def from_flat(records: Sequence[tuple[int, Record]]) -> Sheet:
    tidy = [
        (number, {key: _chosen(value) for key, value in each.items() if key not in _BOOKKEEPING})
        for number, each in records
    ]
    answered = {key for _, each in tidy for key, value in each.items() if value} - {ANNOTATOR}
    unanswered = {} if len(answered) > 1 else {_CHOICE: None}  # or there would be no such column
    return sheet_of([(number, unanswered | each) for number, each in tidy], TOOL)


def tasks_text(answers: Sequence[tuple[str, list[str], float]], address: str) -> str:
    """For each image's name, its labels and the confidence in them."""
    control = {"from_name": _CHOICE, "to_name": _IMAGE, "type": "choices"}
    tasks = [
        {
            "predictions": [
                {
                    "model_version": "twinlens",
                    "score": round(confidence, 6),
                    "result": [control | {"value": {"choices": labels}}] if labels else [],
                }
            ],
            "data": {_IMAGE: address + quote(name, errors="surrogateescape")},
        }
        for name, labels, confidence in answers
    ]
    return "[\n" + ",\n".join(map(json.dumps, tasks)) + "\n]\n"


def interface(classes: Sequence[str], exclusive: bool) -> str:
    """The labelling configuration that those tasks need."""
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name=_IMAGE, value=f"${_IMAGE}")
    choice = "single" if exclusive else "multiple"
    choices = ElementTree.SubElement(view, "Choices", name=_CHOICE, toName=_IMAGE, choice=choice)
    for name in classes:
        ElementTree.SubElement(choices, "Choice", value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode")


def _answers(task: Record) -> Iterator[Record]:
    given = task.get("annotations") or task.get("completions") or []
    given = [each for each in given if not (each.get("was_cancelled") or each.get("skipped"))]
    data = {key: value for key, value in task["data"].items() if isinstance(value, str)}
    data = {key: value for key, value in data.items() if "/" in value or "." in value}
    for each in [each for each in given if each.get("ground_truth")] or given or [{}]:
        by = each.get("completed_by")
        results = (r for r in each.get("result") or [] if r.get("type") in ("choices", "taxonomy"))
        chosen = {r["from_name"]: r["value"] for r in results if "x" not in r["value"]}  # no box's
        yield (
            data | chosen | {ANNOTATOR: by.get("email") or by["id"] if isinstance(by, dict) else by}
        )


def _chosen(value: Any) -> Any:
    """Several choices are an object, which the CSV holds as JSON."""
    if isinstance(value, str) and value.startswith(('{"', '[{"')):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        value = value[0]
    if isinstance(value, dict) and "taxonomy" in value:
        return ["/".join(path) for path in value["taxonomy"]]
    if isinstance(value, dict) or (
        isinstance(value, list) and any(isinstance(v, dict) for v in value)
    ):
        return value.get("choices") if isinstance(value, dict) else None  # or it is a region
    return value
