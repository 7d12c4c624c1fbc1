"""Drawn fabric, some of it with a stain, a hole or a pulled thread."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from twinlens.data.tables.writing import write_table
from twinlens.jobs.demos.files import save_image

_GOOD = 16
_DEFECTIVE_EVERY = 6


def write_fabric(folder: Path, count: int = 120, side: int = 224) -> None:
    """`images/`, `test/good/` and `test/defective/`, and last of all `good.csv`."""
    rng, good = np.random.default_rng(0), []
    for number in range(count):
        is_defective, name = number % _DEFECTIVE_EVERY == 2, f"images/{number:03d}.png"
        save_image(folder / name, draw_fabric(rng, side, is_defective)[0])
        good += [] if is_defective else [[name]]
    for number in range(count // 2):
        name = f"test/{'defective' if number % 2 else 'good'}/{number:03d}.png"
        save_image(folder / name, draw_fabric(rng, side, bool(number % 2))[0])
    write_table(folder / "good.csv", ["path"], good[:_GOOD])


def draw_fabric(
    rng: np.random.Generator, side: int, is_defective: bool
) -> tuple[Image.Image, np.ndarray]:
    """The image, and where its defect is. The weave's angle, phase and light vary."""
    down, across = np.mgrid[:side, :side] + rng.uniform(0, 50, (2, 1, 1))
    angle, period = rng.normal(0, 0.05), rng.uniform(10, 11.5) / (2 * np.pi)
    weave = np.sin((across + angle * down) / period) * np.sin((down - angle * across) / period)
    light = rng.uniform(0.85, 1.1) + 4 * ndimage.gaussian_filter(
        rng.normal(0, 0.4, weave.shape), 20
    )
    values = (0.6 + 0.22 * weave + rng.normal(0, 0.03, weave.shape)) * light
    colours = values[..., None] * [130, 160, 215]
    pen = ImageDraw.Draw(outline := Image.new("L", (side, side)))
    if is_defective:
        (x, y), (wide, high) = rng.uniform(0.15, 0.85, 2) * side, rng.uniform(5, 13, 2)
        kind = rng.integers(3)
        if kind == 0:
            pen.line([(x - 2 * wide, y - high), (x + 2 * wide, y + high)], 255, 2)
        else:
            pen.ellipse((x - wide, y - high, x + wide, y + high), 255)
        cover = ndimage.gaussian_filter(np.asarray(outline) / 255, (0.5, 2.5, 0.8)[kind])[..., None]
        flaw = (np.array([215, 220, 235]), colours * [1.1, 0.75, 0.4], np.array([20, 20, 30]))[kind]
        colours += cover * (flaw - colours)
    return Image.fromarray(colours.clip(0, 255).astype(np.uint8)), np.asarray(outline) > 0
