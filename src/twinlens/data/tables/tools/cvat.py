"""The tags of CVAT for images 1.1, in and out."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from twinlens.data.datasets.sources import ImageRef
from twinlens.data.marks.tools.cvat import cvat_images
from twinlens.data.tables.sheets import Sheet, sheet_of
from twinlens.errors import InputError

TOOL = "CVAT"
MARK = "<!--Predictions of twinlens-->"


def from_xml(root: ElementTree.Element, path: Path) -> Sheet:
    if root.find("image/tag") is None and root.find("image/*") is not None:
        raise InputError(f"{path} holds shapes, and no tags. To find regions, give it to --masks.")
    records = (
        {"path": each.attrib["name"], "label": [tag.attrib["label"] for tag in each.findall("tag")]}
        for each in cvat_images(root, path)
    )
    return sheet_of(enumerate(records, 1), TOOL)


def annotations_text(
    answers: Sequence[tuple[ImageRef, list[str], float]], classes: Sequence[str]
) -> str:
    """CVAT has no place for a confidence."""
    root, add = ElementTree.Element("annotations"), ElementTree.SubElement
    add(root, "version").text = "1.1"
    task = add(add(root, "meta"), "task")
    add(task, "size").text, add(task, "mode").text = str(len(answers)), "annotation"
    labels = add(task, "labels")
    for name in classes:
        label = add(labels, "label")
        add(label, "name").text, add(label, "type").text = name, "tag"
        add(label, "attributes")
    for number, (source, own, _) in enumerate(answers):
        image = add(root, "image", id=str(number), name=source.name)
        for each in own:
            add(image, "tag", label=each, source="auto")
    ElementTree.indent(root)
    body = ElementTree.tostring(root, "unicode")
    return f'<?xml version="1.0" encoding="utf-8"?>\n{MARK}\n{body}\n'
