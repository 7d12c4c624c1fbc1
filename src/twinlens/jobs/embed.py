"""Write the images' embeddings to a NumPy file."""

import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from twinlens.core.settings.embed import EmbedSettings
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import as_path, as_paths
from twinlens.core.system import console, destinations, distributed
from twinlens.core.system.writer import Writer
from twinlens.data.datasets.discovery import find_images
from twinlens.data.datasets.sources import ImageRef, Skipped
from twinlens.data.images.survey import pages_notices, survey
from twinlens.errors import InputError
from twinlens.model.loading import load
from twinlens.model.model import Model
from twinlens.runs.protected import protected_by

FORMAT_VERSION = 1
_NAMED_SKIPS = 20
Item = TypeVar("Item")


@dataclass(frozen=True)
class Embeddings:
    paths: list[str]
    embeddings: np.ndarray  # (n, d) float32
    kind: str


def run(settings: EmbedSettings) -> Embeddings:
    """Returns what the file holds."""
    out = as_path(settings.out)
    destinations.require_replaceable(out, _holds_embeddings, protected_by(settings.model))
    return distributed.run(_work, settings, devices=settings.devices)


def describe(settings: EmbedSettings, result: Embeddings) -> str:
    count, width = result.embeddings.shape
    return f"Wrote {count:,} embeddings of {width} numbers ({result.kind}) to {settings.out}."


def _holds_embeddings(path: Path) -> bool:
    arrays = [*(field.name for field in fields(Embeddings)), "format_version"]
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as file:
        return set(file.namelist()) == {f"{name}.npy" for name in arrays}
    return False


def _work(settings: EmbedSettings) -> Embeddings:
    loaded = load(settings.model).branches
    branches = [each.with_features(settings.features).at_size(settings.size) for each in loaded]
    model = Model(branches, precision=settings.precision)
    found = find_images(as_paths(settings.images), settings)
    own = found.images[distributed.share(len(found.images))]
    applied = with_choices_for(found.images, model, settings).apply(own, settings, "Embedding")
    images = gathered([own[at] for at in applied.positions])
    tell_skipped(found.skipped + gathered(applied.skipped), any_read=bool(images))
    parts = distributed.gather_objects(applied.embeddings)
    embeddings = np.concatenate(parts) if len(parts) > 1 else parts[0]
    result = Embeddings([image.name for image in images], embeddings, model.feature_kind)
    if distributed.is_first():
        out = as_path(settings.out)
        with Writer.beside(out).file(out) as partial, partial.open("wb") as file:
            np.savez(file, **vars(result), format_version=FORMAT_VERSION)
    return result


def gathered(own: list[Item]) -> list[Item]:
    """Every process's, in their order."""
    return [each for part in distributed.gather_objects(own) for each in part]


def with_choices_for(images: Sequence[ImageRef], model: Model, reading: ReadingSettings) -> Model:
    """Says how the images are shown. An encoder alone takes a range from these, if it has none."""
    saved = model.branches[0].preprocessing
    saved.as_asked(reading)  # a wrong flag is refused, and not taken for an unreadable image
    try:
        seen = survey(images, reading, saved, is_taught=model.head is not None)
    except InputError:
        return model  # each image will be skipped, with its reason
    for notice in seen.notices + pages_notices(seen.with_more_pages):
        console.say(notice)
    chosen = {n: getattr(seen.shown, n) for n in ("bands", "value_range", "known", "alpha")}
    branches = [
        replace(b, preprocessing=replace(b.preprocessing, **chosen)) for b in model.branches
    ]
    return Model(branches, model.head, model.precision, model.population, model.pixel_size)


def tell_skipped(skipped: list[Skipped], any_read: bool) -> None:
    if not any_read:
        raise skipped[0].like_all_others()
    for each in skipped[:_NAMED_SKIPS]:
        console.warn(f"Skipped {each.name}: {each.reason}.")
    if len(skipped) > _NAMED_SKIPS:
        console.warn(f"Skipped {len(skipped):,} files in all. twinlens inspect lists them.")
