"""What a model says of one image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

PREDICTION_COLUMNS = ("path", "label", "confidence")


@dataclass(frozen=True)
class Prediction:
    """One image's result. `pandas.DataFrame(predictions)` makes a table of a list of them."""

    path: str | None
    """None for an image that was given as pixels."""
    label: str
    confidence: float
    probabilities: dict[str, float] | None = field(default=None, repr=False)
    """Each class's probability, if they were asked for."""


@dataclass(frozen=True, kw_only=True)
class DefectPrediction(Prediction):
    """From a model that was taught by `good`. The label is "good" or "anomalous"."""

    score: float
    """Higher is worse."""


@dataclass(frozen=True, kw_only=True)
class RegionPrediction(Prediction):
    """From a model that was taught by `masks`. The label is the class with the largest area."""

    areas: dict[str, float]
    """Each class's share of the image."""


@dataclass(frozen=True, kw_only=True)
class ReviewedPrediction(Prediction):
    """From a model that was given `max_error`."""

    review: bool
    """Whether a person should check it."""


@dataclass(frozen=True, kw_only=True)
class ReviewedDefectPrediction(ReviewedPrediction, DefectPrediction):
    """Both of those."""


def with_review(prediction: Prediction, below: float) -> Prediction:
    is_defect = isinstance(prediction, DefectPrediction)
    kind = ReviewedDefectPrediction if is_defect else ReviewedPrediction
    return kind(**vars(prediction), review=prediction.confidence < below)


def for_path(prediction: Prediction, path: str | None, probabilities: bool = False) -> Prediction:
    kept = prediction.probabilities if probabilities else None
    return replace(prediction, path=path, probabilities=kept)


def prediction_table(predictions: Sequence[Prediction]) -> tuple[list[str], Iterator[list[object]]]:
    """The header and the rows."""
    rows: Iterator[list[object]] = (
        [each.path, each.label, *map(table_cell, (each.confidence, *_measures(each).values()))]
        for each in predictions
    )
    return [*PREDICTION_COLUMNS, *_measures(predictions[0])], rows


def table_cell(value: float | bool) -> object:
    return str(value).lower() if isinstance(value, bool) else round(value, 6)


def _measures(prediction: Prediction) -> dict[str, float]:
    found = {"score": prediction.score} if isinstance(prediction, DefectPrediction) else {}
    found |= {"review": prediction.review} if isinstance(prediction, ReviewedPrediction) else {}
    areas = prediction.areas if isinstance(prediction, RegionPrediction) else {}
    found |= {f"area({name})": share for name, share in areas.items()}
    return found | {f"p({name})": share for name, share in (prediction.probabilities or {}).items()}
