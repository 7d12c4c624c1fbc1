"""Where good ends and anomalous begins, and how well the scores tell the two apart."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import scipy
import torch
from torch import Tensor

from twinlens.model.decisions.confidence import wilson
from twinlens.model.patches.gallery import Gallery, shrunk
from twinlens.model.patches.reading import PatchReader
from twinlens.model.prediction import DefectPrediction, Prediction, for_path
from twinlens.model.spaces.features import sample_positions
from twinlens.questions.defects.head import GOOD, DefectFinder, image_scores
from twinlens.questions.defects.learning import Normal
from twinlens.questions.scorecard import Interval
from twinlens.questions.shared.patches import example_fields, required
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
    caught: np.ndarray  # which known defects, each by a threshold that was placed without it


def place_threshold(good: np.ndarray, defective: np.ndarray, at: float | None = None) -> Threshold:
    """From held-out scores. `at` is a threshold that an audit has placed instead."""
    good, defective = np.log(good), np.log(defective)
    value = _placed(good, defective) if at is None else math.log(at)
    without_each = (_placed(good, np.delete(defective, each)) for each in range(len(defective)))
    caught = defective > ([*without_each] if at is None else value)
    return Threshold(math.exp(value), _spread(good), caught)


def most_false_alarms(good: np.ndarray, worth: float, others: np.ndarray) -> tuple[float, float]:
    """About how many there are at most, and surely, from which images are called anomalous.

    The held-out `good` ones, each `worth` so many independent trials, may be no random sample. Of
    the unlabelled `others`, each may be a false alarm. It holds if either is like the new images.
    """

    def surely(called: np.ndarray, worth: float) -> float:  # Clopper and Pearson's upper end
        alarms, passed = worth * called.sum(), worth * (~called).sum()
        return float(scipy.stats.beta.ppf(0.975, alarms + 1, passed)) if passed else 1.0

    about = float(np.r_[good, others, True].mean())  # the next image may be one
    if len(others) and others.mean() > good.mean():
        return max(about, float(others.mean())), max(surely(good, worth), surely(others, 1))
    return about, surely(good, worth)


def worths_of(units: np.ndarray, is_good: np.ndarray) -> list[float]:
    """Of a good and of a defective image, in independent trials, if a unit errs as one."""
    sizes = (np.bincount(units[each]) for each in (is_good, ~is_good))
    return [float(each.sum() / max(each @ each, 1)) for each in sizes]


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


def heat_palette() -> np.ndarray:
    """(256, 4) uint8, by a map's highest byte."""
    bands = [
        np.interp(np.arange(256) / 255, _HEATS, band) for band in zip(*_HEAT_COLOURS, strict=True)
    ]
    return np.stack(bands, axis=1).round().astype(np.uint8)


def heat_gallery(most: int, rank: Callable[[float], float | None]) -> Gallery:
    def note(prediction: Prediction) -> str:
        return f"{prediction.label}, score {score_of(prediction):.2f}"

    return Gallery(most, heat_palette(), lambda p: rank(score_of(p)), note)


def score_of(prediction: Prediction) -> float:
    assert isinstance(prediction, DefectPrediction)
    return prediction.score


def auroc(good: np.ndarray, defective: np.ndarray) -> tuple[float | None, Interval | None]:
    """The chance that a defective image scores higher than a good one. None without two of each.

    DeLong's variance sees no doubt in a perfect score, so the trials are at most a guess's.
    """
    if min(sizes := (len(good), len(defective))) < 2:
        return None, None
    ranks = np.split(scipy.stats.rankdata(np.r_[good, defective]), sizes[:1])
    # For each image, the share of the other kind that scores lower.
    lower = (ranks[0] - scipy.stats.rankdata(good)) / sizes[1]
    right = (ranks[1] - scipy.stats.rankdata(defective)) / sizes[0]
    value, variance = float(right.mean()), sum(e.var(ddof=1) / len(e) for e in (lower, right))
    trials = value * (1 - value) / variance if variance else math.inf
    return value, wilson(value, min(trials, 3 * math.prod(sizes) / sum(sizes)))


@dataclass(frozen=True)
class DefectTest:
    good: np.ndarray  # scores
    defective: np.ndarray
    baseline: float | None  # its AUROC
    missed: Gallery
    false_alarms: Gallery
    worths: list[float]


def suspects(reader: PatchReader, head: DefectFinder, normal: Normal) -> Gallery:
    """The good examples that look anomalous to the clusters that were made without them."""
    gallery, odd = heat_gallery(_MISTAKES, float), normal.good_scores > float(head.threshold)
    for image, fold in zip(compress(normal.good_images, odd), normal.folds[odd], strict=True):
        (read,) = example_fields(reader, [image], normal.without[fold][0].field)
        prediction, drawn = head.answer_to(read.field, shrunk(read.canvas), True)
        gallery.offer(for_path(prediction, image.name), read.canvas, drawn)
    return gallery


def examine(
    reader: PatchReader,
    head: DefectFinder,
    good_patches: Tensor,
    test: Sequence[Example[str]],
    units: np.ndarray,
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
        scores.append([score_of(prediction), float(image_scores(read.field[1:].cpu()))])
    (own, plain), is_good = (
        np.array(scores, np.float32).T,
        np.array([e.answer == GOOD for e in test]),
    )
    baseline, worths = auroc(plain[is_good], plain[~is_good])[0], worths_of(units, is_good)
    return DefectTest(own[is_good], own[~is_good], baseline, missed, alarms, worths)
