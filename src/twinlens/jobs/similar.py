"""List the images of a run that are most like one image."""

import os
from dataclasses import astuple, dataclass, replace

import numpy as np

from twinlens.core.settings.similar import SimilarSettings
from twinlens.data.tables.listing import table_text
from twinlens.errors import InputError
from twinlens.model.spaces.by_encoder import ENCODERS_OF
from twinlens.model.spaces.neighbours import nearest
from twinlens.runs.fit_run import FitRun
from twinlens.runs.lookup import image_named
from twinlens.runs.points import load_points


@dataclass(frozen=True)
class Match:
    path: str
    score: float
    """The cosine in the space that the run's classifier reads."""


def run(settings: SimilarSettings) -> list[Match]:
    """Returns the nearest first, without the image itself. `pandas.DataFrame` takes the list."""
    fitted = FitRun.open(settings.run)
    image = image_named(fitted, os.fspath(settings.image), settings)
    names, lenient = ENCODERS_OF[fitted.record.kept], replace(settings, strict=False)
    found = [fitted.embed(fitted.encoders[name], [image], lenient) for name in names]
    for skipped in (each for part in found for each in part.skipped):
        raise InputError(f"Cannot read {image.name}: {skipped.reason}. Give another image.")
    embedding = np.hstack([part.embeddings for part in found])
    points = load_points(fitted, [], settings)
    space = points.spaces[fitted.record.kept]
    scores, rows = nearest(space.place(embedding), space.points, settings.count + 1)
    matches = [
        Match(points.images[row].name, round(min(score, 1.0), 4))
        for row, score in zip(rows[0].tolist(), scores[0].tolist(), strict=True)
        if points.images[row].key != image.key
    ]
    return matches[: settings.count]


def describe(settings: SimilarSettings, matches: list[Match]) -> str:
    return table_text(("path", "score"), map(astuple, matches))
