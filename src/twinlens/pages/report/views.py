"""Training views of a few images, with their masks drawn in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image

from twinlens.core.settings.views import View
from twinlens.data.augment.sampling import Randomness, draw_each
from twinlens.data.augment.views import make_keep, render
from twinlens.data.cache.stores import sizes_of
from twinlens.data.images.preprocessing import within
from twinlens.pages.report.page_images import as_jpeg, data_address

SHOWN_IMAGES = 8
_MASK_GREY, _HATCH_GREY = 205, 140
_MOST_KINDS = 6
_LONGEST_SIDE = 128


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
    ones = [replace(view, count=1) for view in views[:_MOST_KINDS]]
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
