"""Answer a model's question for new images."""

import os
from pathlib import Path

from twinlens.core.settings.predict import PredictSettings
from twinlens.core.system import console, distributed
from twinlens.data.tables.listing import keep_corrections, require_replaceable, table_text
from twinlens.data.tables.writing import write_table
from twinlens.model import tool_files
from twinlens.model.applying import predict_images
from twinlens.model.loading import load
from twinlens.model.model import Model
from twinlens.model.prediction import (
    PREDICTION_COLUMNS,
    Prediction,
    ReviewedPrediction,
    prediction_table,
)
from twinlens.model.sorting import copy_into_classes, require_usable_folder
from twinlens.runs.protected import protected_by

_FEWEST_FOR_SHARES = 30  # images


def run(settings: PredictSettings) -> list[Prediction]:
    """Returns one `Prediction` for each readable image."""
    if settings.sort_into is not None:  # first, since --out may lie in it
        require_usable_folder(Path(settings.sort_into).expanduser())
    if settings.out is not None:
        out = Path(settings.out).expanduser()
        if settings.format == "csv":
            require_replaceable(out, PREDICTION_COLUMNS, protected_by(settings.model))
        else:
            tool_files.require_replaceable(out, protected_by(settings.model))
    return distributed.run(_work, settings, devices=settings.devices)


def describe(settings: PredictSettings, predictions: list[Prediction]) -> str:
    if settings.out is not None:
        return f"Wrote {len(predictions):,} predictions to {settings.out}."
    return table_text(*prediction_table(predictions))


def _work(settings: PredictSettings) -> list[Prediction]:
    model = load(settings.model, precision=settings.precision)
    tool_files.require_whole_images(model.require_head(), settings)
    images, predictions = predict_images(model, settings)
    _tell_decisions(model, predictions, settings)
    if settings.maps is not None:
        console.say(f"Wrote {len(predictions):,} maps to {os.fspath(settings.maps)}.")
    if distributed.is_first() and settings.out is not None:
        out = Path(settings.out).expanduser()
        if settings.format == "csv":
            keep_corrections(out, prediction_table(predictions)[1])
            write_table(out, *prediction_table(predictions))
        else:
            tool_files.write(
                out, model.require_head(), zip(images, predictions, strict=True), settings
            )
    if distributed.is_first() and settings.sort_into is not None:
        labels = [prediction.label for prediction in predictions]
        copy_into_classes(images, labels, Path(settings.sort_into).expanduser())
        console.say(f"Copied the images into class folders in {os.fspath(settings.sort_into)}.")
    return predictions


def _tell_decisions(model: Model, predictions: list[Prediction], settings: PredictSettings) -> None:
    decisions = model.require_head().decisions
    if decisions.are_plain:
        return
    for promise in decisions.promises:
        console.say(promise)
    if settings.tile is not None or settings.precision == "int8":
        console.warn("The audit was not read with this --tile or --precision, and may not hold.")
    if decisions.rule.review_below is not None:
        count = sum(isinstance(each, ReviewedPrediction) and each.review for each in predictions)
        console.say(f"{count:,} of {len(predictions):,} images are marked for review.")
    if decisions.correction and len(predictions) >= _FEWEST_FOR_SHARES:
        console.say("Shares of these images, corrected for the model's mistakes:")
        for name, found in model.shares(predictions).items():
            assert found.interval is not None
            low, high = found.interval
            console.say(f"  {name}: {found.share:.1%} (95% interval {low:.1%} to {high:.1%})")
