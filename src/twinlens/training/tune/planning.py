"""The size and the number of steps, from the machine's speed and the time."""

import torch

from twinlens.core.system import distributed
from twinlens.core.system.console import format_duration
from twinlens.core.system.hardware import Hardware
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.frozen import freeze, images_a_pass
from twinlens.errors import InputError
from twinlens.training.adapt.costs import concluding_seconds, tuning_seconds
from twinlens.training.adapt.resolution import size_ladder
from twinlens.training.speed import frozen_pass
from twinlens.training.timed import StepPlan

# Images that the steps must still see. Pixels are worth more than steps, up to one size beyond the
# parent's. Further ones were not measured, and are bought only with time to spare.
_ENOUGH_IMAGES, _ENOUGH_FURTHER = 1000, 20_000
_FEWEST_STEPS = 10
_BATCH, _BATCH_WHEN_LARGE, _LARGE = 32, 16, 112
_MOST_TIMED = 256


class TooShort(InputError):
    """The time does not allow a pass over the images and a few steps."""


def plan_steps(steps: int, size: int, batch_size: int | None) -> StepPlan:
    usual = _BATCH if size < _LARGE else _BATCH_WHEN_LARGE
    return StepPlan(size, batch_size or max(usual, 2 * distributed.count()), steps)


def plan_time(
    seconds: float,
    encoder: Encoder,
    size: int,
    is_free: bool,
    batch_size: int | None,
    images: int,
    hardware: Hardware,
) -> StepPlan:
    """At the largest size that leaves enough training. Unless it `is_free`, at `size`."""
    frozen = freeze(encoder, hardware)
    sizes = sorted({size, *size_ladder(encoder)}) if is_free else [size]
    further, chosen = sizes[sizes.index(size) + 2 :], None
    for tried in sizes:
        count = 2 * min(images_a_pass(tried**2, hardware), _MOST_TIMED)
        noise = torch.rand(count, 3, tried, tried, generator=torch.Generator())
        each = frozen_pass(frozen, noise.to(hardware.device), hardware)[1] / distributed.count()
        finishing = images * each + concluding_seconds(images, tuned=True)
        seen = (seconds - finishing) / tuning_seconds(each)
        if chosen and seen < (_ENOUGH_FURTHER if tried in further else _ENOUGH_IMAGES):
            break
        chosen = tried, each, finishing, seen
    assert chosen is not None
    tried, each, finishing, seen = chosen
    batch_size = plan_steps(0, tried, batch_size).batch_size
    if seen < _FEWEST_STEPS * batch_size:
        more = finishing + _FEWEST_STEPS * batch_size * tuning_seconds(each) - seconds
        raise TooShort(
            f"--time is too short to train with the labels: embedding the {images:,} images again "
            f"at {tried} px and the results take about {format_duration(finishing)} on this "
            f"machine. Give at least {format_duration(1.25 * more + 1)} more, and better several "
            "times that."
        )
    return StepPlan(tried, batch_size, int(seen / batch_size), finishing)
