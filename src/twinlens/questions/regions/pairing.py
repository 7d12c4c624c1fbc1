"""Which image a mask or a drawing marks, and what is known of its classes beforehand."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.decoders import UnreadableImage
from twinlens.data.images.reading import decode_source, named_errors
from twinlens.data.images.rendering import upright
from twinlens.data.marks.marks import UNMARKED, Legend, classes_of
from twinlens.data.tables.matching import Matcher
from twinlens.errors import InputError


@dataclass(frozen=True)
class Naming:
    """What is known of the classes before the marks are read."""

    listed: Legend | None
    own: Legend | None = None  # the run's, if the marks continue those that it has
    run: Legend = ()  # the run's in any case, since its maps may be among them

    @property
    def legend(self) -> Legend | None:
        """For marks that bring their own names: each class once, and whether 0 is unmarked."""
        adds_none = {c.name for c in self.listed or ()} <= {c.name for c in self.own or ()}
        if not (legend := self.own if self.own and adds_none else self.listed):
            return None
        rest = [c for c in legend if c.number == UNMARKED and 0 <= c.value != UNMARKED]
        return (*rest[:1], *(replace(c, value=c.number) for c in classes_of(legend)))


def the_one(
    fitting: Sequence[ImageRef], what: str, name: str, matcher: Matcher, flag: str
) -> ImageRef:
    if len(fitting) > 1:
        raise InputError(
            f"{what} fits {len(fitting):,} images, such as {fitting[0].name} and "
            f"{fitting[1].name}. Name it by its image's whole path from IMAGES."
        )
    if not fitting:
        nearest = matcher.nearest(name)
        remedy = "Name it as its image is named in IMAGES, or remove it."
        remedy += (
            " If the test images lie elsewhere, give --test-images." if flag == "--test" else ""
        )
        raise InputError(
            f"{what} has no image. {f'Did you mean {nearest}? ' if nearest else ''}{remedy}"
        )
    return fitting[0]


def require_size(
    size: tuple[int, ...] | None, image: ImageRef, what: str, reading: ReadingSettings
) -> tuple[int, int] | None:
    """The image's size. None if it is unreadable, which is said where it is skipped."""
    with suppress(UnreadableImage), named_errors(image):
        decoded = decode_source(image, reading.max_pixels, lambda *_: 8)
        width, height = decoded.upright_size
        if size not in (None, (width, height)):
            turned = " as a viewer turns it" if size == decoded.size else ""
            raise InputError(
                f"{what} is for {'×'.join(map(str, size or ()))} px, and its image {image.name} "
                f"has {width}×{height}{turned}. Mark the image at its own size."
            )
        return width, height
    return None


def laid_on(
    image: ImageRef, numbers: np.ndarray, what: str, reading: ReadingSettings
) -> tuple[np.ndarray, str]:
    """With a notice. Some programs ignore EXIF's orientation, and only a mask's size shows that."""
    mask = Image.fromarray(numbers)
    with suppress(UnreadableImage), named_errors(image):
        decoded = decode_source(image, reading.max_pixels, lambda *_: 8)
        if decoded.orientation > 1 and mask.size == decoded.size == decoded.upright_size:
            return numbers, (
                "EXIF turns some of the images and keeps their size. Their masks are taken as "
                "drawn on what a viewer shows: check that in the report, or else turn the masks."
            )
        if decoded.orientation > 1 and mask.size == decoded.size:
            return (
                np.asarray(upright(mask, decoded.orientation)),
                "Masks that fit only an image's stored pixels are turned with it by EXIF.",
            )
        if mask.size != decoded.upright_size:
            require_size(mask.size, image, what, reading)
    return numbers, ""
