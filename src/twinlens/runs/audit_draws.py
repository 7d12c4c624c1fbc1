"""Drawing a run's audit, so that it stays a uniformly random sample of the run's images."""

from collections.abc import Sequence

import numpy as np

from twinlens.data.datasets.sources import ImageRef
from twinlens.runs.said import Draw, Said


def drawn_on(said: Said, images: Sequence[ImageRef], count: int, seed: int | None) -> Draw:
    """With at least `count` images awaited, if there are so many. A seed ends the earlier draw."""
    sample = said.sample if seed is None else [each.image for each in said.audited]
    taken = {image.key for image in (*sample, *(each.image for each in said.tested))}
    missing = max(count - (len(sample) - len(said.audit)), 0)
    # With the audit's size, or the same seed would go on with the same places in a shorter list.
    generator = np.random.default_rng(None if seed is None else [seed, len(said.audited), 1])
    free = [image for image in images if image.key not in taken]
    return Draw([*sample, *(free[at] for at in generator.permutation(len(free))[:missing])])


def drawn_again(said: Said, earlier: int, new: Sequence[ImageRef], gone: set[str]) -> Draw:
    """For a run of `earlier` images that has changed. A new image is as likely to be in the sample
    as an earlier one, and at any place in it. Until it has an answer, it counts as passed over.
    """
    generator = np.random.default_rng([earlier, len(new)])
    sample = [image for image in said.sample if image.key not in gone]
    for at in np.flatnonzero(generator.random(len(new)) < len(said.sample) / earlier).tolist():
        sample.insert(int(generator.integers(len(sample) + 1)), new[at])
    return Draw(sample)
