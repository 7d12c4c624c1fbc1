"""Drawn cells with their nuclei, as under a microscope."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from twinlens.core.system import storage
from twinlens.jobs.demos.files import save_image

_CLASSES = "background", "cell", "nucleus"
_COLOURS = (228, 218, 226), (205, 160, 190), (120, 80, 155)
_MARKED = 5
_PIXELS_A_CELL = 6000


def write_cells(folder: Path, count: int = 40, side: int = 224) -> None:
    """`images/`, a few `masks/`, `test/` and `test-masks/`, and last of all `classes.txt`."""
    rng = np.random.default_rng(0)
    for number in range(count + count // 4):
        (image, mask), name = draw_cells(rng, side, side), f"{number:03d}.png"
        save_image(folder / ("images" if number < count else "test") / name, image)
        if not _MARKED <= number < count:
            save_image(
                folder / ("masks" if number < count else "test-masks") / name, Image.fromarray(mask)
            )
    storage.write_text(folder / "classes.txt", "".join(f"{name}\n" for name in _CLASSES))


def draw_cells(rng: np.random.Generator, height: int, width: int) -> tuple[Image.Image, np.ndarray]:
    """The image and its mask. The stain and the light vary."""
    mask, (down, across) = np.zeros((height, width), np.uint8), np.mgrid[:height, :width]
    for _ in range(max(height * width // _PIXELS_A_CELL, 2)):
        y, x, angle = rng.uniform(0, [height, width, np.pi])
        along = (across - x) * np.cos(angle) + (down - y) * np.sin(angle)
        beside = (down - y) * np.cos(angle) - (across - x) * np.sin(angle)
        reach = np.hypot(along / rng.uniform(20, 32), beside / rng.uniform(14, 22))
        mask = np.maximum(mask, (reach < 1).astype(np.uint8) + (reach < rng.uniform(0.35, 0.5)))
    stain = np.array(_COLOURS) * rng.uniform(0.8, 1.08) * rng.uniform(0.95, 1.05, 3)
    grain = (
        ndimage.gaussian_filter(rng.normal(0, 1, mask.shape), 1.2) * np.array([12, 45, 60])[mask]
    )
    colours = ndimage.gaussian_filter(stain[mask] + grain[..., None], (1, 1, 0))
    colours += rng.normal(0, 4, colours.shape)
    return Image.fromarray(colours.clip(0, 255).astype(np.uint8)), mask
