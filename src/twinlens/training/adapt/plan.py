"""What `fit` decided before it started, as the run records it."""

import math
from dataclasses import dataclass, field
from typing import Literal

from twinlens.core.settings.fit import Colour
from twinlens.core.settings.methods import SimSiamSettings
from twinlens.core.settings.values import Pooling, Precision

BATCH_SIZE = 48
LEARNING_RATE = 2e-4
MASK_RATIO = 0.3
FOCAL_SIDE = 0.6  # of the size
TUNED_SHARE = 2 / 3  # of the blocks, that labels train
MOST_EPOCHS = 20  # after these, a set has little more to teach
# Images that a brief plan's trainings see. On an H100, four times these 600 steps added half a
# point at most, and these 700 with 100 labels a class about as much.
BRIEF_ADAPTING, BRIEF_TUNING = 600 * BATCH_SIZE, 700 * 16
HEAD_FITTED_ON = 10_000  # images, before the first step
_LEAST_USEFUL_STEPS = 20

StepsSetBy = Literal["flag", "familiar images", "time", "usefulness"]


@dataclass(frozen=True, kw_only=True)
class Grounds:
    """Why the plan is as it is. `pages/plan.py` words it."""

    steps_set_by: StepsSetBy
    likeness: float  # of the images, to the starting encoder
    depth: int  # of the encoder, in blocks
    images: int
    tunes_by_time: bool
    overrun: tuple[float, float] | None
    """The usual seconds, where those are too few, and the seconds that the run will take."""


@dataclass(frozen=True, kw_only=True)
class FitPlan:
    size: int
    start_size: int
    features: Pooling
    blocks: int
    batch_size: int
    mask_ratio: float
    turns: bool
    flips: bool
    colour: Colour
    train_images: int
    precision: Precision
    steps: int
    """Exact if the user gave them; otherwise an estimate that training revises."""
    familiar: bool
    """The starting encoder already tells these images well apart."""
    finishing_seconds: float
    """Kept back from --time for what follows the training."""
    extra_seconds: float = 0.0
    """Added to a time that the user did not choose, where that was too short."""
    tuning_seconds: float = 0.0
    """Kept back from --time for the labels to train the encoder."""
    is_brief: bool = False
    """Made for a GPU and without --time, so it trains only as long as pays."""
    start_saw_labels: bool = False
    """The starting encoder is another run's tuned one, which does not know its images."""
    start_taught: tuple[int, ...] = field(default=(), repr=False)  # as its spec has them
    tile: int | None = None
    """Of the embeddings. A question that reads patches has its own, which `refit` may change."""
    patch_side: int | None = None
    """--size, if `fit` was asked such a question."""
    simsiam: SimSiamSettings | None = None
    learning_rate: float | None = None
    """These two replace the recipe's in a run that began with others."""
    grounds: Grounds | None = None
    """None if the planner was left no choice, or in a migrated run."""
    reasons: list[str] = field(default_factory=list)
    """What the question has to say of the plan, or all that a migrated run was told."""


def most_useful_steps(train_images: int, batch_size: int, most_seen: float = math.inf) -> int:
    seen = min(MOST_EPOCHS * train_images, most_seen)
    return max(math.ceil(seen / batch_size), _LEAST_USEFUL_STEPS)
