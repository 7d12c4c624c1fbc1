"""`export`: a model in a form that runs without twinlens."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from twinlens.core.settings.export import ExportSettings
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import as_paths
from twinlens.core.system import destinations
from twinlens.data.datasets.discovery import find_images
from twinlens.data.datasets.sources import ImageRef, Skipped
from twinlens.data.images.parallel import map_in_threads
from twinlens.data.images.preprocessing import load_shown, skipping, within
from twinlens.data.images.reading import Source
from twinlens.errors import InputError
from twinlens.jobs.stages.distilling.folder import run_of_student
from twinlens.model.export import folders, onnx_file
from twinlens.model.export.layouts import as_timm, as_transformers
from twinlens.model.loading import load
from twinlens.model.model import Model
from twinlens.model.patches.head import PatchHead
from twinlens.model.spaces.features import sample_positions
from twinlens.model.store import WEIGHTS
from twinlens.runs.folder import RunFolder
from twinlens.runs.protected import protected_by
from twinlens.runs.run import Run

_FEWEST_IMAGES, _MOST_IMAGES = 20, 400  # that tune and check int8
_LARGEST_SAMPLED = 2  # times the side that the model sees


@dataclass(frozen=True)
class Export:
    path: Path
    snippet: str
    """Python code that loads the export and runs it on one image."""
    int8: onnx_file.Int8Check | None = None
    """How far an int8 file is from the model, and how much smaller and faster."""


def run(settings: ExportSettings) -> Export:
    out = Path(settings.out).expanduser().resolve()
    if settings.format == "onnx":
        onnx_file.check_destination(out, protected_by(settings.model))
        model = load(settings.model, precision=settings.precision)
        pixels = _int8_images(settings, model) if settings.precision == "int8" else []
        return Export(out, *onnx_file.write(model, out, pixels))
    folders.check_destination(out)
    destinations.require_no_input(out / WEIGHTS, protected_by(settings.model))
    convert = as_timm if settings.format == "timm" else as_transformers
    model = load(settings.model)
    return Export(out, folders.write(model, convert(model.branches[0]), out))


def describe(settings: ExportSettings, result: Export) -> str:
    return result.snippet


def _int8_images(settings: ExportSettings, model: Model) -> list[np.ndarray]:
    if isinstance(model.head, PatchHead) or model.tile:
        raise InputError(
            "--precision int8 is checked for classes, tags and embeddings of whole images, and not "
            "for maps or tiles. Leave it out."
        )
    images, reading = _images(settings)
    way = max((branch.preprocessing for branch in model.branches), key=lambda each: each.size)

    def read(image: Source) -> np.ndarray:
        shown, _ = load_shown(image, way, reading, way.shrink)
        return np.asarray(within(shown, _LARGEST_SAMPLED * way.size))

    chosen = [images[at] for at in sample_positions(len(images), _MOST_IMAGES)]
    found = map_in_threads(skipping(read, reading), chosen)
    if len(pixels := [each for each in found if not isinstance(each, Skipped)]) < _FEWEST_IMAGES:
        raise InputError(
            f"An int8 export is tuned and checked on images like yours, and {len(pixels)} could be "
            f"read. Give --images with at least {_FEWEST_IMAGES}, and better {_MOST_IMAGES}."
        )
    return pixels


def _images(settings: ExportSettings) -> tuple[list[ImageRef], ReadingSettings]:
    if settings.images is not None:
        return find_images(as_paths(settings.images), ReadingSettings()).images, ReadingSettings()
    folder = Path(settings.model).expanduser()
    places = [folder, run_of_student(folder), folder.parent if folder.name == "model" else None]
    if (place := next((each for each in places if each and RunFolder(each).is_run), None)) is None:
        raise InputError(
            f"An int8 export is tuned and checked on images, and {settings.model} has no run at "
            "hand to take them from. Give --images."
        )
    fitted = Run.open(place)
    return fitted.manifest.own, ReadingSettings(max_pixels=fitted.max_pixels)
