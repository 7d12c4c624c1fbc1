"""From a few tagged images to a tagger, and to what it says of labels that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy
from scipy import special

from twinlens.core.settings.refit import TUNED, WITH_TUNED, Kept
from twinlens.model.choosing import Choice, HeldOut, TrainingRisks, choose, choose_tuned
from twinlens.model.classify.assessment import Answering, probabilities_at
from twinlens.model.classify.candidates import Ridge, Setting, single_threaded_blas
from twinlens.model.classify.estimate import Accuracy
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.decisions.audit import Judged
from twinlens.model.decisions.rule import Rule
from twinlens.model.spaces.by_encoder import UNADAPTED, SpaceName, Spaces
from twinlens.model.spaces.space import Space
from twinlens.model.splitting import FEWEST_TO_JUDGE, HeldFold, Splitter, with_finders
from twinlens.questions.scorecard import Basis, Remark
from twinlens.questions.shared.evidence import Evidence
from twinlens.questions.shared.splitting import splitter_of
from twinlens.questions.tags.head import Tagger
from twinlens.runs.examples import TAG_SETS, Example, TagSet
from twinlens.runs.points import PointSet

_SETTING = Setting(0.5, surroundings=True)
FEWEST_FOR_ESTIMATE = 10  # labelled images
_USUAL_GAIN, _GAIN_DOUBT = 8.0, 0.5  # from scores to logits; the spread of its logarithm
_SURELY_RIGHT = 10.0  # a margin
FEWEST_OF_EACH = 3  # images with a tag, and without it
_BEYOND_LUCK = 3  # standard errors


@dataclass(frozen=True)
class Tagged:
    """In the order of the points, so that the order of a table changes nothing."""

    tags: tuple[str, ...]
    rows: np.ndarray  # (l,) positions among the points
    marks: np.ndarray  # (l, tags) bool
    is_open: np.ndarray  # (l, tags) bool: where a label neither gives the tag nor denies it
    folds: np.ndarray  # (l,)
    units: np.ndarray  # (l,)
    is_fair: np.ndarray  # (l,) bool: not found by a search

    @classmethod
    def of(cls, points: PointSet, labels: Sequence[Example[TagSet]], space: Space) -> Self:
        """Near-copies are sought in `space`."""
        items, tags = points.in_order(labels), TAG_SETS.names(labels)
        splitter = splitter_of(points, items, space)
        rows, is_fair = splitter.rows, ~np.isin(splitter.rows, points.searched)
        groups = with_finders(space, rows, splitter.groups, np.zeros_like(rows), is_fair)
        splitter, answers = replace(splitter, groups=groups), [item.answer for item in items]
        marks, is_open = TAG_SETS.as_array(answers, tags), TAG_SETS.open_array(answers, tags)
        return cls(tuple(tags), rows, marks, is_open, splitter.folds(), splitter.units, is_fair)

    def only(self, chosen: np.ndarray) -> Self:
        parts = self.rows, self.marks, self.is_open, self.folds, self.units, self.is_fair
        return type(self)(self.tags, *(each[chosen] for each in parts))

    def scoring(self, space: Space) -> np.ndarray:
        """Which of them may score this space."""
        return self.is_fair & space.may_score(self.rows, self.units)

    @property
    def why_no_figure(self) -> Remark:
        return Remark.TOO_FEW_LABELS if self.is_fair.all() else Remark.CHOSEN_LABELS

    def each_fold(self) -> list[HeldFold]:
        """Those that leave something to learn from."""
        members = (np.flatnonzero(self.folds == fold) for fold in np.unique(self.folds))
        return [HeldFold(own, self.rows[own]) for own in members if len(own) < len(self.rows)]

    def without(self, rows: np.ndarray) -> Self:
        return self.only(~np.isin(self.rows, rows))

    def teaching(self, space: Space) -> np.ndarray:
        """(l, tags) bool: the marks to learn from.

        A tag that hardly any label denies would apply everywhere. So it is taken to be absent from
        those open images that are nearer to the least like its own than to these.
        """
        taught, lacking = ~self.is_open, (~self.marks & ~self.is_open).sum(axis=0)
        is_short = self.is_open.any(axis=0) & self.marks.any(axis=0) & (lacking < FEWEST_OF_EACH)
        for tag in np.flatnonzero(is_short):
            points, own, others = space.points[self.rows], self.marks[:, tag], self.is_open[:, tag]
            likeness, count = points @ points[own].mean(axis=0), own.sum()
            low, high = np.quantile(likeness[others], [0.25, 1])
            if count > 1:  # each without itself
                high = (likeness[own].mean() * count - 1) / (count - 1)
            taught[:, tag] |= likeness <= max((low + high) / 2, low)
        return taught


def learn_tags(space: Space, known: Tagged) -> tuple[Tagger, np.ndarray]:
    """Also the logits by the other folds, (l, tags), of the labels that are `scoring`."""
    count = len(known.rows)
    ridge = Ridge(space, LabelIndex(("",), known.rows, np.zeros(count, int), np.arange(count)))

    def coefficients(used: np.ndarray) -> np.ndarray:
        taught = np.zeros(known.marks.shape, bool)
        taught[used] = known.only(used).teaching(space)
        found = np.zeros((ridge.describe(known.rows[:1]).shape[1], len(known.tags)), np.float32)
        patterns, pattern_of = np.unique(taught, axis=1, return_inverse=True)
        for number, labels in enumerate(patterns.T):  # tags that the same labels teach share a fit
            tags = pattern_of.ravel() == number
            marks = known.marks[labels][:, tags]
            shares = marks.sum(axis=0) / max(len(marks), 1)
            if len(marks):
                found[:, tags] = ridge.fit(labels, marks - shares, [_SETTING])[0]
            # A tag applies from halfway between its share of the labels and a half, so that a rare
            # one is neither never given nor given too freely.
            found[-1, tags] += shares - (shares + 0.5) / 2
        return found

    held_out = np.zeros(known.marks.shape, np.float32)
    for members, rows in known.each_fold():
        held_out[members] = ridge.describe(rows) @ coefficients(~np.isin(known.rows, rows))
    held_out = held_out[scoring := known.scoring(space)]
    is_known = ~known.is_open[scoring]
    gain = _gain(held_out[is_known], known.marks[scoring][is_known])
    arrays = ridge.arrays(gain * coefficients(np.ones(count, bool)))
    arrays["is_checked"] = np.array([scoring.any() and len(known.each_fold()) > 0])
    return Tagger(known.tags, arrays), gain * held_out


def beats_guessing(marks: np.ndarray, scores: np.ndarray, is_open: np.ndarray | None) -> bool:
    """By the ranks that each tag's images have among those that say (van Elteren's test)."""
    scores = scores if is_open is None else np.where(is_open, np.nan, scores)
    count, own = (~np.isnan(scores)).sum(axis=0), marks.sum(axis=0)
    ranks = scipy.stats.rankdata(scores, axis=0, nan_policy="omit") - (count + 1) / 2
    variance = (own * (count - own) * (count + 1)).sum() / 12
    return bool(ranks[marks].sum() > _BEYOND_LUCK * np.sqrt(variance))


def choose_untuned(
    spaces: Spaces, known: Tagged, risks: TrainingRisks, keep: Kept | None
) -> Choice:
    """A label's margin is how likely a space's tagger finds its tags."""
    names = [name for name in spaces.names if name != UNADAPTED]
    is_open = keep not in names and len(names) > 1 and known.is_fair.sum() >= FEWEST_FOR_ESTIMATE
    found = {name: _held_out(spaces[name], known) for name in names if is_open}
    for name, each in found.items():
        found[name] = replace(each, margins=special.log_expit(_USUAL_GAIN * each.margins).mean(1))
    return choose(spaces, risks, keep, found)


def choose_space(spaces: Spaces, known: Tagged, risks: TrainingRisks, keep: Kept | None) -> Choice:
    choice = choose_untuned(spaces, known, risks, keep)
    if spaces.taught is None:
        return choice
    has_enough = known.scoring(spaces[TUNED]).sum() >= FEWEST_TO_JUDGE
    names = [name for name in (*spaces.names, *WITH_TUNED) if has_enough and name != UNADAPTED]
    found: dict[SpaceName, HeldOut] = {name: _held_out(spaces[name], known) for name in names}

    def has_signal(tuned: Kept) -> bool:
        pair = found[choice.kept], found[tuned]
        scored = ((known.only(np.isin(known.rows, each.rows)), each.logits) for each in pair)
        return any(beats_guessing(own.marks, logits, own.is_open) for own, logits in scored)

    return choose_tuned(choice, found, has_signal)


def _held_out(space: Space, known: Tagged) -> HeldOut:
    with single_threaded_blas():
        logits, scored = learn_tags(space, known)[1], known.only(known.scoring(space))
    margins = np.where(scored.marks, logits, -logits) / _USUAL_GAIN
    margins[scored.is_open] = _SURELY_RIGHT  # in every space, so that it favours none
    return HeldOut(scored.rows, scored.units, scored.folds, logits, margins)


def learn_and_judge(
    points: PointSet, known: Tagged, choice: Choice
) -> tuple[Tagger, np.ndarray, Evidence | None]:
    """Also every point's probabilities, and the held-out labels' answers if they are enough."""
    head, logits = learn_tags(space := points.spaces[choice.kept], known)
    probabilities = probabilities_at(space, head, every := np.arange(len(points.images)))
    if known.is_fair.sum() < FEWEST_FOR_ESTIMATE or len(logits) < FEWEST_TO_JUDGE:
        return head, probabilities, None
    logits = logits if choice.logits is None else choice.logits
    scored, others = known.only(known.scoring(space)), np.delete(every, known.rows)
    judged = Judged.of(Rule(False), special.expit(logits) * ~scored.is_open, scored.marks)
    accuracy = Accuracy(
        *(judged.right, scored.units, judged.confidence),
        others=Judged.unknown(Rule(False), probabilities[others]).confidence,
        is_new=Splitter(space, known.rows, known.units).stand_alone(others),
        learnt_from=1 - np.mean(np.bincount(known.folds)[scored.folds]) / len(known.rows),
    )
    images = [points.images[row] for row in scored.rows]
    held = Evidence(Basis.HELD_OUT, known.tags, False, judged, images, is_open=scored.is_open)
    return head, probabilities, replace(held, accuracy=accuracy)


def tag_answers(spaces: Spaces, known: Tagged) -> Answering:
    def answers(kept: Kept, withheld: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if not len((others := known.without(withheld)).rows):
            return np.full((len(rows), len(known.tags)), 0.5, np.float32)
        return probabilities_at(spaces[kept], learn_tags(spaces[kept], others)[0], rows)

    return answers


def _gain(scores: np.ndarray, marks: np.ndarray) -> float:
    margins = np.where(marks, scores, -scores).astype(float)

    def loss(log_gain: float) -> float:
        doubt = ((log_gain - np.log(_USUAL_GAIN)) / _GAIN_DOUBT) ** 2 / 2
        return float(doubt - special.log_expit(np.exp(log_gain) * margins).sum())

    return float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=(-2, 4)).x))
