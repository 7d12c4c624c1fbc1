"""Which test images are no separate trials."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from twinlens.core.settings.refit import START
from twinlens.model.spaces.space import build_space
from twinlens.model.splitting import Splitter
from twinlens.questions.shared.splitting import groups_of
from twinlens.runs.examples import Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import features_of


def units_apart(run: FitRun, test: Sequence[Example[Any]], ids: Sequence[int]) -> np.ndarray:
    """The splitter's units for test images, which are not among the points."""
    space = build_space([features_of(run, START, run.embeddings(START), np.array(ids))])
    rows, groups = np.arange(len(test)), groups_of(test)
    return Splitter(space, rows, groups if groups.any() else rows).units
