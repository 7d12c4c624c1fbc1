"""List the images of a run that are most like one image."""

import os
from dataclasses import astuple, dataclass, replace

import numpy as np

from twinlens.core.settings.similar import SimilarSettings
from twinlens.data.tables.writing import table_text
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
    found_at = zip(rows[0].tolist(), scores[0].tolist(), strict=True)
    score_of = {points.images[row].key: round(min(score, 1.0), 4) for row, score in found_at}
    files = (e for e in fitted.manifest.own if e.key in score_of and e.place != image.place)
    matches = sorted((Match(e.name, score_of[e.key]) for e in files), key=lambda each: -each.score)
    return matches[: settings.count]


def describe(settings: SimilarSettings, matches: list[Match]) -> str:
    return table_text(("path", "score"), map(astuple, matches))
