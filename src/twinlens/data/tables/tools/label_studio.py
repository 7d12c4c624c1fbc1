"""Label Studio: its JSON, JSON-MIN and CSV exports in, and tasks with predictions out."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from twinlens.data.datasets.formats import has_image_suffix
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.tables.sheets import ANNOTATOR, Sheet, sheet_of
from twinlens.errors import InputError

TOOL = "Label Studio"
MARK = '[\n{"predictions": [{"model_version": "twinlens"'  # how `tasks_text` begins
_OF_EVERY_EXPORT = {"annotation_id", ANNOTATOR, "lead_time"}
_BOOKKEEPING = {"id", "annotation_id", "created_at", "updated_at", "lead_time", "agreement"}
_IMAGE, _CHOICE = "image", "choice"  # as its template for image classification names them
_PATH = "path"
_LOOKS_LIKE_IMAGE = re.compile(r"^/data/|^\w[\w-]*://")

Record = Mapping[str, Any]


def is_task(record: Record) -> bool:
    return isinstance(record.get("data"), dict)


def is_flat(keys: Sequence[str]) -> bool:
    """JSON-MIN and CSV have a row for each annotation, and none for a cancelled one."""
    return set(keys) >= _OF_EVERY_EXPORT


def from_tasks(tasks: Sequence[Record], path: Path) -> Sheet:
    """A model's predictions are no labels. A task's ground truth overrules its other answers."""
    records = [(at, each) for at, task in enumerate(tasks, 1) for each in _answers(task)]
    is_answered = any(each.keys() - {_PATH, ANNOTATOR} for _, each in records)
    if not is_answered and any(a.get("result") for task in tasks for a in _annotations(task)):
        raise InputError(f"{path} holds no choices for whole images. Add Choices to the project.")
    return _sheet(records)


def from_flat(records: Sequence[tuple[int, Record]]) -> Sheet:
    """Here a task's data stands beside its answers, so a column called choice comes first."""
    has_choice, tidy = any(_CHOICE in each for _, each in records), []
    for number, each in records:
        image = _image_field(each)
        others = {key: v for key, v in each.items() if key not in (*_BOOKKEEPING, image, _IMAGE)}
        kept = {
            k: v for k, v in others.items() if not has_choice or k in (_CHOICE, ANNOTATOR, "group")
        }
        tidy.append((number, {_PATH: each.get(image)} | (kept if each["annotation_id"] else {})))
    return _sheet(tidy)


def tasks_text(answers: Sequence[tuple[ImageRef, list[str], float]], address: str) -> str:
    """From labels and confidences. A task also holds its file's path, which every export keeps."""
    control = {"from_name": _CHOICE, "to_name": _IMAGE, "type": "choices"}
    tasks = []
    for image, labels, confidence in answers:
        result = [control | {"value": {"choices": labels}}] if labels else []
        prediction = {"model_version": "twinlens", "score": round(confidence, 6), "result": result}
        data = {_IMAGE: address + quote(image.name, errors="surrogateescape"), _PATH: image.place}
        tasks.append({"predictions": [prediction], "data": data})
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


def _sheet(records: Sequence[tuple[int, Record]]) -> Sheet:
    tidy = [(number, {key: _chosen(v) for key, v in each.items()}) for number, each in records]
    answered = {key for _, each in tidy for key, value in each.items() if value}
    unanswered = {} if answered - {_PATH, ANNOTATOR} else {_CHOICE: None}  # or it has no column
    return sheet_of([(number, each | unanswered) for number, each in tidy], TOOL)


def _image_field(data: Record) -> str:
    texts = {key: value for key, value in data.items() if isinstance(value, str)}
    keys = [key for key in (_PATH, _IMAGE, *texts) if key in texts]
    fitting = (k for k in keys if has_image_suffix(texts[k]) or _LOOKS_LIKE_IMAGE.match(texts[k]))
    return next(fitting, _IMAGE)


def _annotations(task: Record) -> list[Record]:
    given = task.get("annotations") or task.get("completions") or []
    given = [each for each in given if not (each.get("was_cancelled") or each.get("skipped"))]
    return [each for each in given if each.get("ground_truth")] or given


def _answers(task: Record) -> Iterator[Record]:
    image = {_PATH: task["data"].get(_image_field(task["data"]))}
    for each in _annotations(task) or [{}]:
        by = each.get("completed_by")
        results = (r for r in each.get("result") or [] if r.get("type") in ("choices", "taxonomy"))
        chosen = {r["from_name"]: r["value"] for r in results if "x" not in r["value"]}  # no box's
        annotator = by.get("email") or by["id"] if isinstance(by, dict) else by
        yield image | chosen | {ANNOTATOR: annotator}


def _chosen(value: Any) -> Any:
    """Several choices are an object, which the CSV holds as JSON."""
    if isinstance(value, str) and value.startswith(('{"', '[{"')):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        value = value[0]
    if isinstance(value, dict):
        return [*map("/".join, value["taxonomy"])] if "taxonomy" in value else value.get("choices")
    are_regions = isinstance(value, list) and any(isinstance(each, dict) for each in value)
    return None if are_regions else value
