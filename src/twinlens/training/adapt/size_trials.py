"""Trying image sizes on the labelled images, before `fit` spends its time at one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from twinlens.data.tables.labels import LabelledImage
from twinlens.encoders.encoder import Encoder
from twinlens.training.adapt import resolution
from twinlens.training.adapt.measuring import Measurements
from twinlens.training.adapt.resolution import Trial

_FEWEST_LABELS, _MOST_LABELS = 24, 128  # between them, the time decides
# Labels show that the starting encoder suffices if it is this accurate, and only at full size.
_ACCURATE, _LOST_WHEN_SMALL, _FEWEST_TO_SHOW = 0.9, 0.1, 20


@dataclass(frozen=True)
class SizeTrials:
    trials: dict[int, Trial]
    """By size, the smallest first. Only sizes that add detail: enlarging helps a frozen encoder
    too, but says nothing of what training can see."""
    at_full_size: Trial | None  # the encoder's own

    @property
    def needed(self) -> int:
        """The smallest size that no larger one clearly beats."""
        return next(
            size
            for size, own in self.trials.items()
            if not any(other > size and it.clearly_beats(own) for other, it in self.trials.items())
        )

    @property
    def smallest_seeing(self) -> int:
        """Below this size most of what tells the classes apart is gone, also for training."""
        needed = self.trials[self.needed]
        halfway = (needed.chance + needed.accuracy) / 2
        return next(
            size
            for size, trial in self.trials.items()
            if trial.accuracy >= halfway or not needed.clearly_beats(trial)
        )

    @property
    def start_suffices(self) -> bool:
        """Catches photographs of one kind of thing, which are alike and yet well known."""
        small, full = self.trials[min(self.trials)], self.at_full_size
        if full is None or len(full.margins) < _FEWEST_TO_SHOW:
            return False
        return full.accuracy >= max(_ACCURATE, small.accuracy + _LOST_WHEN_SMALL)

    def explained(self, reached: int, skips_training: bool) -> str | None:
        """`reached` is the largest size of the plan."""
        if len(self.trials) == 1:
            return None
        scores = ", ".join(f"{t.accuracy:.0%} at {size} px" for size, t in self.trials.items())
        found = f"The classes need {self.needed} px"
        if self.needed == min(self.trials):
            found = "No larger size is clearly better"
        elif self.needed > reached:
            found += ", which this run does not reach; more --time or --size would"
        elif skips_training and self.smallest_seeing > min(self.trials):
            found += ", and no time goes into training at a size that hides them"
        count = len(self.trials[self.needed].margins)
        return f"On {count} labelled images the starting encoder gets {scores}. {found}."


def try_sizes(
    labels: Sequence[LabelledImage],
    encoder: Encoder,
    image_side: int,
    measured: Measurements,
    affordable: Callable[[list[int]], int],
) -> SizeTrials | None:
    """None with too few labels. `affordable` gives the images that may be tried at some sizes."""
    ladder = resolution.size_ladder(encoder)
    # At most one size beyond the encoder's own; refit offers the next if that still gains.
    detailed = resolution.sizes_with_detail(encoder, image_side)[: len(ladder) + 1]
    sizes = sorted({*detailed[::2], detailed[-1], ladder[-1]})
    count = int(np.clip(affordable(sizes), _FEWEST_LABELS, _MOST_LABELS))
    chosen = resolution.trial_sample(labels, count) if len(sizes) > 1 else []
    if chosen:
        chosen = resolution.trial_sample(measured.readable(chosen), count)
    trials: dict[int, Trial] = {}
    for size in sizes if chosen else []:
        if (trial := measured.trial(chosen, size)) is None:
            break
        trials[size] = trial
        if not trial.has_room:
            break
    with_detail = {size: trial for size, trial in trials.items() if size in detailed}
    return SizeTrials(with_detail, trials.get(ladder[-1])) if with_detail else None
