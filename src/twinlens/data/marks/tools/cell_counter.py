"""The markers of Fiji's Cell Counter, for one image. Each names a pixel."""

from pathlib import Path
from xml.etree.ElementTree import Element

from twinlens.data.marks.drawings import Drawing, Export, Figure, class_name
from twinlens.data.marks.shapes import Stroke, points_of
from twinlens.errors import InputError


def read(root: Element, path: Path) -> Export:
    if len({each.text for each in root.iter("MarkerZ")}) > 1:
        raise InputError(
            f"{path} marks several planes of a stack. Save each plane as an image, and mark those."
        )
    figures = [
        Figure(
            class_name(kind.findtext("Name") or f"Type {kind.findtext('Type')}"),
            Stroke(points_of([each.findtext("MarkerX"), each.findtext("MarkerY")]) + 0.5),
        )
        for kind in root.iter("Marker_Type")
        for each in kind.iterfind("Marker")
    ]
    image = root.findtext("Image_Properties/Image_Filename") or path.stem
    return Export([], [Drawing(path, image, None, figures)])
