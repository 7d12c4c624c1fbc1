"""What runs of defects and of regions state from their examples, beside their test images.

Patches are costly, so the pools are cut, the images are read small, and each set is fitted once.
"""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from labelled_sets import read_table
from PIL import Image, ImageDraw, ImageEnhance
from scipy import ndimage

import twinlens
from claims import Bench, Claim
from twinlens.jobs.stages.demo_images import draw_cells
from twinlens.questions.regions.scoring import Overlap

POOL, TEST_GOOD, TEST_DEFECTIVE, KNOWN = 120, 150, 50, 5
# The side that it is read at, the class that is good, the pool's defective share, and the rounds.
PARTS = {
    "screws": (140, "good", 0.2, 2),
    "magnets": (140, "good", 0.2, 2),
    "drifting": (84, None, 0.1, 2),
    "drifting, no defect in the pool": (84, None, 0.0, 2),
    "eurosat": (84, "Residential", 0.1, 1),
    "blood": (84, "neutrophil", 0.33, 1),
}
# The side that it is read at, and the marked images of each draw.
SCENES = {
    "aerial": (168, (5, 12, 16)),
    "nuclei": (168, (5, 12, 20, 20)),
    "cells": (84, (5, 8, 12, 12, 20)),
}
UNMARKED, STROKES = 255, 3

Files = list[Path]


def claims(bench: Bench) -> Iterator[Claim]:
    for number, name in enumerate([*PARTS, *SCENES]):
        rng, judge = (
            np.random.default_rng([bench.seed, number]),
            defects if name in PARTS else regions,
        )
        with tempfile.TemporaryDirectory() as scratch:
            yield from judge(bench, name, Path(scratch), rng)


def interval(what: str, where: str, stated: float, ends: list | None, found: float) -> Claim:
    if ends is None:
        return Claim(what, where, None, stated, found)
    return Claim(what, where, bool(ends[0] <= found <= ends[1]), stated, found, ends[1] - ends[0])


def taught(folder: Path, size: int, **flags: object) -> dict:
    if (folder / "run").exists():
        return twinlens.refit(folder / "run", **flags)
    return twinlens.fit(folder / "pool", out=folder / "run", size=size, **flags)


def drawn(rng: np.random.Generator, files: Files, count: int) -> Files:
    return [files[at] for at in rng.permutation(len(files))[:count]]


def copied(files: Files, folder: Path) -> Files:
    folder.mkdir(parents=True, exist_ok=True)
    return [Path(shutil.copy(each, folder / f"{each.parent.name}-{each.name}")) for each in files]


def defects(bench: Bench, name: str, folder: Path, rng: np.random.Generator) -> Iterator[Claim]:
    size, kind, share, rounds = PARTS[name]
    source = partial(real_parts, bench, name, kind) if kind else partial(made_parts, folder)
    bad = round(share * POOL)
    good = copied(source(rng, "pool", True, POOL - bad), folder / "pool")
    others = source(rng, "pool", False, bad + 4 * KNOWN)
    copied(others[:bad], folder / "pool")
    copied(source(rng, "test", True, TEST_GOOD), folder / "test/good")
    copied(source(rng, "test", False, TEST_DEFECTIVE), folder / "test/defective")
    for turn in range(rounds):
        known = copied(drawn(rng, others[bad:], KNOWN), folder / f"known-{turn}")
        ways = {
            "4 good images": {"good": drawn(rng, good, 4)},
            "16 good images": {"good": drawn(rng, good, 16)},
            "16 good and 5 defective": {"good": drawn(rng, good, 16), "defective": known},
            "16 good that are alike": {"good": alike(rng, good) if kind else sorted(good)[:16]},
            "4 good, shot 4 times": {"good": shots(rng, good, folder / f"shots-{turn}")},
        }
        if turn and not kind:  # the last of the shift, instead of the first
            ways["16 good that are alike"] = {"good": sorted(good)[-16:]}
        for way, flags in ways.items():
            summary = taught(folder, size, test=folder / "test", **flags)
            own, test = summary["estimate"], summary["test"]
            for key, what in (("false_alarms", "False alarms"), ("caught", "Defects caught")):
                if own[key] is not None:
                    figures = own[key], own[f"{key}_interval"], test[key]
                    yield interval(f"{what}, by set", name, *figures)
                    yield interval(f"{what}, by examples", way, *figures)
            rows = read_table(folder / "run/predictions.csv")
            is_good = np.isin([row["path"] for row in rows], [each.name for each in good])
            passed = np.array([row["label"] == "good" for row in rows])
            review = np.array([row["review"] == "true" for row in rows])
            for what, among in (("missed defects", passed & ~is_good), ("good images", is_good)):
                if among.any() and "alike" not in way:
                    found = float(review[among].mean())
                    yield Claim(f"The pool's {what} marked for review", name, None, found=found)


def real_parts(
    bench: Bench, name: str, kind: str, rng: np.random.Generator, part: str, good: bool, count: int
) -> Files:
    data = bench.set(name)
    labels = {data.root / "pool" / path: label for path, label in data.truth.items()}
    labels = labels if part == "pool" else {path: path.parent.name for path in data.test_images}
    return drawn(rng, [path for path, label in labels.items() if (label == kind) == good], count)


def made_parts(folder: Path, rng: np.random.Generator, part: str, good: bool, count: int) -> Files:
    """Named by the time of their shift."""
    (home := folder / f"made-{part}-{good}").mkdir()
    for time in (times := rng.random(count)):
        draw_washer(rng, time, good).save(home / f"{time:.6f}.png")
    return [home / f"{time:.6f}.png" for time in times]


def draw_washer(rng: np.random.Generator, time: float, good: bool, side: int = 112) -> Image.Image:
    """Over a shift, from 0 to 1, the lamp dims and turns, and the part moves across the belt."""
    centre = 0.42 + 0.16 * time + rng.normal(0, 0.012, (2, 1, 1))
    down, across = np.mgrid[:side, :side] / side - centre
    radius, angle = np.hypot(down, across), np.arctan2(down, across)
    metal = 0.65 + 0.2 * np.cos(2 * angle - 2.5 * time) + 0.05 * np.sin(150 * radius)
    belt = 0.25 + ndimage.gaussian_filter(rng.normal(0, 0.12, radius.shape), 1.5)
    values = np.where((radius > 0.12) & (radius < 0.33), metal, belt)
    if not good:
        reach, turn = rng.uniform([0.16, 0], [0.29, 2 * np.pi])
        away = np.hypot(down - reach * np.sin(turn), across - reach * np.cos(turn))
        values *= 1 - rng.uniform(0.2, 0.7) * (away < rng.uniform(0.015, 0.04))
    light = (1.1 - 0.5 * time) * rng.normal(1, 0.03) * np.array([1, 1, 1 - 0.2 * time])
    colours = ndimage.gaussian_filter(values, 0.6)[..., None] * light
    colours += rng.normal(0, 0.01, colours.shape)
    return Image.fromarray((255 * colours).clip(0, 255).astype(np.uint8))


def alike(rng: np.random.Generator, good: Files) -> Files:
    """The 16 that look most like one of them, as one batch under one lamp would."""
    small = np.array([np.ravel(Image.open(each).convert("RGB").resize((8, 8))) for each in good])
    gaps = np.linalg.norm(small.astype(float) - small[rng.integers(len(good))], axis=1)
    return [good[at] for at in np.argsort(gaps)[:16]]


def shots(rng: np.random.Generator, good: Files, folder: Path) -> Path:
    folder.mkdir()
    for number, path in enumerate(4 * drawn(rng, good, 4)):
        image = ImageEnhance.Brightness(Image.open(path).convert("RGB"))
        image = image.enhance(rng.uniform(0.93, 1.07))
        left, top, right, bottom = rng.uniform(0, 0.02, 4) * np.tile(image.size, 2)
        box = left, top, image.width - right, image.height - bottom
        image.resize(image.size, box=box).save(folder / f"{number}.png")
    return folder


def regions(bench: Bench, name: str, folder: Path, rng: np.random.Generator) -> Iterator[Claim]:
    """Every image that has a whole mask may be an example, and the others are the test."""
    size, counts = SCENES[name]
    pairs = real_scenes(bench.data / name) if name != "cells" else made_scenes(folder, rng)
    classes = folder / "classes.txt" if name == "cells" else bench.data / name / "classes.txt"
    for part in ("pool", "masks"):
        (folder / part).mkdir()
    for number, (image, mask) in enumerate(pairs):  # small, since every pixel is scored
        image.thumbnail((2 * size, 2 * size))
        image.convert("RGB").save(folder / f"pool/{number:03d}.png")
        mask.resize(image.size, Image.Resampling.NEAREST).save(folder / f"masks/{number:03d}.png")
    masks = sorted((folder / "masks").iterdir())
    for turn, (count, is_whole) in enumerate([*((n, True) for n in counts), (5, False)]):
        order = drawn(rng, masks, len(masks))
        own = marked(
            order[:count], folder / f"own-{turn}", None if is_whole else partial(strokes, rng)
        )
        test = marked(order[count:], folder / f"test-{turn}", None)
        summary = taught(folder, size, masks=own, classes=classes, test=test)
        stated, found = summary["estimate"], summary["test"]["mean_iou"]
        what = f"Overlap, from {count} images" if is_whole else "Overlap, from strokes"
        yield interval(what, name, stated["mean_iou"], stated["interval"], found)
        if not turn:
            yield from tests_of(folder, name, order[count:], rng)


def tests_of(folder: Path, name: str, masks: Files, rng: np.random.Generator) -> Iterator[Claim]:
    """One model, on many tests that are drawn from its other images, beside all of those."""
    model, confusions = twinlens.load(folder / "run"), []
    kinds, images = len(model.classes), [folder / "pool" / each.name for each in masks]
    for path, (_, found) in zip(masks, model.predict_maps(images), strict=True):
        truth = np.asarray(Image.open(path)).astype(int)
        pairs = (truth * kinds + found)[truth != UNMARKED]
        confusions.append(np.bincount(pairs, minlength=kinds**2).reshape(kinds, kinds))
    found = Overlap(np.array(confusions)).mean_iou
    for count in np.repeat([5, 12, 20, 50], 20):
        test = Overlap(rng.choice(confusions, count))
        ends = test.interval()[0]
        yield interval(f"Overlap, on {count} test images", name, test.mean_iou, ends, found)


def real_scenes(root: Path) -> Iterator[tuple[Image.Image, Image.Image]]:
    in_pool = {mask.stem: mask for mask in sorted(root.glob("masks-5-*/*.png"))}
    tested = {mask.stem: mask for mask in sorted(root.glob("test-masks/*.png"))}
    for part, masks in (("pool", in_pool), ("test", tested)):
        for stem, mask in masks.items():
            yield Image.open(next((root / part).glob(f"{stem}.*"))), Image.open(mask)


def made_scenes(folder: Path, rng: np.random.Generator) -> Iterator[tuple[Image.Image, ...]]:
    """Cells, of which a tenth of the slides are pale and noisy."""
    (folder / "classes.txt").write_text("background\ncell\nnucleus\n")
    for _ in range(60):
        image, mask = draw_cells(rng, 140, 140)
        if rng.random() < 0.1:
            pale = 150 + 0.3 * np.asarray(image) + rng.normal(0, 8, (140, 140, 3))
            image = Image.fromarray(pale.clip(0, 255).astype(np.uint8))
        yield image, Image.fromarray(mask)


def marked(masks: Files, folder: Path, change: Callable[[np.ndarray], np.ndarray] | None) -> Path:
    folder.mkdir()
    for path in masks:
        mask = np.asarray(Image.open(path))
        Image.fromarray(change(mask) if change else mask).save(folder / path.name)
    return folder


def strokes(rng: np.random.Generator, mask: np.ndarray) -> np.ndarray:
    """A few lines in each class, which keep away from its edges."""
    found = np.full_like(mask, UNMARKED)
    for kind in np.setdiff1d(mask, [UNMARKED]):
        inside = ndimage.binary_erosion(mask == kind)
        pen, places = ImageDraw.Draw(lines := Image.new("1", mask.shape[::-1])), np.argwhere(inside)
        for start in places[rng.permutation(len(places))[:STROKES], ::-1]:
            pen.line([*start, *(start + rng.normal(0, len(mask) / 8, 2))], 1, 3)
        found[inside & np.asarray(lines)] = kind
    return found
