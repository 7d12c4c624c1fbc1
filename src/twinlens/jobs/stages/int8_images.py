"""The images that tune and check an int8 export."""

from pathlib import Path

import numpy as np

from twinlens.core.settings.export import ExportSettings
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import as_paths
from twinlens.data.datasets.discovery import find_images
from twinlens.data.datasets.sources import ImageRef, Skipped
from twinlens.data.images.parallel import map_in_threads
from twinlens.data.images.preprocessing import load_shown, skipping, within
from twinlens.errors import InputError
from twinlens.jobs.stages.distilling.folder import run_of_student
from twinlens.model.export import quantising
from twinlens.model.model import Model
from twinlens.model.patches.head import PatchHead
from twinlens.model.spaces.features import sample_positions
from twinlens.runs.folder import RunFolder
from twinlens.runs.run import Run

_LARGEST_SAMPLED = 2  # times the side that the model sees


def int8_images(settings: ExportSettings, model: Model) -> list[np.ndarray]:
    if isinstance(model.head, PatchHead) or model.branches[0].preprocessing.tile:
        raise InputError(
            "--precision int8 is checked for classes, tags and embeddings of whole images, and not "
            "for maps or tiles. Leave it out."
        )
    images, reading = _images(settings)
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
