"""Answer a model's question for new images."""

import os
from pathlib import Path

from twinlens.embedding.prediction import PREDICTION_COLUMNS, Prediction, prediction_table
from twinlens.model.applying import predict_images
from twinlens.model.loading import load
from twinlens.model.sorting import copy_into_classes, require_usable_folder
from twinlens.runs.protected import protected_by
from twinlens.settings.predict import PredictSettings
from twinlens.system import console, distributed
from twinlens.tables.listing import keep_corrections, require_replaceable, table_text
from twinlens.tables.writing import write_table


def run(settings: PredictSettings) -> list[Prediction]:
    """Returns one `Prediction` for each readable image."""
    if settings.sort_into is not None:  # first, since --out may lie in it
        require_usable_folder(Path(settings.sort_into).expanduser())
    if settings.out is not None:
        out = Path(settings.out).expanduser()
        require_replaceable(out, PREDICTION_COLUMNS, protected_by(settings.model))
    return distributed.run(_work, settings, devices=settings.devices)


def describe(settings: PredictSettings, predictions: list[Prediction]) -> str:
    if settings.out is not None:
        return f"Wrote {len(predictions):,} predictions to {settings.out}."
    return table_text(*prediction_table(predictions))


def _work(settings: PredictSettings) -> list[Prediction]:
    images, predictions = predict_images(
        load(settings.model, precision=settings.precision), settings
    )
    if settings.maps is not None:
        console.say(f"Wrote {len(predictions):,} maps to {os.fspath(settings.maps)}.")
    if distributed.is_first() and settings.out is not None:
        out = Path(settings.out).expanduser()
        keep_corrections(out, prediction_table(predictions)[1])
        write_table(out, *prediction_table(predictions))
    if distributed.is_first() and settings.sort_into is not None:
        labels = [prediction.label for prediction in predictions]
        copy_into_classes(images, labels, Path(settings.sort_into).expanduser())
        console.say(f"Copied the images into class folders in {os.fspath(settings.sort_into)}.")
    return predictions
