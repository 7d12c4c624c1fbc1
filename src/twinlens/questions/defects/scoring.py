"""How well scores tell defective images from good ones."""

from collections.abc import Sequence

import numpy as np
import scipy
import torch
from torch import Tensor

from twinlens.model.patches.gallery import shrunk
from twinlens.model.patches.reading import PatchReader
from twinlens.model.prediction import for_path
from twinlens.model.spaces.features import sample_positions
from twinlens.questions.defects.head import GOOD, DefectFinder, image_scores
from twinlens.questions.defects.heat import heat_gallery
from twinlens.questions.defects.outcome import DefectTest
from twinlens.questions.shared.patches.examples import required
from twinlens.questions.shared.patches.outcome import Quality
from twinlens.runs.examples import Example

_BASELINE_PATCHES = 16_384
_MISTAKES = 8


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
    scores = []
    for item, found in zip(
        test, reader.fields([i.image for i in test], both, "Testing"), strict=True
    ):
        read = required(found)
        prediction, drawn = head.answer_to(read.field[:1], shrunk(read.canvas), True)
        gallery = alarms if item.answer == GOOD else missed
        gallery.offer(for_path(prediction, item.image.name), read.canvas, drawn)
        scores.append(image_scores(read.field).numpy())
    is_good = np.array([item.answer == GOOD for item in test])
    (good, plain_good), (defective, plain) = (
        np.array(scores)[is_good].T,
        np.array(scores)[~is_good].T,
    )
    return DefectTest(
        auroc(good, defective), good, defective, auroc(plain_good, plain), missed, alarms
    )
