"""What was learnt of regions, and how it did on images that it had not seen."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from twinlens.data.marks.marks import Legend
from twinlens.model.patches.gallery import Gallery
from twinlens.questions.regions.head import RegionFinder
from twinlens.questions.regions.scoring import Overlap
from twinlens.questions.shared.patches.outcome import Examined, Learnt, PatchOutcome


@dataclass(frozen=True)
class RegionTest(Examined):
    classes: tuple[str, ...]  # the head's, then those that only these images have
    overlap: Overlap
    baseline: Overlap
    worst: Gallery


@dataclass(frozen=True)
class RegionLesson(Learnt):
    head: RegionFinder
    baseline: tuple[Tensor, Tensor]
    legend: Legend
    marked: np.ndarray  # (images, 256): the share of each image by kind, with UNMARKED
    held_out: RegionTest


RegionOutcome = PatchOutcome[RegionLesson, RegionTest]
