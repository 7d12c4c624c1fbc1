"""From a few tagged images to a tagger, and to what it says of labels that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from scipy import special

from twinlens.data.tables.labels import LabelledImage
from twinlens.data.tables.tags import label_marks
from twinlens.model.classify.baseline import Baseline, class_tokens
from twinlens.model.classify.cross_fitting import probabilities_at
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.classify.ridge import Ridge, Setting
from twinlens.model.decisions.audit import Fold, folds_for
from twinlens.model.spaces.features import Features
from twinlens.model.spaces.space import Space
from twinlens.questions.shared.patches.examples import folds_of, groups_of
from twinlens.questions.tags.head import Tagger
from twinlens.runs.points import PointSet

_SETTING = Setting(0.5, surroundings=True)
FEWEST_FOR_ESTIMATE = 10  # labelled images
_FOLDS = 5
USUAL_GAIN, _GAIN_DOUBT = 8.0, 0.5  # from scores to logits; the spread of its logarithm
_BEYOND_LUCK = 3  # standard errors


@dataclass(frozen=True)
class Tagged:
    """In the order of the points, so that the order of a table changes nothing."""

    tags: tuple[str, ...]
    rows: np.ndarray  # (l,) positions among the points
    marks: np.ndarray  # (l, tags) bool
    folds: np.ndarray  # (l,)
    groups: np.ndarray  # (l,)

    @classmethod
    def of(cls, points: PointSet, labels: Sequence[LabelledImage], tags: Sequence[str]) -> Self:
        items = points.in_order(labels)
        rows = np.array(points.positions(item.image for item in items))
        marks = label_marks([item.label for item in items], tags, exclusive=False)
        return cls(tuple(tags), rows, marks, folds_of(items, _FOLDS), groups_of(items))

    def only(self, chosen: np.ndarray) -> Self:
        parts = self.rows, self.marks, self.folds, self.groups
        return type(self)(self.tags, *(each[chosen] for each in parts))

    def scoring(self, space: Space) -> np.ndarray:
        """Which of them may score this space."""
        return space.may_score(self.rows, self.groups)

    def each_fold(self) -> list[np.ndarray]:
        """Those that leave something to learn from."""
        return [held for fold in np.unique(self.folds) if not (held := self.folds == fold).all()]


def learn_tags(space: Space, known: Tagged) -> tuple[Tagger, np.ndarray]:
    """Also the logits by the other folds, (l, tags), of the labels that are `scoring`."""
    count = len(known.rows)
    ridge = Ridge(space, LabelIndex(("",), known.rows, np.zeros(count, int), np.arange(count)))

    def coefficients(used: np.ndarray) -> np.ndarray:
        shares = known.marks[used].mean(axis=0)
        (found,) = ridge.fit(used, known.marks[used] - shares, [_SETTING])
        # A tag applies from halfway between its share of the labels and a half, so that a rare
        # one is neither never given nor given too freely.
        found[-1] += shares - (shares + 0.5) / 2
        return found

    held_out = np.zeros(known.marks.shape, np.float32)
    for held in known.each_fold():
        held_out[held] = ridge.describe(known.rows[held]) @ coefficients(~held)
    held_out = held_out[scoring := known.scoring(space)]
    gain = _gain(held_out, known.marks[scoring])
    weights, centres = gain * coefficients(np.ones(count, bool)), len(ridge.centres)
    (anchors, smoothed), links = space.anchors, space.anchor_links.shape[1]
    arrays = {
        "centre": space.centre,
        "projection": space.projection,
        "landmarks": space.familiarity[0],
        "familiar_range": space.familiarity[1],
        "examples": space.points[known.rows[ridge.centres]],
        "example_scores": weights[:centres],
        "anchors": anchors,
        "anchor_scores": smoothed @ weights[centres:-1],
        "anchor_shares": np.full(links, 1 / links),
        "offset": weights[-1],
    }
    return Tagger(known.tags, arrays), gain * held_out


def beats_guessing(marks: np.ndarray, scores: np.ndarray) -> bool:
    """By the ranks that each tag's images have among all (van Elteren's test)."""
    count, own = len(marks), marks.sum(axis=0)
    ranks = scipy.stats.rankdata(scores, axis=0) - (count + 1) / 2
    variance = (own * (count - own)).sum() * (count + 1) / 12
    return bool((ranks * marks).sum() > _BEYOND_LUCK * np.sqrt(variance))


def cross_fit(
    space: Space, untuned: Space, known: Tagged, audited: np.ndarray, reference: np.ndarray
) -> list[Fold]:
    """`untuned` answers for the images that trained the encoder of `space`."""
    folds, taught = [], known.rows[~known.scoring(space)]
    for members in folds_for(len(audited)):
        others, rows = known.only(~np.isin(known.rows, audited[members])), audited[members]
        found = probabilities_at(space, learn_tags(space, others)[0], np.r_[rows, reference])
        if len(at := np.flatnonzero(np.isin(rows, taught))):
            found[at] = probabilities_at(untuned, learn_tags(untuned, others)[0], rows[at])
        folds.append(Fold(members, found[: len(rows)], found[len(rows) :]))
    return folds


def baseline_scores(start: Features, known: Tagged, embeddings: np.ndarray) -> np.ndarray:
    """Logistic regression for each tag, which applies from 0."""
    labelled, tokens = (class_tokens(start, e) for e in (start.read(known.rows), embeddings))
    fitted = (Baseline.fit(labelled, marks.astype(int), 2) for marks in known.marks.T)
    return np.hstack([np.diff(each.scores(tokens)) for each in fitted])


def held_out_baseline(
    start: Features, known: Tagged, rows: np.ndarray, folds: Sequence[np.ndarray]
) -> np.ndarray:
    """For these points, each fold without its labels."""
    scores = np.zeros((len(rows), len(known.tags)), np.float32)
    for members in folds:
        others = known.only(~np.isin(known.rows, rows[members]))
        scores[members] = baseline_scores(start, others, start.read(rows[members]))
    return scores


def _gain(scores: np.ndarray, marks: np.ndarray) -> float:
    margins = np.where(marks, scores, -scores).astype(float)

    def loss(log_gain: float) -> float:
        doubt = ((log_gain - np.log(USUAL_GAIN)) / _GAIN_DOUBT) ** 2 / 2
        return float(doubt - special.log_expit(np.exp(log_gain) * margins).sum())

    return float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=(-2, 4)).x))
