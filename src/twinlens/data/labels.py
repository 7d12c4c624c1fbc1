"""LABELS to labelled images."""

from dataclasses import dataclass
from pathlib import Path

from twinlens.data.discovery import find_images, relative_name
from twinlens.data.sources import ImageRef, ImageSet
from twinlens.data.tables import read_sheets
from twinlens.errors import InputError
from twinlens.settings.reading import ReadingSettings


@dataclass(frozen=True)
class LabelledImage:
    image: ImageRef
    label: str
    group: str | None = None


@dataclass(frozen=True)
class Labels:
    items: list[LabelledImage]
    notices: list[str]


def read_labels(
    source: Path, images: ImageSet | None, reading: ReadingSettings, *, flag: str = "--labels"
) -> Labels:
    known = images.images if images else []
    by_key = {image.key: image for image in known}
    root = images.root if images else source if source.is_dir() else source.parent

    def own(image: ImageRef) -> ImageRef:
        name = relative_name(image.path, root.resolve())
        return by_key.get(image.key) or ImageRef(name, image.path, None, image.stamp)

    if source.is_dir():
        found = find_images([source], reading).images
        return Labels([LabelledImage(own(i), i.name.split("/")[0]) for i in found], [])
    by_name = {image.name: image for image in known}
    items = []
    for number, (path, label, *_) in read_sheets(source, reading)[0].rows[1:]:
        file = (source.parent / path).resolve()
        image = by_key.get(str(file)) or by_name.get(path)
        if image is None and not file.is_file():
            raise InputError(f"{flag}: row {number} of {source} names {path}, which is no image.")
        if label:
            items.append(LabelledImage(image or own(ImageRef(path, str(file))), label))
    return Labels(items, [])
