"""Where good ends and anomalous begins, and how well the scores tell the two apart."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy
import torch
from torch import Tensor

from twinlens.model.patches.gallery import Gallery, shrunk
from twinlens.model.patches.reading import PatchReader
from twinlens.model.prediction import DefectPrediction, Prediction, for_path
from twinlens.model.spaces.features import sample_positions
from twinlens.questions.defects.head import GOOD, DefectFinder, image_scores
from twinlens.questions.shared.jackknife import Quality
from twinlens.questions.shared.patches import required
from twinlens.runs.examples import Example

AIM = 0.05  # of good images called anomalous
_RANGE_WITH_DEFECTS = 0.15, 0.01  # of that share, within which known defects move the threshold
_ENOUGH_FOR_RANKS = 40  # good images; with fewer, the tail has to be guessed
_LEAST_SPREAD = 0.02  # of log scores
# By heat, where 0.5 is the threshold: clear, then yellow, red and dark violet.
_HEATS = 0.35, 0.42, 0.5, 0.72
_HEAT_COLOURS = (255, 235, 60, 0), (255, 215, 0, 230), (255, 30, 0, 255), (130, 0, 110, 255)
_BASELINE_PATCHES = 16_384
_MISTAKES = 8


@dataclass(frozen=True)
class Threshold:
    value: float
    good_spread: float
    false_alarms: float  # expected
    false_alarm_interval: tuple[float, float]  # 95%
    caught: int  # known defects, each by a threshold that was placed without it


def place_threshold(
    good: np.ndarray, as_new: np.ndarray, defective: np.ndarray, at: float | None = None
) -> Threshold:
    """From held-out scores. The false alarms assume only that new good images are like these.

    They are counted in `as_new`. That does not place it, or one glint in a good image would let
    most defects pass. `at` is a threshold that an audit has placed instead.
    """
    good, defective = np.log(good), np.log(defective)
    value, count = _placed(good, defective) if at is None else math.log(at), len(good)
    # The threshold lies between two of the good scores, and the share beyond each is a beta.
    above = int((np.log(as_new) > value).sum())
    low = scipy.stats.beta.ppf(0.025, above, count - above + 1) if above else 0.0
    high = scipy.stats.beta.ppf(0.975, above + 1, count - above) if above < count else 1.0
    without_each = (_placed(good, np.delete(defective, each)) for each in range(len(defective)))
    caught = (defective > ([*without_each] if at is None else value)).sum()
    false_alarms = (above + 1) / (count + 1), (float(low), float(high))
    return Threshold(math.exp(value), _spread(good), *false_alarms, int(caught))


def _placed(good: np.ndarray, defective: np.ndarray) -> float:
    if not len(defective):
        return _passing(good, AIM)
    # The fewest errors of both kinds. Each score is blurred, or a single image would decide.
    lowest, highest = (_passing(good, share) for share in _RANGE_WITH_DEFECTS)
    candidates = np.linspace(lowest, highest, 64)[:, None]
    spread = _spread(good)
    alarms = scipy.stats.norm.sf(candidates, good, spread * len(good) ** -0.2).mean(axis=1)
    unseen = max(spread, _spread(defective) if len(defective) > 1 else 0) * len(defective) ** -0.2
    misses = scipy.stats.norm.cdf(candidates, defective, unseen).mean(axis=1)
    return float(candidates[(alarms + misses).argmin(), 0])


def _passing(good: np.ndarray, share: float) -> float:
    """What about this share of new good images would exceed."""
    count = len(good)
    rank = math.ceil((count + 1) * (1 - share))  # conformal
    ordered = np.sort(good) + 1e-6
    if count >= _ENOUGH_FOR_RANKS and rank <= count:
        return float(ordered[rank - 1])
    reach = scipy.stats.t.isf(share, count - 1) * math.sqrt(1 + 1 / count)  # if they are Gaussian
    # Not the highest score itself, or one odd image would let most defects pass.
    return float(max(ordered[min(rank, count) - 2], good.mean() + reach * _spread(good)))


def _spread(scores: np.ndarray) -> float:
    return max(float(scores.std(ddof=1)), _LEAST_SPREAD)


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


def auroc(good: np.ndarray, defective: np.ndarray) -> Quality | None:
    """The chance that a defective image scores higher than a good one. None without two of each."""
    if min(len(good), len(defective)) < 2:
        return None
    ranks = scipy.stats.rankdata(np.concatenate([good, defective]))
    # How many pairs each image's removal takes with it that are in the right order.
    above = len(defective) - (ranks[: len(good)] - scipy.stats.rankdata(good))
    below = ranks[len(good) :] - scipy.stats.rankdata(defective)
    right, pairs = below.sum(), len(good) * len(defective)
    without = (right - above) / (pairs - len(defective)), (right - below) / (pairs - len(good))
    return Quality(float(right / pairs), np.concatenate(without))


@dataclass(frozen=True)
class DefectTest:
    good: np.ndarray  # scores
    defective: np.ndarray
    baseline: Quality | None
    missed: Gallery
    false_alarms: Gallery


def examine(
    reader: PatchReader, head: DefectFinder, good_patches: Tensor, test: Sequence[Example[str]]
) -> DefectTest:
    """The baseline scores a patch by the nearest of `good_patches`, at the deepest level."""
    width = head.level_widths[-1]
    bank = good_patches[sample_positions(len(good_patches), _BASELINE_PATCHES), -width:].float()

    def both(tokens: Tensor) -> Tensor:
        nearest = [(row[:, -width:] @ bank.T).amax(dim=1) for row in tokens]
        return torch.cat([head(tokens), 1 - torch.stack(nearest)[..., None]], dim=2)

    missed = heat_gallery(_MISTAKES, lambda score: -score if score <= head.alarm_above else None)
    alarms = heat_gallery(_MISTAKES, lambda score: score if score > head.alarm_above else None)
    scores, reads = [], reader.fields([item.image for item in test], both, "Testing")
    for item, read in zip(test, map(required, reads), strict=True):
        prediction, drawn = head.answer_to(read.field[:1], shrunk(read.canvas), True)
        gallery = alarms if item.answer == GOOD else missed
        gallery.offer(for_path(prediction, item.image.name), read.canvas, drawn)
        scores.append([score_of(prediction), float(image_scores(read.field[1:]))])
    (own, plain), is_good = (
        np.array(scores, np.float32).T,
        np.array([e.answer == GOOD for e in test]),
    )
    baseline = auroc(plain[is_good], plain[~is_good])
    return DefectTest(own[is_good], own[~is_good], baseline, missed, alarms)
