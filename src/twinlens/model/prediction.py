"""What a model says of one image."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

import numpy as np

UNLIKE = "unlike"  # the last column, where images were compared with the model's
Kind = TypeVar("Kind", bound="BasePrediction")


@dataclass(frozen=True)
class BasePrediction:
    """Each field is a column of its table. One that has `metadata={"each": "p"}` holds a dict,
    whose keys get the columns `p(KEY)`. Those left out of `repr` come last."""

    path: str | None
    """None for an image that was given as pixels."""
    unlike: bool | None = field(default=None, kw_only=True, repr=False, metadata={"last": True})
    """Whether the image is unlike those that the model was made from. None if it cannot tell."""

    @classmethod
    def columns(cls) -> list[str]:
        """Those that every table of this kind has."""
        return [each.name for each in fields(cls) if not each.metadata]

    @classmethod
    def may_have(cls, column: str) -> bool:
        """Whether a table of this kind, or of one that extends it, may have the column."""
        prefixes = tuple(f"{f.metadata['each']}(" for f in fields(cls) if "each" in f.metadata)
        is_own = column in (*cls.columns(), UNLIKE)
        is_own |= column.startswith(prefixes) and column.endswith(")")
        return is_own or any(kind.may_have(column) for kind in cls.__subclasses__())

    def cells(self) -> dict[str, object]:
        found: dict[str, object] = {}
        for each in sorted(fields(self), key=lambda each: not each.repr):
            value = getattr(self, each.name)
            if prefix := each.metadata.get("each"):
                found |= {f"{prefix}({key})": item for key, item in (value or {}).items()}
            elif not each.metadata:
                found[each.name] = value
        return {column: table_cell(value) for column, value in found.items()}


@dataclass(frozen=True)
class Prediction(BasePrediction):
    """One image's result. `pandas.DataFrame(predictions)` makes a table of a list of them."""

    label: str
    confidence: float
    """NaN, and an empty cell, if no label could be held out to check it."""
    probabilities: dict[str, float] | None = field(default=None, repr=False, metadata={"each": "p"})
    """Each class's probability, if they were asked for."""


@dataclass(frozen=True, kw_only=True)
class DefectPrediction(Prediction):
    """From a model that was taught by `good`. The label is "good" or "anomalous"."""

    score: float
    """Higher is worse."""


@dataclass(frozen=True, kw_only=True)
class RegionPrediction(Prediction):
    """From a model that was taught by `masks`. The label is the class with the largest area."""

    areas: dict[str, float] = field(metadata={"each": "area"})
    """Each class's share of the image."""


@dataclass(frozen=True, kw_only=True)
class ReviewedPrediction(Prediction):
    """From a model that was given `max_error`, or that finds defects."""

    review: bool
    """Whether a person should check it."""


@dataclass(frozen=True, kw_only=True)
class ReviewedDefectPrediction(ReviewedPrediction, DefectPrediction):
    """Both of those."""


@dataclass(frozen=True)
class CountPrediction(BasePrediction):
    """From a model that was taught by `points`."""

    count: int
    counts: dict[str, int] | None = field(default=None, metadata={"each": "count"})
    """Of each kind, if there are several."""


@dataclass(frozen=True)
class FoundObject(BasePrediction):
    """An object, a connected part of a region, or a flaw. Places are pixels from the top left."""

    label: str
    confidence: float
    x: float
    y: float
    area: int | None = None
    """In pixels, if it has an outline."""
    left: float | None = None
    """This and the next three are its box, if it has an outline or boxes taught the model."""
    top: float | None = None
    width: float | None = None
    height: float | None = None
    areas: dict[str, float] | None = field(default=None, metadata={"each": "area"})
    """The area under the name of its unit, such as "um2", if a pixel's size is known."""
    means: dict[int, float] | None = field(default=None, metadata={"each": "mean"})
    """Of the stored values inside the outline, for each band, counted from 1."""


def with_review(prediction: Prediction, below: float) -> Prediction:
    is_defect = isinstance(prediction, DefectPrediction)
    kind = ReviewedDefectPrediction if is_defect else ReviewedPrediction
    return kind(**vars(prediction), review=prediction.confidence < below)


def with_unlike(prediction: Kind, unlike: bool, for_review: bool) -> Kind:
    review: Any = {"review": True} if for_review and hasattr(prediction, "review") else {}
    return replace(prediction, unlike=unlike, **review)


def for_path(prediction: Kind, path: str | None, probabilities: bool = False) -> Kind:
    is_kept = probabilities or not isinstance(prediction, Prediction)
    dropped: Any = {} if is_kept else {"probabilities": None}
    return replace(prediction, path=path, **dropped)


def prediction_table(
    predictions: Sequence[BasePrediction], compared: bool = False
) -> tuple[list[str], Iterator[list[object]]]:
    """The header and the rows."""
    rows = ([*each.cells().values(), *[table_cell(each.unlike)] * compared] for each in predictions)
    return [*predictions[0].cells(), *[UNLIKE] * compared], rows


def table_cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else round(float(value), 6)
    return "" if value is None else value
