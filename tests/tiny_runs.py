"""Small images with known classes, and an encoder small enough to fit them in a second."""

import csv
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image

from twinlens.core.settings.label import LabelSettings
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.encoders.building import build_encoder
from twinlens.encoders.spec import EncoderSpec
from twinlens.jobs import label as verb
from twinlens.model.model import Branch, Model
from twinlens.model.store import save_model
from twinlens.runs.fit_run import FitRun

COLOURS = {"red": (200, 60, 50), "green": (60, 180, 70), "blue": (50, 70, 200)}
QUICK = {"steps": 3, "size": 16, "batch_size": 8}


def tiny_encoder(folder: Path, width: int = 16) -> Path:
    """A random ViT of three blocks and 8 px patches, saved as a model folder."""
    options = {"img_size": 32, "patch_size": 8, "embed_dim": width, "depth": 3, "num_heads": 2}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        encoder = build_encoder(EncoderSpec("vit_tiny_patch16_224", options, size=32))
    save_model(Model([Branch("start", encoder, Preprocessing(32))]), folder)
    return folder


def tiny_resnet(folder: Path) -> Path:
    options = {"layers": [1, 1, 1, 1], "channels": [8, 16, 16, 32]}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        encoder = build_encoder(EncoderSpec("resnet18", options, size=32))
    save_model(Model([Branch("start", encoder, Preprocessing(32))]), folder)
    return folder


def colour_images(folder: Path, each: int = 20, seed: int = 0, in_classes=False) -> dict[str, str]:
    """Blotchy squares of three colours. Returns the class of each path below `folder`."""
    generator, truth = np.random.default_rng(seed), {}
    for number in range(each * len(COLOURS)):
        label, colour = list(COLOURS.items())[number % len(COLOURS)]
        name = f"{label}/{number:03d}.png" if in_classes else f"{number:03d}.png"
        blotches = np.clip(colour + generator.normal(0, 45, (4, 4, 3)), 0, 255).astype(np.uint8)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(blotches).resize((32, 32), Image.Resampling.BICUBIC).save(folder / name)
        truth[name] = label
    return truth


def write_labels(path: Path, rows) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("path", "label"), *rows])
    return path


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.name not in (".lock", "written.jsonl")
    }


@contextmanager
def page_of(run, **flags):
    """The labelling page's state. Leaving it is like killing the server: no model is saved."""
    with FitRun.changing(run) as fitted:
        page = verb.page_state(fitted, LabelSettings(run, **flags))
        try:
            yield page
        finally:
            page.wait()


@contextmanager
def short_training(steps=3, fold_steps=2, views=8):
    """Of the heads that find objects, on small crops, and of those that find regions."""
    lengths = {"STEPS": steps, "FOLD_STEPS": fold_steps, "VIEWS": (views, views)}
    regions = {"_THOROUGH": (60, 0.08), "_PIXELS": 10_000, "_VIEWS": 20}
    with (
        mock.patch.multiple("twinlens.questions.objects.question", **lengths),
        mock.patch("twinlens.questions.objects.learning._CROP", 64),
        mock.patch.multiple("twinlens.questions.regions.learning", **regions),
    ):
        yield
