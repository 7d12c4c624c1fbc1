"""The size and the number of steps, from the machine's speed and the time."""

from dataclasses import dataclass

import torch

from twinlens.core.system import distributed
from twinlens.core.system.console import format_duration
from twinlens.core.system.hardware import Hardware
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.frozen import freeze, images_a_pass, run_frozen
from twinlens.errors import InputError
from twinlens.training.adapt.costs import concluding_seconds, tuning_seconds
from twinlens.training.adapt.resolution import size_ladder
from twinlens.training.adapt.timing import timed

# Images that the steps must still see. Pixels are worth more than steps, up to one size beyond the
# parent's. Further ones were not measured, and are bought only with time to spare.
_ENOUGH_IMAGES, _ENOUGH_FURTHER = 1000, 20_000
_FEWEST_STEPS = 10
_BATCH, _BATCH_WHEN_LARGE, _LARGE = 32, 16, 112
_TIMED_PASSES, _MOST_TIMED = 2, 256


class TooShort(InputError):
    """The time does not allow a pass over the images and a few steps."""


@dataclass(frozen=True)
class TuningPlan:
    size: int
    batch_size: int
    steps: int  # with a time, an estimate that training revises
    finishing_seconds: float = 0.0


def plan_steps(steps: int, size: int, batch_size: int | None) -> TuningPlan:
    usual = _BATCH if size < _LARGE else _BATCH_WHEN_LARGE
    return TuningPlan(size, batch_size or max(usual, 2 * distributed.count()), steps)


def plan_time(
    seconds: float,
    encoder: Encoder,
    size: int,
    is_free: bool,
    batch_size: int | None,
    images: int,
    hardware: Hardware,
) -> TuningPlan:
    """At the largest size that leaves enough training. Unless it `is_free`, at `size`."""
    frozen = freeze(encoder, hardware)
    sizes = sorted({size, *size_ladder(encoder)}) if is_free else [size]
    further, chosen = sizes[sizes.index(size) + 2 :], None
    for tried in sizes:
        each = _frozen_seconds(frozen, tried, hardware) / distributed.count()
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
    return TuningPlan(tried, batch_size, int(seen / batch_size), finishing)


def _frozen_seconds(frozen: Encoder, size: int, hardware: Hardware) -> float:
    count = min(images_a_pass(size**2, hardware), _MOST_TIMED)
    images = torch.rand(count, 3, size, size, generator=torch.Generator()).to(hardware.device)

    def one_pass() -> float:
        return timed(lambda: run_frozen(frozen, images, hardware), hardware)[1]

    run_frozen(frozen, images[: count // 4 + 1], hardware)  # warms the kernels
    return sum(one_pass() for _ in range(_TIMED_PASSES)) / _TIMED_PASSES / count
