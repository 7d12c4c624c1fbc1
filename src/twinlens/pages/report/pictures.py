"""A page's pictures, shrunk just as far as its size limit asks, and those of training views."""

import base64
import io
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image

from twinlens.core.settings.views import View
from twinlens.data.augment.sampling import Randomness, as_drawn, draw_each
from twinlens.data.augment.views import make_keep, render
from twinlens.data.cache.stores import THUMBNAIL_SIDE, sizes_of
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.parallel import in_tasks, map_in_threads
from twinlens.data.images.preprocessing import within

LARGE_SIDE = 384
_MOST_BYTES = 8_500_000
_MOST_LARGE, _LARGE_SHARE = 160, 0.6  # pictures; of the room
_IMAGES_PER_TASK = 16
_PREFIX = "data:image/jpeg;base64,"
_SIDES_AND_QUALITIES = (
    *((LARGE_SIDE, 75), (LARGE_SIDE, 55), (288, 55), (192, 55), (160, 50), (128, 50)),
    *((96, 70), (80, 60), (64, 55), (48, 50), (32, 45), (16, 40), (8, 30)),
)

Wanted = tuple[int, int]  # an image's position, and 1 in a gallery, 2 if it is there to be judged
SHOWN_IMAGES = 8
_MASK_GREY, _HATCH_GREY = 205, 140
_MOST_KINDS = 6
_LONGEST_SIDE = 128


@dataclass(frozen=True)
class PageImages:
    images: Sequence[ImageRef]
    thumbnail: Callable[[int], bytes]
    """The JPEG of the image at a position."""
    large: Callable[[int], bytes | None] = lambda _: None
    """The same from its file, if that shows more."""

    def encode(self, wanted: Sequence[Wanted], room: int) -> dict[Wanted, str]:
        """Data addresses that take at most `room` bytes together, repeats included.

        Those to be judged are large, and the first of the other galleries if there is room.
        """
        room, uses = min(room, _MOST_BYTES), Counter(wanted)
        first = [each for each in uses if each[1] == 2]
        first += [each for each in uses if each[1] == 1][: max(_MOST_LARGE - len(first), 0)]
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


@dataclass(frozen=True)
class ViewRow:
    title: str
    description: str
    pictures: list[str]  # data addresses, one for each image


def view_rows(
    pixels: np.ndarray,
    sizes: np.ndarray | None,
    views: Sequence[View],
    patch_size: int | None,
    seed: int,
) -> list[ViewRow]:
    """The images (n, H, W, 3) themselves, then one view of each kind. See `make_views`."""
    originals = list(pixels)
    if sizes is not None:
        originals = [each[:h, :w] for each, (h, w) in zip(pixels, sizes, strict=True)]
    randomness, largest = Randomness(seed, 0, np.arange(len(pixels))), max(v.size for v in views)
    plain = [f"{view.size} px" for view in views if view == View(view.size)]
    rows = [_row("Whole image", f"{plain[0]}, also a view" if plain else "As stored", originals)]
    ones = [replace(view, count=1) for view in as_drawn(views)[:_MOST_KINDS]]
    drawn = draw_each(ones, randomness, sizes_of(originals))
    for number, view in enumerate(views[:_MOST_KINDS]):
        if view == View(view.size):
            continue
        one, own = ones[number], randomness.fork(number)
        made = render(torch.from_numpy(pixels), one, drawn[number])
        images = (made.clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1).numpy()
        keep = make_keep(one, patch_size, own, torch.device("cpu"))
        title = "Close-up" if view.size < largest else "Changed view"
        if keep is not None and patch_size is not None:
            title, images = "Masked view", with_masks(images, keep.numpy(), patch_size)
        rows.append(_row(title, _description(view), list(images)))
    return rows


def with_masks(images: np.ndarray, keep: np.ndarray, patch_size: int) -> np.ndarray:
    """Squares (n, side, side, 3), hatched wherever `keep` (n, kept) leaves a patch out."""
    count, side = images.shape[:2]
    across = side // patch_size
    kept = np.zeros((count, across**2), bool)
    np.put_along_axis(kept, keep, True, axis=1)
    seen = np.zeros((count, side, side), bool)
    patches = kept.reshape(count, across, across).repeat(patch_size, 1).repeat(patch_size, 2)
    seen[:, : across * patch_size, : across * patch_size] = patches
    diagonals = np.add.outer(np.arange(side), np.arange(side)) % max(side // 14, 4) == 0
    hatching = np.where(diagonals, _HATCH_GREY, _MASK_GREY).astype(np.uint8)
    return np.where(seen[..., None], images, hatching[..., None])


def _row(title: str, description: str, images: list[np.ndarray]) -> ViewRow:
    shrunk = (within(Image.fromarray(image), _LONGEST_SIDE) for image in images)
    pictures = [data_address(as_jpeg(image, 88, subsampling=0)) for image in shrunk]
    return ViewRow(title, description, pictures)


def _description(view: View) -> str:
    low, high = view.crop_area
    parts = {
        f"{view.count} for each image": view.count > 1,
        f"{view.size} px": True,
        f"{low:.0%} to {high:.0%} of the area": low < 1,
        f"{view.mask_ratio:.0%} hidden": view.mask_ratio,
        "flips": view.flip or view.vertical_flip,
        "turns": view.quarter_turns,
        "colour changes": any(view.jitter) or view.grey or view.solarise,
        "blur": view.blur,
    }
    return ", ".join(text for text, applies in parts.items() if applies)
