"""Label Studio: its JSON, JSON-MIN and CSV exports in, and tasks with predictions out."""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from twinlens.core.system.console import listed_briefly
from twinlens.data.datasets.formats import has_image_suffix
from twinlens.data.datasets.sources import ImageRef, identified
from twinlens.data.datasets.splits import split_of
from twinlens.data.tables.columns import names_labels, names_parts
from twinlens.data.tables.sheets import ANNOTATOR, Sheet, cell_text, sheet_of
from twinlens.data.tables.tags import tags_in
from twinlens.data.tables.tools.checksums import checksum_in, checksum_of
from twinlens.errors import InputError

TOOL = "Label Studio"
MARK = '[\n{"predictions": [{"model_version": "twinlens"'  # how `tasks_text` begins
_OF_EVERY_EXPORT = {"annotation_id", ANNOTATOR, "lead_time"}
_BOOKKEEPING = {*_OF_EVERY_EXPORT, "id", "created_at", "updated_at", "agreement", "history"}
_IMAGE, _CHOICE = "image", "choice"  # as its template for image classification names them
_PATH, _CHECKSUM, _SECONDS = "path", "checksum", "lead_time"
_KINDS = {"choices", "taxonomy"}
_WHOLE = {*_KINDS, "original_width", "original_height"}
_OUTLINES = {"x", "points", "rle", "imageDataURL", "vertices"}
_LOCAL_FILES = "/data/local-files/?d="
_USE_JSON = "Export the project as JSON, which says so."
_LOOKS_LIKE_IMAGE = re.compile(r"^/data/|^\w[\w-]*://")

Record = Mapping[str, Any]


def is_task(record: Record) -> bool:
    return isinstance(record.get("data"), dict)


def is_flat(keys: Sequence[str]) -> bool:
    """JSON-MIN and CSV have a row for each annotation, and none for a cancelled one."""
    return set(keys) >= _OF_EVERY_EXPORT


def as_exported(header: Sequence[str]) -> list[str]:
    """Its own columns' names, which a spreadsheet's user may have tidied."""
    own = {name.replace("_", ""): name for name in (*_BOOKKEEPING, _IMAGE, _CHOICE)}
    return [own.get(re.sub(r"[\W_]", "", name[:100].lower()), name) for name in header]


def from_tasks(tasks: Sequence[Record], path: Path) -> Sheet:
    """A model's predictions are no labels. A task's ground truth overrules its other answers."""
    given = [(at, t, each) for at, t in enumerate(tasks, 1) for each in annotations_of(t) or [{}]]
    answers = [_of_whole_image(each.get("result") or []) for _, _, each in given]
    if not any(answers) and any(each.get("result") for _, _, each in given):
        raise _no_choices(path)
    controls = sorted({control for own in answers for control in own})
    if len(controls) > 1 and not any(map(names_labels, controls)):
        raise InputError(
            f"{path} answers several questions: {listed_briefly(controls)}. Export it as CSV, and "
            "call the column of the one to learn choice."
        )
    records = []
    for (number, task, annotation), own in zip(given, answers, strict=True):
        by = annotation.get("completed_by")
        annotator = by.get("email") or by["id"] if isinstance(by, dict) else by
        about = {ANNOTATOR: annotator, _SECONDS: annotation.get(_SECONDS)}
        records.append((number, _about(task["data"]) | own | about))
    return _sheet(records, any(answers))


def from_flat(records: Sequence[tuple[int, Record]], path: Path, in_order: bool) -> Sheet:
    """Here a task's data stands beside its answers, and a region's choice has lost its outline.
    JSON-MIN keeps them `in_order`: the data, the task's id, the answers."""
    rows = [{key: _parsed(value) for key, value in each.items()} for _, each in records]
    keys = _answer_keys(rows, in_order, path)
    drawn = {k for row in rows for k, value in row.items() if _has_outline(value)}
    if drawn and not keys:
        raise _no_choices(path)
    plain = [row for row in rows if not any(row.get(key) for key in drawn)]
    for key in [*filter(names_labels, keys)] or keys:
        if not any(row.get(key) for row in plain):
            raise InputError(
                f"{path} does not say whether {key} is about whole images or about their regions. "
                f"{_USE_JSON}"
            )
    tidy = []
    for (number, _), row in zip(records, rows, strict=True):
        own = {key: _chosen(row.get(key)) for key in keys} if row.get("annotation_id") else {}
        about = {key: row.get(key) for key in (ANNOTATOR, _SECONDS)}
        tidy.append((number, _about(row) | own | about))
    return _sheet(tidy, bool(keys) and any(row.get("annotation_id") for row in rows))


def tasks_text(answers: Sequence[tuple[ImageRef, list[str], float]], address: str | None) -> str:
    """From labels and confidences. A task's data comes back in every export."""
    control = {"from_name": _CHOICE, "to_name": _IMAGE, "type": "choices"}
    images, tasks = identified([image for image, _, _ in answers]), []
    root = storage_of(images).parent
    for image, (_, labels, confidence) in zip(images, answers, strict=True):
        result = [control | {"value": {"choices": labels}}] if labels else []
        score = {} if math.isnan(confidence) else {"score": round(confidence, 6)}
        prediction = {"model_version": "twinlens", **score, "result": result}
        name = image.name if address is not None else Path(image.place).relative_to(root).as_posix()
        url = (_LOCAL_FILES if address is None else address) + quote(name, errors="surrogateescape")
        data = {_IMAGE: url, _PATH: image.place}
        tasks.append({"predictions": [prediction], "data": data | {_CHECKSUM: checksum_of(image)}})
    return "[\n" + ",\n".join(map(json.dumps, tasks)) + "\n]\n"


def storage_of(images: Sequence[ImageRef]) -> Path:
    """The folder that holds them all. Label Studio serves it only if its document root is above."""
    return Path(os.path.commonpath([Path(image.path).parent for image in images]))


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


def _no_choices(path: Path) -> InputError:
    return InputError(
        f"{path} holds no choices for whole images. Add Choices to the project, or to find "
        "regions, give its JSON export to --masks."
    )


def _sheet(records: Sequence[tuple[int, Record]], is_answered: bool) -> Sheet:
    """If `predict` began a task and nobody spent time on it, its answer is still the guess."""
    unanswered = {} if is_answered else {_CHOICE: None}  # or it has no column
    hidden = _CHECKSUM, _SECONDS
    shown = [(n, {k: v for k, v in r.items() if k not in hidden} | unanswered) for n, r in records]
    sheet = sheet_of(shown, TOOL)
    rows = [
        row._replace(
            checksum=each[_CHECKSUM], is_guess=bool(each[_CHECKSUM]) and not each[_SECONDS]
        )
        for row, (_, each) in zip(sheet.rows[1:], records, strict=True)
    ]
    return sheet._replace(rows=sheet.rows[:1] + rows)


def _about(data: Record) -> dict[str, Any]:
    """What a task's data says of its image."""
    kept = {k: v for k, v in data.items() if k == "group" or (names_parts(k) and split_of(str(v)))}
    checksum = checksum_in(data.get(_CHECKSUM))
    return {_PATH: data.get(image_field(data)), _CHECKSUM: checksum} | kept


def image_field(data: Record) -> str:
    texts = {key: value for key, value in data.items() if isinstance(value, str)}
    keys = [key for key in (_PATH, _IMAGE, *texts) if key in texts]
    fitting = (k for k in keys if has_image_suffix(texts[k]) or _LOOKS_LIKE_IMAGE.match(texts[k]))
    return next(fitting, _IMAGE)


def annotations_of(task: Record) -> list[Record]:
    """Without those that were made from predictions in bulk, on which nobody spent any time."""
    given = task.get("annotations") or task.get("completions") or []
    given = [each for each in given if not (each.get("was_cancelled") or each.get("skipped"))]
    seen = [each for each in given if not each.get("parent_prediction") or each.get(_SECONDS)]
    return [each for each in given if each.get("ground_truth")] or seen


def _of_whole_image(results: Sequence[Record]) -> dict[str, list[str]]:
    """By control. A region's choice carries the region's id and its outline."""
    regions = {each.get("id") for each in results if each.get("type") not in _KINDS} - {None, ""}
    found = defaultdict[str, list[str]](list)
    for each in results:
        is_choice = each.get("type") in _KINDS and each["value"].keys() <= _KINDS
        if is_choice and each.get("id") not in regions:
            found[str(each["from_name"])] += _chosen(each["value"])
    return {control: chosen for control, chosen in found.items() if chosen}


def _answer_keys(rows: Sequence[Record], in_order: bool, path: Path) -> list[str]:
    """The columns that annotators may have filled. Labels that were imported with the tasks must
    not be taken for their corrections."""
    data = {*_BOOKKEEPING, _IMAGE, *(k for row in rows for k in (*_about(row), image_field(row)))}
    filled = dict.fromkeys(k for row in rows for k, value in row.items() if value and k not in data)
    keys = [k for k in filled if not any(_is_of_regions(row.get(k)) for row in rows)]
    if not in_order:  # what a task without an answer has, it came with
        undone = [row for row in rows if not row.get("annotation_id")]
        keys = [k for k in keys if not k.startswith("_data_") and not any(r.get(k) for r in undone)]
    values = {k: {n for row in rows for n in tags_in(cell_text(_chosen(row.get(k))))} for k in keys}
    named = [key for key in keys if names_labels(key)]
    if _CHOICE in keys:
        rivals = [key for key in keys if values[key] & values[_CHOICE]]
    else:
        rivals = [key for key in keys if any(values[key] & values[each] for each in named)]
    answered = {key for row in rows for key in dropwhile("id".__ne__, row)} if in_order else keys
    # In JSON-MIN, a control that has a datum's name stands in the datum's place.
    rivals = [key for key in rivals if key in answered] or rivals
    if len(rivals) > 1:
        raise InputError(
            f"{path} does not say which of {rivals[0]} and {rivals[1]} the annotators chose, and "
            f"which came with the tasks. {_USE_JSON} Or delete one of the two."
        )
    return rivals or [key for key in keys if key in answered]


def _parsed(value: Any) -> Any:
    """The CSV holds anything but one choice as JSON."""
    if isinstance(value, str) and value.startswith(('{"', '[{"', '["')):
        with suppress(ValueError):
            return json.loads(value)
    return value


def _has_outline(value: Any) -> bool:
    results = value if isinstance(value, list) else [value]
    return any(isinstance(each, dict) and each.keys() & _OUTLINES for each in results)


def _is_of_regions(value: Any) -> bool:
    """An image's own control has one result, which holds nothing but what was chosen."""
    results = value if isinstance(value, list) else [value]
    return len(results) > 1 or any(isinstance(r, dict) and r.keys() - _WHOLE for r in results)


def _chosen(value: Any) -> Any:
    value = value[0] if isinstance(value, list) and value else value
    if isinstance(value, dict):
        return [*map("/".join, value.get("taxonomy", ())), *value.get("choices", ())]
    return value
