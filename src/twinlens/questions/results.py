"""What a question hands to the run's files. The report draws each exhibit by its type."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from twinlens.model.classify.findings import ConfusedClasses, DoubtfulLabel
from twinlens.model.classify.unreached import UnreachedGroup
from twinlens.model.head import Head
from twinlens.model.patches.gallery import Overlay
from twinlens.questions.scorecard import Metric, Scorecard
from twinlens.questions.shared.evidence import Evidence


@dataclass(frozen=True)
class Colouring:
    """Of the map of the images. The arrays go by the points' positions."""

    kinds: Sequence[str]
    predicted: np.ndarray  # positions in `kinds`
    confidence: np.ndarray
    labelled: np.ndarray  # positions of the points


class Caption(NamedTuple):
    name: str  # one word, for the menu
    heading: str
    lead: str


@dataclass(frozen=True)
class TradeOffs:
    """The surest mistakes, the promises and the shares, and what reviews and recalls would cost."""

    evidence: Evidence | None
    review_below: float | None  # the model's own cut


@dataclass(frozen=True)
class ClassGallery:
    kind: int
    name: str
    typical: Sequence[int]  # positions of the points
    doubtful: Sequence[tuple[int, float, str | None]]  # also the confidence, and the runner-up


@dataclass(frozen=True)
class ClassGalleries:
    title: str
    galleries: Sequence[ClassGallery]


@dataclass(frozen=True)
class WorthALook:
    doubtful: Sequence[DoubtfulLabel]
    unreached: Sequence[UnreachedGroup]
    confused: Sequence[ConfusedClasses]
    farthest: Sequence[int] = ()  # typical of the places that are farthest from every label


@dataclass(frozen=True)
class Confusion:
    """Of the test images, which is shown with the test's figures."""

    classes: Sequence[str]
    counts: np.ndarray  # true against predicted


@dataclass(frozen=True)
class Overlays:
    caption: Caption
    galleries: Mapping[str, Sequence[Overlay]]  # by title
    colours: Mapping[str, str] = field(default_factory=dict)  # #rrggbb, by class
    areas: Mapping[str, float] = field(default_factory=dict)  # for a key to the colours
    table: Metric | None = None  # whose values by class come first


@dataclass(frozen=True)
class ScoreRows:
    """Positive scores beside a threshold."""

    caption: Caption
    rows: Mapping[str, np.ndarray]  # by title
    threshold: float


Exhibit = TradeOffs | ClassGalleries | WorthALook | Confusion | Overlays | ScoreRows


Table = tuple[Sequence[str], Iterable[Sequence[object]]]  # any columns, and a row for each image


@dataclass(frozen=True)
class Results:
    scorecard: Scorecard
    head: Head | None = None
    predictions: Table | None = None
    exhibits: Sequence[Exhibit] = ()
    colouring: Colouring | None = None  # without one, the map shows groups of similar images
    objects: Table | None = None  # with a row for each


def most_typical(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    own = points[rows]
    return rows[np.argsort(-(own @ own.sum(axis=0)), kind="stable")]
