"""Running a model over the images of `predict` or `embed`, shared among the processes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from twinlens.core.settings.embed import ApplyingSettings
from twinlens.core.settings.predict import PredictSettings
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import as_paths
from twinlens.core.system import console, distributed
from twinlens.data.datasets.discovery import find_images
from twinlens.data.datasets.sources import ImageRef, Skipped
from twinlens.data.images.survey import pages_notices, survey
from twinlens.errors import InputError
from twinlens.model.image_folders import MapFolder, require_apart
from twinlens.model.model import Model, answers_of
from twinlens.model.prediction import BasePrediction, for_path

_NAMED_SKIPS = 20
Item = TypeVar("Item")


def embed_images(model: Model, settings: ApplyingSettings) -> tuple[list[ImageRef], np.ndarray]:
    """The readable images, and their embeddings."""
    found = find_images(as_paths(settings.images), settings)
    own = found.images[distributed.share(len(found.images))]
    applied = _with_choices_for(found.images, model, settings).apply(own, settings, "Embedding")
    images = _gathered([own[at] for at in applied.positions])
    _tell_skipped(found.skipped + _gathered(applied.skipped), any_read=bool(images))
    parts = distributed.gather_objects(applied.embeddings)
    return images, np.concatenate(parts) if len(parts) > 1 else parts[0]


def predict_images(
    model: Model, settings: PredictSettings
) -> tuple[list[ImageRef], list[BasePrediction]]:
    """The readable images and their predictions. Their maps are written on the way."""
    outputs = [settings.sort_into, settings.maps]
    folder = None if settings.maps is None else Path(settings.maps).expanduser()
    given = as_paths(settings.images)
    if folder is not None:
        require_apart(folder, given)
    found = find_images(given, settings, as_paths([each for each in outputs if each is not None]))
    maps = None if folder is None else MapFolder(folder, found.images)
    distributed.barrier()
    model = _with_choices_for(found.images, model, settings)
    own = found.images[distributed.share(len(found.images))]
    caption = "Mapping" if maps else "Embedding"
    images, predictions, skipped = [], [], []
    for each in answers_of(model, own, settings, settings.tile, maps is not None, caption):
        if isinstance(each, Skipped):
            skipped.append(each)
            continue
        images.append(image := own[each.position])
        predictions.append(for_path(each.prediction, image.name, settings.probabilities))
        if maps is not None and each.drawn is not None:
            maps.write(image, model.require_classes("--maps").as_picture(each.drawn))
        del each  # before the next large map is made
    images = _gathered(images)
    _tell_skipped(found.skipped + _gathered(skipped), any_read=bool(images))
    return images, _gathered(predictions)


def _gathered(own: list[Item]) -> list[Item]:
    return [each for part in distributed.gather_objects(own) for each in part]


def _with_choices_for(images: Sequence[ImageRef], model: Model, reading: ReadingSettings) -> Model:
    """Says how the images are shown. A model without a range takes one for these as a set."""
    saved = model.branches[0].preprocessing
    saved.as_asked(reading)  # a wrong flag is refused, and not taken for an unreadable image
    try:
        seen = survey(images, reading, saved)
    except InputError:
        return model  # each image will be skipped, with its reason
    for notice in seen.notices + pages_notices(seen.with_more_pages):
        console.say(notice)
    chosen = {name: getattr(seen.shown, name) for name in ("bands", "value_range", "alpha")}
    branches = [
        replace(b, preprocessing=replace(b.preprocessing, **chosen)) for b in model.branches
    ]
    return Model(branches, model.head, model.precision)


def _tell_skipped(skipped: list[Skipped], any_read: bool) -> None:
    if not any_read:
        raise skipped[0].like_all_others()
    for each in skipped[:_NAMED_SKIPS]:
        console.warn(f"Skipped {each.name}: {each.reason}.")
    if len(skipped) > _NAMED_SKIPS:
        console.warn(f"Skipped {len(skipped):,} files in all. twinlens inspect lists them.")
