"""The example images of `twinlens demo`, which the tutorials and the tests use too."""

import io
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from sklearn.datasets import load_digits

from twinlens.core.system import failures, storage
from twinlens.data.tables.writing import write_table

_LABELS_A_CLASS = 3
_TEST_IMAGES = 400
_SIDE = 32
_GOOD = 16
_DEFECTIVE_EVERY = 6
_CLASSES = "background", "cell", "nucleus"
_COLOURS = (228, 218, 226), (205, 160, 190), (120, 80, 155)
_MARKED = 5
_PIXELS_A_CELL = 6000
_TOUCHING, _BLUE = 0.3, 0.2  # of the colonies


def write_digits(folder: Path) -> None:
    """scikit-learn's digits: `images/`, `test/CLASS/`, and last of all `labels.csv`."""
    digits = load_digits()
    labelled: list[tuple[str, str]] = []
    for place, row in enumerate(np.random.default_rng(0).permutation(len(digits.target))):
        label = str(digits.target[row])
        name = f"{f'test/{label}' if place < _TEST_IMAGES else 'images'}/{place:04d}.png"
        if place >= _TEST_IMAGES and sum(had == label for _, had in labelled) < _LABELS_A_CLASS:
            labelled.append((name, label))
        ink = Image.fromarray((255 - digits.images[row] * 255 / 16).round().astype(np.uint8))
        save_image(folder / name, ink.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC))
    write_table(folder / "labels.csv", ("path", "label"), labelled)


def write_fabric(folder: Path, count: int = 120, side: int = 224) -> None:
    """Fabric, some of it with a stain, a hole or a pulled thread: `images/`, `test/good/` and
    `test/defective/`, and last of all `good.csv`."""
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


def write_cells(folder: Path, count: int = 40, side: int = 224) -> None:
    """Cells: `images/`, a few `masks/`, `test/` and `test-masks/`, and last `classes.txt`."""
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


def write_colonies(folder: Path, count: int = 24, side: int = 256) -> None:
    """Plates: `images/`, a few `outlines/`, `test/`, `test-points.csv`, and last `points.csv`."""
    rng, rows = np.random.default_rng(0), defaultdict[str, list[Sequence[object]]](list)
    for number in range(count + count // 2):
        part, name = "images" if number < count else "test", f"{number:03d}.png"
        image, outlines, colonies = draw_colonies(rng, side, side)
        save_image(folder / part / name, image)
        if number < _MARKED:
            save_image(folder / "outlines" / name, Image.fromarray(outlines))
        if not _MARKED <= number < count:
            rows[part] += [(f"{part}/{name}", *each) for each in colonies]
    for part, table in ("test", "test-points.csv"), ("images", "points.csv"):
        write_table(folder / table, ("path", "x", "y", "label"), rows[part])


def draw_colonies(
    rng: np.random.Generator, height: int, width: int, radius: float = 7, count: int | None = None
) -> tuple[Image.Image, np.ndarray, list[tuple[float, float, str]]]:
    """The image, its numbered colonies, and their x, y and kind. Some touch, a few are blue, and
    the scratches are none."""
    count = (
        round(rng.uniform(0.5, 1.5) * height * width / radius**2 / 40) if count is None else count
    )
    drawn: list[np.ndarray] = []  # x, y and radius
    for _ in range(count):
        own = rng.uniform((0, 0, 0.7 * radius), (width, height, 1.3 * radius))
        if drawn and rng.random() < _TOUCHING:
            turn = np.exp(2j * np.pi * rng.random()) * 0.9 * (own[2] + drawn[-1][2])
            own[:2] = (drawn[-1][:2] + np.array([turn.real, turn.imag])).clip(
                1, (width - 1, height - 1)
            )
        drawn += [own] * all(math.dist(own[:2], e[:2]) > 0.8 * (own[2] + e[2]) for e in drawn)
    (down, across), kinds = np.mgrid[:height, :width] + 0.5, rng.random(len(drawn)) < _BLUE
    outlines, away = np.zeros((height, width), np.uint16), np.ones((height, width))
    for number, (x, y, reach) in enumerate(drawn, 1):
        own = np.hypot(across - x, down - y) / reach
        outlines[own < away], away = number, np.minimum(own, away)
    pen = ImageDraw.Draw(scratches := Image.new("L", (width, height)))
    for ends in rng.uniform(0, (width, height) * 2, (3, 4)).tolist():
        pen.line(ends, 40, max(round(radius / 4), 1))
    agar = np.array([150, 110, 70]) + np.asarray(scratches)[..., None]
    tops = np.array([(0, 0, 0), *((90, 140, 210) if blue else (235, 225, 195) for blue in kinds)])
    dome = np.sqrt(1 - away**2)[..., None]
    colours = ndimage.gaussian_filter(agar + dome * (tops[outlines] - agar), (0.6, 0.6, 0))
    colours = colours * rng.uniform(0.75, 1.05) + rng.normal(0, 5, colours.shape)
    pairs = zip(np.round(drawn, 1).tolist(), kinds, strict=True)
    colonies = [(x, y, "blue" if blue else "white") for (x, y, _), blue in pairs]
    return Image.fromarray(colours.clip(0, 255).astype(np.uint8)), outlines, colonies


def save_image(path: Path, image: Image.Image) -> None:
    """A demo that was interrupted continues, and a mask that was corrected stays."""
    if path.exists() and path.stat().st_size:
        return
    with failures.explained_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(encoded := io.BytesIO(), "PNG")
        path.write_bytes(encoded.getvalue())
