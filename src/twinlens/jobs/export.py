"""`export`: a model in a form that runs without twinlens."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from twinlens.datasets.discovery import find_images
from twinlens.datasets.sources import ImageRef, Skipped
from twinlens.distilling.folder import run_of_student
from twinlens.errors import InputError
from twinlens.images.parallel import map_in_threads
from twinlens.images.preprocessing import load_shown, skipping, within
from twinlens.model.export import folders, onnx_file, quantising
from twinlens.model.export.timm_layout import as_timm
from twinlens.model.export.transformers_layout import as_transformers
from twinlens.model.loading import load
from twinlens.model.model import Model
from twinlens.model.store import WEIGHTS
from twinlens.patches.head import PatchHead
from twinlens.runs.folder import RunFolder
from twinlens.runs.protected import protected_by
from twinlens.runs.run import Run
from twinlens.settings.export import ExportSettings
from twinlens.settings.reading import ReadingSettings
from twinlens.settings.values import as_paths
from twinlens.spaces.features import sample_positions
from twinlens.system import destinations

_LARGEST_SAMPLED = 2  # times the side that the model sees


@dataclass(frozen=True)
class Export:
    path: Path
    snippet: str
    """Python code that loads the export and runs it on one image."""
    int8: quantising.Int8Check | None = None
    """How far an int8 file is from the model, and how much smaller and faster."""


def run(settings: ExportSettings) -> Export:
    out = Path(settings.out).expanduser().resolve()
    if settings.format == "onnx":
        onnx_file.check_destination(out, protected_by(settings.model))
        model = load(settings.model)
        pixels = _sample(settings, model) if settings.precision == "int8" else None
        return Export(out, *onnx_file.write(model, out, pixels))
    folders.check_destination(out)
    destinations.require_no_input(out / WEIGHTS, protected_by(settings.model))
    convert = as_timm if settings.format == "timm" else as_transformers
    model = load(settings.model)
    return Export(out, folders.write(model, convert(model.branches[0]), out))


def describe(settings: ExportSettings, result: Export) -> str:
    return result.snippet


def _sample(settings: ExportSettings, model: Model) -> list[np.ndarray]:
    if isinstance(model.classifier, PatchHead) or model.branches[0].preprocessing.tile:
        raise InputError(
            "--precision int8 is checked for classes, tags and embeddings of whole images, and not "
            "for maps or tiles. Leave it out."
        )
    images, reading = _images(settings), ReadingSettings()
    way = max((branch.preprocessing for branch in model.branches), key=lambda each: each.size)
    load_one = skipping(
        lambda image: np.asarray(
            within(load_shown(image, way, reading, way.shrink)[0], _LARGEST_SAMPLED * way.size)
        ),
        reading,
    )
    chosen = [images[at] for at in sample_positions(len(images), quantising.MOST_IMAGES)]
    pixels = [each for each in map_in_threads(load_one, chosen) if not isinstance(each, Skipped)]
    quantising.require_enough(pixels)
    return pixels


def _images(settings: ExportSettings) -> list[ImageRef]:
    if settings.images is not None:
        return find_images(as_paths(settings.images), ReadingSettings()).images
    folder = Path(settings.model).expanduser()
    places = [folder, run_of_student(folder), folder.parent if folder.name == "model" else None]
    run = next((each for each in places if each and RunFolder(each).is_run), None)
    return Run.open(run).manifest.own if run else []
