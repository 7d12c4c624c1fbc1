"""The tags of CVAT for images 1.1, in and out."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from twinlens.data.datasets.sources import ImageRef, identified
from twinlens.data.marks.tools.cvat import cvat_images, cvat_subset
from twinlens.data.tables.sheets import Sheet, sheet_of
from twinlens.data.tables.tools.checksums import checksum_in, checksum_of
from twinlens.errors import InputError

TOOL = "CVAT"
MARK = "<!--Predictions of twinlens-->"
_UNTOUCHED = "auto", "file"  # a model's tag, and an uploaded one; an edit changes that


class OtherContent(InputError):
    """A sound file, but of regions or of something else."""


def from_xml(root: ElementTree.Element, path: Path) -> Sheet:
    if root.find("image/tag") is None and root.find("image/*") is not None:
        raise OtherContent(
            f"{path} holds shapes, and no tags. To find regions, give it to --masks."
        )
    images = [(each, each.findall("tag")) for each in cvat_images(root, path)]
    records = (
        {"path": each.attrib["name"], "label": [tag.attrib["label"] for tag in tags]}
        for each, tags in images
    )
    sheet = sheet_of(enumerate(records, 1), TOOL)
    subset = cvat_subset(root)
    rows = [
        row._replace(
            part=image.get("subset", subset),
            checksum=max((checksum_in(tag.get("group_id")) for tag in tags), default=""),
            is_guess=any(tag.get("source") in _UNTOUCHED for tag in tags),
        )
        for row, (image, tags) in zip(sheet.rows[1:], images, strict=True)
    ]
    return sheet._replace(rows=sheet.rows[:1] + rows)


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
    sources = identified([source for source, _, _ in answers])
    for number, (source, (_, own, _)) in enumerate(zip(sources, answers, strict=True), 1):
        # If a name fits no frame, CVAT takes the id for the frame's number. These it refuses.
        image = add(root, "image", id=str(-number), name=source.name)
        for each in own:
            add(image, "tag", label=each, source="auto", group_id=checksum_of(source))
    ElementTree.indent(root)
    body = ElementTree.tostring(root, "unicode")
    return f'<?xml version="1.0" encoding="utf-8"?>\n{MARK}\n{body}\n'
