"""The pictures of a page, shrunk just as far as its size limit asks."""

import base64
import io
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from PIL import Image

from twinlens.data.cache.stores import THUMBNAIL_SIDE
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.parallel import in_tasks, map_in_threads
from twinlens.data.images.preprocessing import within

LARGE_SIDE = 384
_MOST_BYTES = 7_000_000
_MOST_LARGE, _LARGE_SHARE = 160, 0.5  # pictures; of the room
_IMAGES_PER_TASK = 16
_PREFIX = "data:image/jpeg;base64,"
_SIDES_AND_QUALITIES = (
    *((LARGE_SIDE, 75), (LARGE_SIDE, 55), (288, 55), (192, 55)),
    *((96, 70), (80, 60), (64, 55), (48, 50), (32, 45), (16, 40), (8, 30)),
)

Wanted = tuple[int, bool]  # an image's position, and whether it is there to be judged


@dataclass(frozen=True)
class PageImages:
    images: Sequence[ImageRef]
    thumbnail: Callable[[int], bytes]
    """The JPEG of the image at a position."""
    large: Callable[[int], bytes | None] = lambda _: None
    """The same from its file, if that shows more."""

    def encode(self, wanted: Sequence[Wanted], room: int) -> dict[Wanted, str]:
        """Data addresses that take at most `room` bytes together, repeats included.

        The first of those to be judged are large.
        """
        room, uses = min(room, _MOST_BYTES), Counter(wanted)
        first = [each for each in uses if each[1]][:_MOST_LARGE]
        share = int(_LARGE_SHARE * room) // max(sum(uses[each] for each in first), 1)
        found = _encoded(first, self.large, share)
        room -= sum(uses[each] * len(address) for each, address in found.items())
        rest = [each for each in uses if each not in found]
        return found | _encoded(rest, self.thumbnail, room // max(sum(uses[e] for e in rest), 1))


def _encoded(
    wanted: Sequence[Wanted], read: Callable[[int], bytes | None], each_at_most: int
) -> dict[Wanted, str]:
    most = (each_at_most - len(_PREFIX)) // 4 * 3

    def encode_some(some: Sequence[Wanted]) -> dict[Wanted, str]:
        return {each: data_address(_shrunk(jpeg, most)) for each in some if (jpeg := read(each[0]))}

    parts = map_in_threads(encode_some, in_tasks(wanted, _IMAGES_PER_TASK))
    return {each: text for part in parts for each, text in part.items()}


def data_address(picture: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"


def as_jpeg(image: Image.Image, quality: int, **options: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality, optimize=True, **options)
    return buffer.getvalue()


def from_jpeg(jpeg: bytes) -> Image.Image:
    return Image.open(io.BytesIO(jpeg), formats=["JPEG"]).convert("RGB")


def _shrunk(jpeg: bytes, most: int) -> bytes:
    if len(jpeg) > most:
        image = from_jpeg(jpeg)
        for side, quality in (
            e for e in _SIDES_AND_QUALITIES if e[0] <= max(*image.size, THUMBNAIL_SIDE)
        ):
            jpeg = as_jpeg(within(image, side), quality)
            if len(jpeg) <= most:
                break
    return jpeg
