"""The points that a command's examples make of a run."""

from typing import Any

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import WITH_TUNED, Kept
from twinlens.errors import InputError
from twinlens.jobs.stages.examples import require_enough
from twinlens.model.spaces.by_encoder import ENCODERS_OF
from twinlens.questions.base import Examples
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet, load_points


def points_for(run: FitRun, examples: Examples[Any], reading: ReadingSettings) -> PointSet:
    points = load_points(run, examples.taught, reading, run.said.tested)
    require_enough(examples, (e for e in examples.taught if e.image.key in points.position_of))
    return points


def require_kept(run: FitRun, keep: Kept | None) -> None:
    if keep is None or set(ENCODERS_OF[keep]) <= run.encoders.keys():
        return
    if keep in WITH_TUNED:
        raise InputError(f"--keep {keep} needs an encoder that labels trained. Add --time 5m.")
    raise InputError(f"--keep {keep} needs an adapted encoder, and this run trained none.")
