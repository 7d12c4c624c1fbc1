"""Write the images' embeddings to a NumPy file."""

import zipfile
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from twinlens.core.settings.embed import EmbedSettings
from twinlens.core.system import destinations, distributed, storage
from twinlens.model.applying import embed_images
from twinlens.model.loading import load
from twinlens.model.model import Model
from twinlens.runs.protected import protected_by

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Embeddings:
    paths: list[str]
    embeddings: np.ndarray  # (n, d) float32
    kind: str


def run(settings: EmbedSettings) -> Embeddings:
    """Returns what the file holds."""
    out = Path(settings.out).expanduser()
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
    images, embeddings = embed_images(model, settings)
    result = Embeddings([image.name for image in images], embeddings, model.feature_kind)
    if distributed.is_first():
        storage.write_arrays(
            Path(settings.out).expanduser(), **vars(result), format_version=FORMAT_VERSION
        )
    return result
