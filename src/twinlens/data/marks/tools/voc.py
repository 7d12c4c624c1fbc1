"""PASCAL VOC: one file of boxes for each image, and lists of each part's names."""

from pathlib import Path
from xml.etree.ElementTree import Element

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets import text
from twinlens.data.datasets.splits import split_of
from twinlens.data.marks.drawings import Drawing, Export, Figure, class_name, size_in
from twinlens.data.marks.shapes import rectangle


def read(root: Element, path: Path) -> Export:
    def fields(element: Element, tag: str) -> dict[str, str]:
        return {each.tag: each.text or "" for each in element.iterfind(f"{tag}/*")}

    figures = []
    for each in root.iterfind("object"):  # not their parts, such as a person's hands
        box = fields(each, "bndbox")
        corners = [float(box[name]) for name in ("xmin", "ymin", "xmax", "ymax")]
        figures.append(Figure(class_name(each.findtext("name")), rectangle(corners)))
    image = (root.findtext("filename") or "").strip() or path.stem
    size = size_in(fields(root, "size"), "width", "height")
    return Export([], [Drawing(path, image, size, figures)])


def parts(lists: Path, reading: ReadingSettings) -> dict[str, str]:
    """By the name without its suffix, from a folder in ImageSets."""
    subsets = {}
    for path in sorted(lists.glob("*.txt"), key=lambda each: each.stem != "trainval"):
        found = text.decode_text(text.read_limited(path, reading))
        for line in text.split_lines(found.content) if found and split_of(path.stem) else ():
            subsets[text.plain_path(line)] = path.stem
    return subsets
