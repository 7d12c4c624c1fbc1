"""Galleries of heat maps."""

from collections.abc import Callable

import numpy as np

from twinlens.model.patches.gallery import Gallery
from twinlens.model.prediction import DefectPrediction, Prediction

# By heat, where 0.5 is the threshold: clear, then yellow, red and dark violet.
_HEATS = 0.35, 0.42, 0.5, 0.72
_HEAT_COLOURS = (255, 235, 60, 0), (255, 215, 0, 230), (255, 30, 0, 255), (130, 0, 110, 255)


def heat_gallery(most: int, rank: Callable[[float], float | None]) -> Gallery:
    bands = [
        np.interp(np.arange(256) / 255, _HEATS, band) for band in zip(*_HEAT_COLOURS, strict=True)
    ]
    palette = np.stack(bands, axis=1).round().astype(np.uint8)
    return Gallery(
        most, palette, lambda p: rank(score_of(p)), lambda p: f"{p.label}, score {score_of(p):.2f}"
    )


def score_of(prediction: Prediction) -> float:
    assert isinstance(prediction, DefectPrediction)
    return prediction.score
