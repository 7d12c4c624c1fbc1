"""The masks that data sets of defects keep among their photographs."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.reading import read_image
from twinlens.errors import InputError

_WORD = r"(?:ground[ _-]?truths?|gt|masks?|labels?|annotations?)"
_IN_FOLDER = re.compile(rf"(?:^|/)(?:{_WORD}|\w+[_-](?:masks?|gt|labels))(?:/|$)", re.IGNORECASE)
_IN_STEM = re.compile(rf"[_.-]{_WORD}$|^{_WORD}[_-]", re.IGNORECASE)
_LOOKED_AT = 3
_FLAT = 0.9  # the share of a mask's pixels that have one of its two commonest values


def masks_among(images: Sequence[ImageRef], reading: ReadingSettings) -> list[ImageRef]:
    """Those that are named and drawn as masks are. A part may be called a mask, and a defect a
    label, so a few of each folder are looked at."""
    paths = [PurePosixPath(image.name) for image in images]
    photographs = {path.with_suffix("") for path in paths if path.suffix.lower() == ".jpg"}
    by_folder = defaultdict[tuple[PurePosixPath, bool], list[ImageRef]](list)
    for image, path in zip(images, paths, strict=True):
        is_twin = path.suffix.lower() == ".png" and path.with_suffix("") in photographs
        is_named = is_twin or bool(_IN_STEM.search(path.stem))
        if is_named or _IN_FOLDER.search(str(path.parent)):
            by_folder[path.parent, is_named].append(image)
    drawn = (
        own for own in by_folder.values() if all(_is_flat(i, reading) for i in own[:_LOOKED_AT])
    )
    masks = [image for own in drawn for image in own]
    return masks if len(masks) < len(images) else []


def _is_flat(image: ImageRef, reading: ReadingSettings) -> bool:
    try:
        grey = read_image(image, max_pixels=reading.max_pixels).convert("L")
    except InputError:
        return False
    counts = np.sort(grey.histogram())
    return bool(counts[-2:].sum() >= _FLAT * counts.sum())
