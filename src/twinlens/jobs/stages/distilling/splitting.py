"""Which of the run's images teach the student, and which judge it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from twinlens.core.system import console
from twinlens.data.datasets.sources import gone_among
from twinlens.errors import InputError
from twinlens.model.spaces.features import Features
from twinlens.model.spaces.space import build_space
from twinlens.model.splitting import hold_out
from twinlens.runs.examples import Example
from twinlens.runs.fit_run import FitRun

_FEWEST_IMAGES = 20
_JUDGING_SHARE, _MOST_JUDGING = 0.1, 1000


@dataclass(frozen=True)
class Split:
    """Ids in the run."""

    teaching: np.ndarray
    judging: np.ndarray


def split_images(run: FitRun, test: Sequence[Example[Any]], most: int, seed: int) -> Split:
    """A random sample judges, so the student sees neither it nor its near-copies and groups.
    Labelled images are the last to judge, since the run only repeats their labels."""
    manifest, tested = run.manifest, {item.image.key for item in test}
    labelled = {item.image.key: item.group for item in run.said.known}
    candidates = [n for key, n in manifest.own_id.items() if key not in tested]
    ids = _present(run, candidates)
    is_labelled = np.array([manifest.entries[n].image.key in labelled for n in ids])
    order = np.random.default_rng(seed).permutation(len(ids))
    order = order[np.argsort(~is_labelled[order], kind="stable")][: max(most, 2 * len(labelled))]
    ids = ids[order]  # the last ones are unlabelled, if any are
    count = min(round(_JUDGING_SHARE * len(ids)), _MOST_JUDGING)

    start = Features(run.embeddings(run.start.name), ids, run.start.whitening)
    points, drawn = build_space([start]).points, np.arange(len(ids))[::-1][:count]
    named = [labelled.get(manifest.entries[n].image.key) for n in ids]
    groups = np.unique(
        [f"group {g}" if g else str(at) for at, g in enumerate(named)], return_inverse=True
    )[1]
    teaching, judging = hold_out(points, groups, drawn)
    return Split(np.sort(ids[teaching]), np.sort(ids[judging]))


def _present(run: FitRun, ids: list[int]) -> np.ndarray:
    images = [run.manifest.entries[number].image for number in ids]
    gone = {image.path for image in gone_among(images)}
    kept = [number for number, image in zip(ids, images, strict=True) if image.path not in gone]
    if gone:
        leave_out(len(ids) - len(kept), f"are gone, such as {min(gone)}", 2 * len(kept) < len(ids))
    if len(kept) < _FEWEST_IMAGES:
        raise InputError(
            f"A student learns from the run's images, and {len(kept)} are too few. It takes at "
            f"least {_FEWEST_IMAGES}, and better thousands; twinlens add gives the run more."
        )
    return np.array(kept)


def leave_out(count: int, cause: str, refuse: bool) -> None:
    if refuse:
        raise InputError(
            f"A student learns from the images themselves, and {count:,} of them {cause}. "
            "Put them back, or if they have all moved, repeat the fit command with their new place."
        )
    console.warn(f"{count:,} of the run's images {cause}. They are left out.")
